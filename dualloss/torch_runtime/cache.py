"""Decides when a torch graph has earned its compilation, and keeps the compiled graphs."""

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dualloss import tuning
from dualloss.torch_runtime import internals
from dualloss.torch_runtime import launch as torch_triton
from dualloss.torch_runtime.graph import Graph

# A model of eager time in seconds, backward pass included. It counts and never reads a clock, so
# that a program switches at the same step on every run and on every rank.
_SECONDS_PER_OP = 5e-6
_SECONDS_PER_ELEMENT = {"cpu": 1e-9, "cuda": 1e-11}
_SECONDS_BEFORE_COMPILING = 1.0
_MOST_GRAPHS = 16
_MOST_SHAPES = 4096
_TRACING = threading.RLock()  # torch's tracer patches global state


class StaysEager(Exception):
    """Raised while tracing by an op that would lose its bounded memory in a compiled graph."""


def graphs_for(stage: Any, task: Any, tensors: Sequence[Tensor]) -> "Graphs":
    kinds = tuple([(tensor.dtype, tensor.ndim, tensor.device) for tensor in tensors])
    # Generated code bakes in the thread count.
    return _graphs(stage, task, kinds, tensors[0].device, torch.get_num_threads())


@functools.lru_cache(maxsize=256)
def _graphs(stage: Any, task: Any, kinds: Any, device: Any, threads: int) -> "Graphs":
    return Graphs(functools.partial(stage, task), task.name(), device)


class Graphs:
    """The graphs of one function. An axis whose size has been seen to vary is compiled as one."""

    def __init__(self, function: Callable[..., list[Any]], name: str, device: torch.device) -> None:
        self.function, self.name, self.device = function, name, device
        self.compiled: list[Graph] = []
        self.by_layout: dict[Any, Graph | None] = {}
        self.first_shapes: list[torch.Size] = []
        self.varying: set[tuple[int, int]] = set()
        self.can_compile = device.type in _SECONDS_PER_ELEMENT
        self.untraceable: set[Any] = set()
        self.patience = 1.0
        self.eager_calls = 0
        self.eager_seconds = 0.0
        self.ops, self.passes = 0, 0.0

    def find(self, tensors: Sequence[Tensor], due: bool = False) -> Graph | None:
        """A graph for these tensors, compiled now if enough eager work has gone before."""
        layout = tuple([(tensor.shape, tensor.stride()) for tensor in tensors])
        if layout not in self.by_layout:
            self._meet(layout, tensors)
        graph = self.by_layout[layout]
        if graph is not None or not self.can_compile:
            return graph
        always = tuning.fuse_mode() == "always"
        if layout in self.untraceable:
            return None
        if not (due or always or self.eager_seconds >= self.patience * _SECONDS_BEFORE_COMPILING):
            return None
        if len(self.compiled) >= _MOST_GRAPHS or any(tensor.numel() == 0 for tensor in tensors):
            return None
        if self.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return None
        if self.device.type == "cuda" and not torch_triton.is_usable():
            self.can_compile = False
            return None
        try:
            return self._compile(tensors)
        except StaysEager:
            self.untraceable.add(layout)
            # Other sizes may do better, but must not each pay for a trace.
            self.eager_seconds, self.patience = 0.0, 4 * self.patience
            return None

    def run_eagerly(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        """`function(tensors)`, with its work counted towards compiling."""
        size = max(1, tensors[0].numel())
        self.eager_calls += 1
        # Metering slows a call down, so a spec that is used once is spared it.
        if self.ops == 0 and self.eager_calls > 1:
            with _Meter() as meter:
                result = function(tensors)
            self.ops, self.passes = meter.ops, meter.elements / size
        else:
            result = function(tensors)
        per_element = _SECONDS_PER_ELEMENT.get(self.device.type, 0)
        self.eager_seconds += self.ops * _SECONDS_PER_OP + self.passes * size * per_element
        return result

    def _meet(self, layout: Any, tensors: Sequence[Tensor]) -> None:
        self.first_shapes = self.first_shapes or [tensor.shape for tensor in tensors]
        for index, (first, tensor) in enumerate(zip(self.first_shapes, tensors, strict=True)):
            self.varying |= {(index, i) for i, size in enumerate(first) if size != tensor.shape[i]}
        if len(self.by_layout) >= _MOST_SHAPES:
            self.by_layout.clear()
            self.untraceable.clear()
        self.by_layout[layout] = next((k for k in self.compiled if k.accepts(tensors)), None)

    def _compile(self, tensors: Sequence[Tensor]) -> Graph | None:
        try:
            with _TRACING:
                graph = Graph(self.function, tensors, self.varying)
            # Whatever is amiss with the compiler's private names must show while we can fall back.
            graph.accepts(tensors)
            with torch.no_grad():
                graph.launch_for(tensors)(tensors)
        except (StaysEager, torch.OutOfMemoryError):
            raise
        except Exception as error:
            with torch.no_grad():
                self.function(tensors)  # a fault in the input is raised here, in its own words
            if tuning.current.fuse == "always":  # the parity check must not pass by falling back
                raise
            self.can_compile = False
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            warnings.warn(
                f"{self.name} cannot be compiled and runs eagerly ({reason})", stacklevel=2
            )
            return None
        self.compiled.append(graph)
        self.by_layout.clear()
        self.eager_seconds = 0.0
        return graph


class _Meter(TorchFunctionMode):
    def __init__(self) -> None:
        self.ops, self.elements = 0, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # A loop's block may compile within this call.
        if isinstance(result, Tensor) and internals.is_eager(result):
            self.ops += 1
            self.elements += 0 if _is_view(result, args) else result.numel()
        return result


def _is_view(result: Tensor, arguments: Sequence[Any]) -> bool:
    first = arguments[0] if arguments else None
    return isinstance(first, Tensor) and first.untyped_storage() is result.untyped_storage()
