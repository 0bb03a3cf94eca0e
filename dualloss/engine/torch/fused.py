"""The fused path in torch: one compiled pass gives the value and its gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.engine.job import Job
from dualloss.engine.torch.sharing import shared_task
from dualloss.engine.torch.stages import Task, autocast_dtype
from dualloss.torch_runtime import internals
from dualloss.torch_runtime.cache import graphs_for, logger
from dualloss.torch_runtime.graph import in_memory
from dualloss.torch_runtime.launch import scale_in_place

Launch = Callable[[Sequence[Tensor]], Any]

_captured: set["Plan"] = set()
"""CUDA graphs read these plans' numbers, so they must outlive their place in the cache."""


class Plan:
    """How one job runs on tensors of one layout, in the modes that torch is in now."""

    def __init__(self, job: Job, tensors: Sequence[Tensor]) -> None:
        self.gives_many = job.method == "_updated_leaves"
        recording = torch.is_grad_enabled() and not self.gives_many
        needed = tuple([recording and tensor.requires_grad for tensor in tensors])
        self.own_task = Task(job, needed, autocast_dtype(tensors[0]), tuning.current)
        self.trains = True in needed
        # Inference tensors cannot be saved for a replay.
        unsaveable = self.trains and any([x.is_inference() for x in tensors])
        self.may_fuse = not unsaveable and tuning.fuse_mode() != "never"
        # Checkpointing must see the same tensors saved in both runs, and be able to drop them.
        self.hooked = self.trains and internals.saved_tensors_are_hooked()
        self.one_pass = (
            self.trains
            and not self.hooked
            and job.method == "_loss"
            and job.spec.is_reduced()
            # A float16 gradient underflows unless the loss scale is applied before it is rounded.
            and not any([x.dtype == torch.float16 for x in tensors if x.requires_grad])
        )
        # Ranks may compile at different steps, so eager ones make the compiled passes too.
        self.in_step = self.trains and job.over is not None
        if self.in_step and not self.one_pass and job.spec.works_in_blocks():
            self.may_fuse = False
        self.task, self.numbers = shared_task(self.own_task, tensors)
        """What is compiled, and the further inputs that it takes."""
        stage = Task.value_and_notes if self.trains and not self.hooked else Task.value
        stage = Task.value_and_gradients if self.one_pass else stage
        self.graphs = graphs_for(stage, self.task, [*tensors, *self.numbers])
        self.launch: Launch | None = None
        self.second_launches: dict[Any, Launch] = {}
        self.graphs_seen = -1

    def __call__(self, tensors: list[Tensor]) -> Any:
        if self.launch is None:
            if not self.may_fuse:
                return self.own_task.plain(tensors)
            if self.graphs_seen != len(self.graphs.compiled) or self.graphs.is_due():
                self._look_for_graph([*tensors, *self.numbers])
            if self.launch is None and not (self.hooked or self.in_step):
                value = self.graphs.run_eagerly(self.own_task.plain, tensors)
                if self.trains and not self.one_pass and value.requires_grad:
                    _forbid_changes(value, tensors)
                return value
        if self.numbers and tensors[0].is_cuda and internals.is_capturing():
            _captured.add(self)
        if self.trains:
            return _Fused.apply(self, *tensors, *self.numbers)  # type: ignore[no-untyped-call]
        values = self.first_pass([*tensors, *self.numbers])
        return tuple(values) if self.gives_many else values[0]

    def first_pass(self, tensors: Sequence[Tensor]) -> Any:
        """What the plan's stage gives, checked."""
        if self.launch is not None:
            ok, *results = self.launch(tensors)
        elif self.one_pass:
            with torch.autocast(tensors[0].device.type, enabled=False):
                ok, *results = self.graphs.run_eagerly(self.task.value_and_gradients, tensors)
        else:
            return [self.graphs.run_eagerly(self.task.plain, tensors)]
        if ok is not None:
            self.task.raise_unless(ok, tensors)
        return results

    def second_pass(self, tensors: list[Tensor]) -> Any:
        """The gradients from a graph of their own. The last tensor is the upstream gradient."""
        changeable = tensors if self.hooked else tensors[-1:]  # a hook may return another layout
        layout = *[(type(x), x.stride()) for x in changeable], autocast_dtype(tensors[-1])
        if layout not in self.second_launches:
            graphs = graphs_for(Task.gradients, self.task, tensors)
            graph = graphs.find(tensors, "its forward pass is compiled")
            if graph is None:
                return self.task.gradients(tensors)[1:]
            self.second_launches[layout] = graph.launch_for(tensors)
        return self.second_launches[layout](tensors)[1:]

    def _look_for_graph(self, tensors: list[Tensor]) -> None:
        graph = self.graphs.find(tensors)
        if graph is None and self.trains and self.graphs.needs_less_memory(tensors):
            reason = "eager steps would take far more memory"
            graph = self.graphs.find(tensors, reason, at_once=True)
        self.graphs_seen = len(self.graphs.compiled)
        if graph is None:
            return
        has_second_pass = self.trains and not (self.one_pass or self.hooked or self.in_step)
        if graph.has_primitive and has_second_pass:
            logger.info("%s stays eager: its primitive would run twice", self.task.name())
            self.may_fuse = False
        else:
            self.launch = graph.launch_for(tensors)


def _forbid_changes(value: Tensor, tensors: Sequence[Tensor]) -> None:
    """A second pass reads the inputs again. What would break it later must break the first step."""
    # `detach` shares the version counter; emptying `data` lets go of the memory.
    watched = [(tensor.detach(), internals.version(tensor)) for tensor in tensors]
    for alias, _ in watched:
        alias.data = alias.new_empty(0)

    def check(upstream: Tensor) -> None:
        if any(internals.version(alias) != version for alias, version in watched):
            raise RuntimeError("an input of the loss was changed in place before the backward pass")

    value.register_hook(check)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, *tensors: Tensor) -> Any:
        value, *kept = plan.first_pass(tensors)
        ctx.save_for_backward(*tensors, *([] if plan.one_pass else kept))
        ctx.plan, ctx.gradients = plan, kept if plan.one_pass else []
        ctx.compiled = plan.launch is not None
        return value.detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        # Handed over once: the receiver may change them in place.
        gradients: list[Any] = ctx.gradients
        ctx.gradients = []
        plan, plain = ctx.plan, internals.is_plain_backward(upstream)
        if plain and plan.one_pass:
            # A second backward runs the same again: `gradcheck` wants the first one's bits.
            if not gradients:
                with torch.autocast(upstream.device.type, enabled=False):
                    gradients = plan.first_pass(ctx.saved_tensors)[1:]
            upstream = plan.task.group().mean(upstream) if plan.in_step else upstream
            return None, *_scaled(gradients, upstream)
        tensors = [*ctx.saved_tensors, upstream]
        if ctx.compiled and plain and internals.is_eager(upstream):
            return None, *plan.second_pass(tensors)
        return None, *plan.task.gradients(tensors)[1:]


def _scaled(gradients: list[Any], upstream: Tensor) -> list[Any]:
    if not internals.is_eager(upstream):
        return [None if gradient is None else gradient * upstream for gradient in gradients]
    upstream = in_memory(upstream)
    if upstream.is_cpu and upstream.item() == 1:
        return gradients
    present = [gradient for gradient in gradients if gradient is not None]
    storages = {gradient.untyped_storage().data_ptr() for gradient in present}
    shared = len(storages) < len(present) or any(0 in gradient.stride() for gradient in present)
    multiply: Any = Tensor.mul if shared else scale_in_place
    return [None if gradient is None else multiply(gradient, upstream) for gradient in gradients]
