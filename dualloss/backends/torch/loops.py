"""Blocks of rows in torch, each computed again for its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dualloss.backends.torch.pieces import Piece
from dualloss.torch_runtime.cache import StaysEager
from dualloss.torch_runtime.modes import is_fusing


def map_blocks(
    function: Callable[..., Tensor], split: Sequence[Tensor], shared: Sequence[Tensor], height: int
) -> Any:
    if is_fusing():
        raise StaysEager("it works in blocks, which compile on their own")
    if split[0].is_meta:
        return function(*split, *shared)
    if torch.compiler.is_compiling():
        blocks = zip(*[x.split(height) for x in split], strict=True)
        return torch.cat([checkpoint(function, *x, *shared, use_reentrant=False) for x in blocks])
    return _Blocked.apply(function, len(split), height, *split, *shared)  # type: ignore[no-untyped-call]


class _Blocked(torch.autograd.Function):
    """Writes into whole arrays: small results kept between large temporaries fragment the heap."""

    @staticmethod
    def forward(ctx: Any, function: Any, n_split: int, height: int, *inputs: Tensor) -> Tensor:
        ctx.work = Piece.of(function, ctx.needs_input_grad[3:])
        ctx.n_split, ctx.ends = n_split, [0]
        ctx.blocks = [slice(start, start + height) for start in range(0, len(inputs[0]), height)]
        ctx.save_for_backward(*inputs)
        results: Any = None
        for rows in ctx.blocks:
            arguments = [*[x[rows] for x in inputs[:n_split]], *inputs[n_split:]]
            (result,) = ctx.work.run(Piece.value, arguments)
            if results is None:
                results = result.new_empty(len(ctx.blocks) * len(result), *result.shape[1:])
            ctx.ends.append(ctx.ends[-1] + len(result))
            results[ctx.ends[-2] : ctx.ends[-1]] = result
        return results[: ctx.ends[-1]].clone()  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[3:]
        totals = [
            upstream.new_zeros(x.shape) if need else None
            for x, need in zip(inputs, needed, strict=True)
        ]
        for number, rows in enumerate(ctx.blocks):
            arguments = [x[rows] if i < ctx.n_split else x for i, x in enumerate(inputs)]
            own = upstream[ctx.ends[number] : ctx.ends[number + 1]]
            for index, grad in enumerate(ctx.work.run(Piece.gradients, [*arguments, own])):
                total: Any = totals[index]
                if grad is not None:
                    (total[rows] if index < ctx.n_split else total).add_(grad)
        return None, None, None, *totals
