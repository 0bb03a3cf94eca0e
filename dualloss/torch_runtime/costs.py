"""Estimates what eager calls and compiling cost.

It counts ops and elements and never reads a clock, so a program switches to its compiled graphs at
the same steps in every run, whatever the caches hold.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Seconds. Those of an eager op and of its elements include the backward pass.
_PER_CALL = 1e-4
_PER_OP = 1e-5
_PER_ELEMENT = {"cpu": 1.5e-9, "cuda": 1e-11}
_TO_START_THE_COMPILER = 8.0
_PER_GRAPH = 2.0
_PER_COMPILED_OP = 0.15

LONGEST_WAIT = 15.0
"""For one call. A longer compilation goes on beside the next eager calls."""
LONGEST_COMPILATION = 150.0

_LEAST_HUGE_INPUT = 2**21
_MOST_EAGER_ELEMENTS = 2**27
"""So many temporaries take more memory than the compiler does."""


class Work(TorchFunctionMode):
    """Counts the ops that a function runs, and the elements that they write."""

    def __init__(self) -> None:
        self.ops, self.elements = 0, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.ops += 1
            first = args[0] if args and isinstance(args[0], Tensor) else None
            if first is None or first.untyped_storage() is not result.untyped_storage():
                self.elements += result.numel()
        return result


def can_estimate(device: str) -> bool:
    return device in _PER_ELEMENT


def seconds_lost(ops: int, elements: float, device: str) -> float:
    """By one eager call, which a compiled graph would have saved."""
    return _PER_CALL + ops * _PER_OP + elements * _PER_ELEMENT.get(device, 0)


def seconds_to_compile(ops: int, varying_axes: int, is_first: bool) -> float:
    own = _PER_GRAPH + ops * _PER_COMPILED_OP * 2.0**varying_axes
    return own + (_TO_START_THE_COMPILER if is_first else 0)


def work_without_values(function: Callable[..., Any], tensors: Sequence[Tensor]) -> Work | None:
    """What `function` does, found on the meta device. None if it needs values."""
    work = Work()
    try:
        with torch.no_grad(), work:
            function([torch.empty(x.shape, dtype=x.dtype, device="meta") for x in tensors])
    except Exception:
        return None
    return work


def is_worth_compiling_for_memory(function: Callable[..., Any], tensors: Sequence[Tensor]) -> bool:
    """Whether eager steps would set a far higher peak, and the first step can wait for a graph."""
    size = tensors[0].numel()
    work = work_without_values(function, tensors) if size >= _LEAST_HUGE_INPUT else None
    if work is None or seconds_to_compile(work.ops, 0, False) > LONGEST_WAIT:
        return False
    inputs = sum(x.numel() for x in tensors)  # their stand-ins were counted too
    return work.elements - inputs > max(_MOST_EAGER_ELEMENTS, 2 * size)
