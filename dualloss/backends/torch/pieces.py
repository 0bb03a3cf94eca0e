"""Parts of a loss that are compiled on their own, once for all calls."""

import dataclasses
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.torch_runtime import internals
from dualloss.torch_runtime.cache import graphs_for
from dualloss.torch_runtime.replay import replay_gradients


@dataclasses.dataclass(frozen=True)
class Piece:
    """A function of tensors, and which of them want a gradient."""

    function: Callable[..., Tensor] = dataclasses.field(compare=False)
    definition: Any
    needed: tuple[bool, ...]
    settings: tuning.Tuning

    @staticmethod
    def of(function: Callable[..., Tensor], needed: tuple[bool, ...]) -> "Piece":
        return Piece(function, _definition(function), needed, tuning.current)

    def name(self) -> str:
        return self.function.__qualname__.replace(".<locals>", "").lstrip("_")

    def value(self, tensors: Sequence[Tensor]) -> list[Any]:
        return [self.function(*tensors)]

    def rehearse(self, tensors: Sequence[Tensor]) -> None:
        self.function(*tensors[: len(self.needed)])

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
    if type(value) is tuple and None not in (items := [_definition(x) for x in value]):
        return tuple(items)
    if not isinstance(value, FunctionType):
        return (type(value), value) if type(value) in (bool, int, float, str, type(None)) else None
    held = [cell.cell_contents for cell in value.__closure__ or ()]
    held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    parts = [_definition(each) for each in held]
    return None if None in parts else (value.__module__, value.__code__, *parts)
