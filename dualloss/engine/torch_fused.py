"""The fused path in torch: one compiled pass gives the value and its gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dualloss.engine.job import Context, Job
from dualloss.engine.torch_cache import Kernel, kernels_for
from dualloss.ops import torch_modes
from dualloss.ops.torch_replay import replay_gradients
from dualloss.ops.torch_tiles import scale_in_place
from dualloss.tuning import Tuning

Needed = tuple[bool, ...]
"""Which inputs want a gradient."""


class Task(NamedTuple):
    """A job with all else that decides its graph. Its methods are the stages that are compiled."""

    job: Job
    autocast: str | None
    settings: Tuning

    def plain(self, tensors: Sequence[Tensor]) -> Any:
        context = Context(self.autocast, raises=tensors[0].is_cpu)
        result = self.job.evaluate(tensors, context)
        if context.ok is not None:
            torch_modes.assert_on_device(context.ok, "; ".join(context.requirements))
        return result

    def value(self, needed: Needed, tensors: Sequence[Tensor]) -> list[Any]:
        """[value, ok]"""
        context = Context(self.autocast)
        with torch.no_grad():
            return [self.job.evaluate(tensors, context), context.ok]

    def value_and_gradients(self, needed: Needed, tensors: Sequence[Tensor]) -> list[Any]:
        """[value, ok, *gradients], for a scalar value."""
        context = Context(self.autocast)
        values = []

        def formula(inputs: list[Tensor]) -> Any:
            values.append(self.job.evaluate(inputs, context))
            return values[0]

        with torch.no_grad():
            gradients = replay_gradients(formula, tensors, needed, None)
        return [values[0].detach(), context.ok, *gradients]

    def gradients(self, needed: Needed, tensors: Sequence[Tensor]) -> list[Any]:
        """The gradients, given the upstream gradient as one more tensor."""
        *inputs, upstream = tensors
        with torch.autocast(upstream.device.type, enabled=False):
            return replay_gradients(
                lambda aliases: self.job.evaluate(aliases, Context(self.autocast)),
                inputs,
                needed,
                upstream,
            )

    def raise_unless(self, ok: Tensor | None, tensors: Sequence[Tensor]) -> None:
        if ok is None:
            return
        if not ok.is_cpu:
            name = type(self.job.spec).__name__
            torch_modes.assert_on_device(ok, f"{name}: a label or a probability is out of range")
        elif not ok.item():
            self.plain(tensors)  # names the value at fault


def run(task: Task, tensors: list[Tensor]) -> Any:
    recording = torch.is_grad_enabled()
    needed = tuple([recording and tensor.requires_grad for tensor in tensors])
    trains = True in needed
    if trains and any([tensor.is_inference() for tensor in tensors]):
        return task.plain(tensors)  # they cannot be saved for a replay
    # Checkpointing must see the same tensors saved in both of its runs, and be able to drop them.
    hooked = trains and torch_modes.saved_tensors_are_hooked()
    one_pass = (
        trains
        and not hooked
        and task.job.method == "_loss"
        and task.job.spec.is_reduced()
        # A float16 gradient underflows unless the loss scale is applied before it is rounded.
        and not any([x.dtype == torch.float16 for x in tensors if x.requires_grad])
    )
    stage = Task.value_and_gradients if one_pass else Task.value
    kernels = kernels_for(stage, task, needed, tensors)
    kernel = kernels.find(tensors)
    if kernel is not None and trains and not one_pass and kernel.has_primitive and not hooked:
        kernel = None  # a second pass would repeat the head's matrix product
    if kernel is None and not hooked:
        value = kernels.run_eagerly(task.plain, tensors)
        if trains and not one_pass and value.requires_grad:
            _forbid_changes(value, tensors)
        return value
    if trains:
        return _Fused.apply((task, needed, kernel, kernels), *tensors)  # type: ignore[no-untyped-call]
    assert kernel is not None
    value, ok = kernel(tensors)
    task.raise_unless(ok, tensors)
    return value


def _forbid_changes(value: Tensor, tensors: Sequence[Tensor]) -> None:
    """A second pass reads the inputs again. What would break it later must break the first step."""
    # `detach` shares the version counter; emptying `data` lets go of the memory.
    watched = [(tensor.detach(), tensor._version) for tensor in tensors]
    for alias, _ in watched:
        alias.data = alias.new_empty(0)

    def check(upstream: Tensor) -> None:
        if any(alias._version != version for alias, version in watched):
            raise RuntimeError("an input of the loss was changed in place before the backward pass")

    value.register_hook(check)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: tuple[Task, Needed, Kernel | None, Any], *tensors: Tensor) -> Any:
        task, needed, kernel, kernels = plan
        gradients: list[Any] = []
        if kernel is None:
            value = kernels.run_eagerly(task.plain, tensors)
        else:
            value, ok, *gradients = kernel(tensors)
            task.raise_unless(ok, tensors)
        ctx.save_for_backward(*tensors)
        ctx.task, ctx.needed, ctx.gradients = task, needed, gradients
        ctx.second_kernel = kernel is not None and not gradients
        return value.detach() if value._is_view() else value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        # Handed over once: the receiver may change them in place.
        gradients, ctx.gradients = ctx.gradients, []
        plain = torch_modes.is_plain_backward(upstream)
        if gradients and plain:
            return None, *_scaled(gradients, upstream)
        tensors = [*ctx.saved_tensors, upstream]
        if ctx.second_kernel and plain and torch_modes.is_eager(upstream):
            kernels = kernels_for(Task.gradients, ctx.task, ctx.needed, tensors)
            kernel = kernels.find(tensors, due=True)
            if kernel is not None:
                return None, *kernel(tensors)
        return None, *ctx.task.gradients(ctx.needed, tensors)


def _scaled(gradients: list[Any], upstream: Tensor) -> list[Any]:
    if upstream.is_cpu and torch_modes.is_eager(upstream) and upstream.item() == 1:
        return gradients
    present = [gradient for gradient in gradients if gradient is not None]
    storages = {gradient.untyped_storage().data_ptr() for gradient in present}
    shared = len(storages) < len(present) or any(0 in gradient.stride() for gradient in present)
    multiply: Any = Tensor.mul if shared else scale_in_place
    return [None if gradient is None else multiply(gradient, upstream) for gradient in gradients]
