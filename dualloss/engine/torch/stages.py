"""A job as the functions that torch runs or compiles: its value, its gradients, or both."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dualloss.engine.job import Context, Job
from dualloss.torch_runtime import internals, modes, stored
from dualloss.torch_runtime.replay import replay_gradients
from dualloss.tuning import Tuning

Needed = tuple[bool, ...]
"""Which inputs want a gradient."""


def autocast_dtype(like: Tensor) -> str | None:
    """The dtype that autocast asks for on the device of `like`, if any."""
    device = "cpu" if like.is_cpu else like.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return None
    return str(torch.get_autocast_dtype(device))[len("torch.") :]


def evaluate(job: Job, tensors: Sequence[Tensor], context: Context) -> Any:
    """The plain formula. Checks that `context` does not raise on are asserted on the device."""
    # Ranks that took shortcuts by their own values would make different collectives.
    reads = context.raises and context.group.size == context.classes.size == 1
    token = modes.enter("reading") if reads else None
    try:
        if context.autocast is None:
            result = job.evaluate(tensors, context)
        else:
            with torch.autocast(tensors[0].device.type, enabled=False):
                result = job.evaluate(tensors, context)
    finally:
        if token is not None:
            modes.leave(token)
    for ok, requirement in context.requirements:
        internals.assert_on_device(ok, requirement)
    return context.poison(result)


def _verdict(context: Context) -> Any:
    """Whether all checks passed. It depends on the last collective, so that none is dropped."""
    turn = getattr(context.group, "turn", None)
    return (
        context.ok if turn is None else (turn == 0) & (True if context.ok is None else context.ok)
    )


class Task(NamedTuple):
    """A job with all else that decides its graph. Its methods are the stages that are compiled."""

    job: Job
    needed: Needed
    autocast: str | None
    settings: Tuning

    def name(self) -> str:
        return type(self.job.spec).__name__

    def group(self) -> Any:
        if self.job.over is None:
            return None
        from dualloss.backends.torch.groups import ProcessGroup

        return ProcessGroup(self.job.over)

    def context(self, raises: bool = False) -> Context:
        return Context(self.autocast, raises, self.group())

    def plain(self, tensors: Sequence[Tensor]) -> Any:
        return evaluate(self.job, tensors, self.context(raises=tensors[0].is_cpu))

    def rehearse(self, tensors: Sequence[Tensor]) -> Any:
        """The formula without any other rank, for what it raises or how much work it is."""
        inputs = tensors[: len(self.needed)]
        return self.job.evaluate(inputs, Context(self.autocast, raises=inputs[0].is_cpu))

    def value(self, tensors: Sequence[Tensor]) -> list[Any]:
        """[ok, value], or [ok, *values]"""
        context = self.context()
        with torch.no_grad():
            result = self.job.evaluate(tensors, context)
        return [_verdict(context), *(result if isinstance(result, tuple) else [result])]

    def value_and_notes(self, tensors: Sequence[Tensor]) -> list[Any]:
        """[ok, value, *notes], for `gradients` to take the notes."""
        notes: list[Tensor] = []
        with stored.noting(notes):
            return [*self.value(tensors), *notes]

    def value_and_gradients(self, tensors: Sequence[Tensor]) -> list[Any]:
        """[ok, value, *gradients], for a scalar value."""
        context = self.context()
        values = []

        def formula(inputs: list[Tensor]) -> Any:
            values.append(self.job.evaluate(inputs, context))
            return values[0]

        with torch.no_grad():
            gradients = replay_gradients(formula, tensors, self.needed, None)
        return [_verdict(context), values[0].detach(), *gradients]

    def gradients(self, tensors: Sequence[Tensor]) -> list[Any]:
        """[ok, *gradients], given the inputs, any notes, and the upstream gradient."""
        context = self.context()
        inputs, (*notes, upstream) = tensors[: len(self.needed)], tensors[len(self.needed) :]
        with torch.autocast(upstream.device.type, enabled=False), stored.recalling(notes):
            gradients = replay_gradients(
                lambda aliases: self.job.evaluate(aliases, context),
                inputs,
                self.needed,
                upstream,
            )
        context.ok = None  # the first pass has checked
        return [_verdict(context), *gradients]

    def raise_unless(self, ok: Tensor, tensors: Sequence[Tensor]) -> None:
        if not ok.is_cpu:
            internals.assert_on_device(ok, self.job.out_of_range())
        elif not ok.item():
            self.rehearse(tensors)  # names the value at fault
