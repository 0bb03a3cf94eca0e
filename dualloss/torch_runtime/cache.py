"""Decides when a torch graph has earned its compilation, and keeps the compiled graphs."""

import functools
import logging
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.torch_runtime import costs, launch
from dualloss.torch_runtime.graph import Graph
from dualloss.torch_runtime.isolation import start_apart

Function = Callable[[Sequence[Tensor]], Any]
_MOST_GRAPHS = 16
_MOST_SHAPES = 1024
_MARGIN = 4
"""How many times its estimate a compilation may take, before one call has to wait longer."""
_has_compiled = False
logger = logging.getLogger("dualloss")


class StaysEager(Exception):
    """Raised while tracing by an op that cannot be part of a compiled graph. It says why."""


class _Pending(NamedTuple):
    graph: Future[Graph]
    samples: list[Tensor]
    calls_left: int
    start: float


def graphs_for(stage: Any, task: Any, tensors: Sequence[Tensor]) -> "Graphs":
    kinds = tuple([(tensor.dtype, tensor.ndim, tensor.device) for tensor in tensors])
    # Generated code bakes in the thread count.
    return _graphs(stage, task, kinds, tensors[0].device, torch.get_num_threads())


@functools.lru_cache(maxsize=256)
def _graphs(stage: Any, task: Any, kinds: Any, device: Any, threads: int) -> "Graphs":
    return Graphs(functools.partial(stage, task), task.rehearse, task.name(), device)


class Graphs:
    """The graphs of one function. An axis whose size has been seen to vary is compiled as one."""

    def __init__(
        self, function: Function, rehearse: Function, name: str, device: torch.device
    ) -> None:
        """`rehearse` runs the formula on the same tensors, but talks to no other process."""
        self.function, self.rehearse, self.name, self.kind = function, rehearse, name, device.type
        self.compiled: list[Graph] = []
        self.by_layout: dict[Any, Graph | None] = {}
        self.first_shapes: list[torch.Size] = []
        self.varying: set[tuple[int, int]] = set()
        self.can_compile = True
        self.pending: _Pending | None = None
        self.untraceable: set[Any] = set()
        self.patience = 1.0
        self.eager_calls = 0
        self.eager_size = 0
        """The largest input for which eager steps are known to take little enough memory."""
        self.seconds_lost = 0.0
        self.ops, self.passes = 0, 0.0
        if not costs.can_estimate(self.kind):
            self._stay_eager(f"dualloss compiles for no {self.kind} device")

    def is_due(self) -> bool:
        """Whether eager calls have lost as much time as compiling would take."""
        return self.pending is not None or self.seconds_lost >= self.patience * self._cost()

    def find(
        self, tensors: Sequence[Tensor], reason: str | None = None, at_once: bool = False
    ) -> Graph | None:
        """A graph for these tensors. Compiling starts now if that is due, or for a `reason`."""
        graph = self._known(tensors)
        if graph is not None or not self.can_compile:
            return graph
        if tuning.fuse_mode() == "always":
            reason, at_once = "fusion is set to always", True
        elif reason is None and self.is_due():
            reason = f"its eager calls have lost about {self.seconds_lost:.0f} s"
        if reason is None or not self._may_compile(tensors, at_once):
            return None
        # The graph takes over at a fixed call, so that results do not depend on the clock.
        calls = 0 if at_once else int(_MARGIN * self._cost() / costs.LONGEST_WAIT)
        pending, self.pending = self.pending or self._start(tensors, reason, calls), None
        if pending.calls_left and not at_once:
            wait([pending.graph], costs.LONGEST_WAIT)  # after Ctrl-C it is forgotten
            self.pending = pending._replace(calls_left=pending.calls_left - 1)
            return None
        self._adopt(pending)
        return self._known(tensors)

    def needs_less_memory(self, tensors: Sequence[Tensor]) -> bool:
        """Whether to compile at once. Finding out takes time, so it is not asked for every size."""
        size = tensors[0].numel()
        if not self.can_compile or size <= 1.5 * self.eager_size:
            return False
        needs = costs.is_worth_compiling_for_memory(self.rehearse, tensors)
        self.eager_size = self.eager_size if needs else size
        return needs

    def run_eagerly(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        """`function(tensors)`, with its work counted towards compiling."""
        size = max(1, tensors[0].numel())
        self.eager_calls += 1
        # Counting slows a call down, so a spec that is used once is spared it.
        if self.eager_calls == 2:
            with costs.Work() as work:
                result = function(tensors)
            self.ops, self.passes = work.ops, work.elements / size
            each = costs.seconds_lost(work.ops, work.elements, self.kind)
            message = "%s runs eagerly, until compiling pays: after about %d calls of this size"
            logger.debug(message, self.name, self._cost() / each)
        else:
            result = function(tensors)
        self.seconds_lost += costs.seconds_lost(self.ops, self.passes * size, self.kind)
        return result

    def _cost(self) -> float:
        varying_axes = len([axis for index, axis in self.varying if index == 0])
        return costs.seconds_to_compile(self.ops, varying_axes, not _has_compiled)

    def _known(self, tensors: Sequence[Tensor]) -> Graph | None:
        layout = _layout(tensors)
        if layout not in self.by_layout:
            self._meet(layout, tensors)
        return self.by_layout[layout]

    def _meet(self, layout: Any, tensors: Sequence[Tensor]) -> None:
        self.first_shapes = self.first_shapes or [tensor.shape for tensor in tensors]
        for index, (first, tensor) in enumerate(zip(self.first_shapes, tensors, strict=True)):
            self.varying |= {(index, i) for i, size in enumerate(first) if size != tensor.shape[i]}
        if len(self.by_layout) >= _MOST_SHAPES:
            self.by_layout.clear()
            self.untraceable.clear()
        self.by_layout[layout] = next((k for k in self.compiled if k.accepts(tensors)), None)

    def _may_compile(self, tensors: Sequence[Tensor], at_once: bool) -> bool:
        on_cuda = self.kind == "cuda"
        if len(self.compiled) >= _MOST_GRAPHS:
            self._stay_eager(f"it has {_MOST_GRAPHS} graphs, and none takes these sizes")
        elif self._cost() > costs.LONGEST_COMPILATION and not (at_once or self.pending):
            self._stay_eager("with sizes that vary so much, compiling would take minutes")
        elif on_cuda and not launch.is_usable():
            self._stay_eager("Inductor needs Triton")
        is_capturing = on_cuda and torch.cuda.is_current_stream_capturing()
        is_possible = all(x.numel() for x in tensors) and _layout(tensors) not in self.untraceable
        return self.can_compile and is_possible and not is_capturing

    def _stay_eager(self, reason: str) -> None:
        self.can_compile = False
        logger.info("%s stays eager: %s", self.name, reason)

    def _start(self, tensors: Sequence[Tensor], reason: str, calls: int) -> _Pending:
        logger.info("%s compiles for %s: %s", self.name, [tuple(x.shape) for x in tensors], reason)
        samples, varying = [x.detach() for x in tensors], set(self.varying)
        graph = start_apart(lambda: Graph(self.function, samples, varying))
        return _Pending(graph, samples, calls, time.perf_counter())

    def _adopt(self, pending: _Pending) -> None:
        global _has_compiled
        try:
            graph = pending.graph.result()
            graph.try_out(pending.samples)
        except StaysEager as cause:
            logger.info("%s stays eager: %s", self.name, cause)
            self.untraceable.add(_layout(pending.samples))
            self.eager_size = max(self.eager_size, pending.samples[0].numel())
            # Other sizes may do better, but must not each pay for a trace.
            self.seconds_lost, self.patience = 0.0, 4 * self.patience
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            with torch.no_grad():
                self.rehearse(pending.samples)  # a fault in the input is raised in its own words
            if tuning.current.strict:
                raise
            why = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            self._stay_eager(why)
            warnings.warn(f"{self.name} cannot be compiled and runs eagerly ({why})", stacklevel=2)
        else:
            logger.info(
                "%s is compiled, %.0f s later", self.name, time.perf_counter() - pending.start
            )
            self.compiled.append(graph)
            self.by_layout.clear()
            self.seconds_lost, _has_compiled = 0.0, True


def _layout(tensors: Sequence[Tensor]) -> Any:
    return tuple([(tensor.shape, tensor.stride()) for tensor in tensors])
