"""Blocks of rows in torch, each computed again for its gradient."""

import dataclasses
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dualloss import tuning
from dualloss.torch_runtime import internals
from dualloss.torch_runtime.cache import StaysEager, graphs_for
from dualloss.torch_runtime.graph import is_fusing
from dualloss.torch_runtime.replay import replay_gradients


def map_blocks(
    function: Callable[..., Tensor], split: Sequence[Tensor], shared: Sequence[Tensor], height: int
) -> Any:
    if is_fusing():
        raise StaysEager  # unrolled, every block would be kept for the gradient
    if torch.compiler.is_compiling():
        blocks = zip(*[x.split(height) for x in split], strict=True)
        return torch.cat([checkpoint(function, *x, *shared, use_reentrant=False) for x in blocks])
    return _Blocked.apply(function, len(split), height, *split, *shared)  # type: ignore[no-untyped-call]


@dataclasses.dataclass(frozen=True)
class _Block:
    """The work on one block, which is compiled once for all blocks and calls."""

    function: Callable[..., Tensor] = dataclasses.field(compare=False)
    definition: Any
    needed: tuple[bool, ...]
    settings: tuning.Tuning

    def name(self) -> str:
        return self.function.__qualname__

    def value(self, tensors: Sequence[Tensor]) -> list[Any]:
        return [self.function(*tensors)]

    def gradients(self, tensors: Sequence[Tensor]) -> list[Any]:
        *inputs, upstream = tensors
        with torch.autocast(upstream.device.type, enabled=False):
            return replay_gradients(lambda x: self.function(*x), inputs, self.needed, upstream)

    def run(self, stage: Any, tensors: Sequence[Tensor]) -> Any:
        plain = internals.is_eager(tensors[-1]) and internals.is_plain_backward(tensors[-1])
        if not plain or self.definition is None or tuning.fuse_mode() == "never":
            return stage(self, tensors)
        graphs = graphs_for(stage, self, tensors)
        graph = graphs.find(tensors)
        if graph is None:
            return graphs.run_eagerly(lambda tensors: stage(self, tensors), tensors)
        return graph.launch_for(tensors)(tensors)


def _definition(value: Any) -> Any:
    """Equal for closures that compute the same; None if one holds more than plain values."""
    if not isinstance(value, FunctionType):
        return (type(value), value) if type(value) in (bool, int, float, str, type(None)) else None
    held = [cell.cell_contents for cell in value.__closure__ or ()]
    held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    parts = [_definition(each) for each in held]
    return None if None in parts else (value.__module__, value.__code__, *parts)


class _Blocked(torch.autograd.Function):
    """Writes into whole arrays: small results kept between large temporaries fragment the heap."""

    @staticmethod
    def forward(ctx: Any, function: Any, n_split: int, height: int, *inputs: Tensor) -> Tensor:
        ctx.work = _Block(function, _definition(function), ctx.needs_input_grad[3:], tuning.current)
        ctx.n_split, ctx.ends = n_split, [0]
        ctx.blocks = [slice(start, start + height) for start in range(0, len(inputs[0]), height)]
        ctx.save_for_backward(*inputs)
        results: Any = None
        for rows in ctx.blocks:
            arguments = [*[x[rows] for x in inputs[:n_split]], *inputs[n_split:]]
            (result,) = ctx.work.run(_Block.value, arguments)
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
            for index, grad in enumerate(ctx.work.run(_Block.gradients, [*arguments, own])):
                total: Any = totals[index]
                if grad is not None:
                    (total[rows] if index < ctx.n_split else total).add_(grad)
        return None, None, None, *totals
