"""Blocks of rows in torch, each computed again for its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dualloss.ops import torch_modes
from dualloss.ops.torch_replay import replay_gradients


def map_blocks(
    function: Callable[..., Tensor], split: Sequence[Tensor], shared: Sequence[Tensor], height: int
) -> Any:
    if torch_modes.is_fusing(split[0]):
        raise torch_modes.StaysEager  # unrolled, every block would be kept for the gradient
    if torch.compiler.is_compiling():
        blocks = zip(*[x.split(height) for x in split], strict=True)
        return torch.cat([checkpoint(function, *x, *shared, use_reentrant=False) for x in blocks])
    return _Blocked.apply(function, len(split), height, *split, *shared)  # type: ignore[no-untyped-call]


class _Blocked(torch.autograd.Function):
    """Writes into whole arrays: small results kept between large temporaries fragment the heap."""

    @staticmethod
    def forward(ctx: Any, function: Any, n_split: int, height: int, *inputs: Tensor) -> Tensor:
        ctx.function, ctx.n_split, ctx.ends = function, n_split, [0]
        ctx.blocks = [slice(start, start + height) for start in range(0, len(inputs[0]), height)]
        ctx.save_for_backward(*inputs)
        results: Any = None
        for rows in ctx.blocks:
            result = function(*[x[rows] for x in inputs[:n_split]], *inputs[n_split:])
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

        def in_block(arguments: list[Tensor]) -> Any:
            with torch.autocast(upstream.device.type, enabled=False):
                return ctx.function(*arguments)

        for number, rows in enumerate(ctx.blocks):
            arguments = [x[rows] if i < ctx.n_split else x for i, x in enumerate(inputs)]
            own = upstream[ctx.ends[number] : ctx.ends[number + 1]]
            for index, grad in enumerate(replay_gradients(in_block, arguments, needed, own)):
                total: Any = totals[index]
                if grad is not None:
                    (total[rows] if index < ctx.n_split else total).add_(grad)
        return None, None, None, *totals
