"""The fused path in torch: one compiled pass gives the value and its gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.engine.job import Job
from dualloss.engine.torch.stages import Task, autocast_dtype
from dualloss.torch_runtime import internals
from dualloss.torch_runtime.cache import graphs_for
from dualloss.torch_runtime.graph import in_memory
from dualloss.torch_runtime.launch import scale_in_place

Launch = Callable[[Sequence[Tensor]], Any]


class Plan:
    """How one job runs on tensors of one layout, in the modes that torch is in now."""

    def __init__(self, job: Job, tensors: Sequence[Tensor]) -> None:
        self.gives_many = job.method == "_updated_leaves"
        recording = torch.is_grad_enabled() and not self.gives_many
        needed = tuple([recording and tensor.requires_grad for tensor in tensors])
        self.task = Task(job, needed, autocast_dtype(tensors[0]), tuning.current)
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
        stage = Task.value_and_notes if self.trains and not self.hooked else Task.value
        stage = Task.value_and_gradients if self.one_pass else stage
        self.graphs = graphs_for(stage, self.task, tensors)
        self.launch: Launch | None = None
        self.second_launches: dict[Any, Launch] = {}

    def __call__(self, tensors: list[Tensor]) -> Any:
        if self.launch is None:
            if not self.may_fuse:
                return self.task.plain(tensors)
            self._look_for_graph(tensors)
            if self.launch is None and not self.hooked:
                value = self.graphs.run_eagerly(self.task.plain, tensors)
                if self.trains and not self.one_pass and value.requires_grad:
                    _forbid_changes(value, tensors)
                return value
        if self.trains:
            return _Fused.apply(self, *tensors)  # type: ignore[no-untyped-call]
        ok, *values = self.launch(tensors)  # type: ignore[misc]
        if ok is not None:
            self.task.raise_unless(ok, tensors)
        return tuple(values) if self.gives_many else values[0]

    def second_pass(self, tensors: list[Tensor]) -> Any:
        """The gradients from a graph of their own. The last tensor is the upstream gradient."""
        changeable = tensors if self.hooked else tensors[-1:]  # a hook may return another layout
        layout = *[(type(x), x.stride()) for x in changeable], autocast_dtype(tensors[-1])
        if layout not in self.second_launches:
            graph = graphs_for(Task.gradients, self.task, tensors).find(tensors, due=True)
            if graph is None:
                return self.task.gradients(tensors)
            self.second_launches[layout] = graph.launch_for(tensors)
        return self.second_launches[layout](tensors)

    def _look_for_graph(self, tensors: list[Tensor]) -> None:
        graph = self.graphs.find(tensors)
        if graph is None:
            return
        if graph.has_primitive and self.trains and not (self.one_pass or self.hooked):
            self.may_fuse = False  # a second pass would repeat the head's matrix product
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
        kept: list[Any] = []
        launch = plan.launch
        if launch is None:
            value = plan.graphs.run_eagerly(plan.task.plain, tensors)
        else:
            ok, value, *kept = launch(tensors)
            if ok is not None:
                plan.task.raise_unless(ok, tensors)
        gradients, notes = (kept, []) if plan.one_pass else ([], kept)
        ctx.save_for_backward(*tensors, *notes)
        ctx.plan, ctx.gradients = plan, gradients
        ctx.compiled = launch is not None
        return value.detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        # Handed over once: the receiver may change them in place.
        gradients, ctx.gradients = ctx.gradients, []
        plain = internals.is_plain_backward(upstream)
        if gradients and plain:
            return None, *_scaled(gradients, upstream)
        tensors = [*ctx.saved_tensors, upstream]
        if not (ctx.compiled and plain and internals.is_eager(upstream)):
            return None, *ctx.plan.task.gradients(tensors)
        if not ctx.plan.one_pass:
            return None, *ctx.plan.second_pass(tensors)
        # The same graph again: `gradcheck` wants a second backward to give the first one's bits.
        with torch.autocast(upstream.device.type, enabled=False):
            return None, *_scaled(ctx.plan.launch(tensors[:-1])[2:], upstream)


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
