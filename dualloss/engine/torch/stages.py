"""A job as the functions that torch runs or compiles: its value, its gradients, or both."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dualloss.engine.job import Context, Job
from dualloss.torch_runtime import internals, stored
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
    if context.autocast is None:
        result = job.evaluate(tensors, context)
    else:
        with torch.autocast(tensors[0].device.type, enabled=False):
            result = job.evaluate(tensors, context)
    for ok, requirement in context.requirements:
        internals.assert_on_device(ok, requirement)
    return context.poison(result)


class Task(NamedTuple):
    """A job with all else that decides its graph. Its methods are the stages that are compiled."""

    job: Job
    needed: Needed
    autocast: str | None
    settings: Tuning

    def name(self) -> str:
        return type(self.job.spec).__name__

    def plain(self, tensors: Sequence[Tensor]) -> Any:
        return evaluate(self.job, tensors, Context(self.autocast, raises=tensors[0].is_cpu))

    def value(self, tensors: Sequence[Tensor]) -> list[Any]:
        """[ok, value], or [ok, *values]"""
        context = Context(self.autocast)
        with torch.no_grad():
            result = self.job.evaluate(tensors, context)
        return [context.ok, *(result if isinstance(result, tuple) else [result])]

    def value_and_notes(self, tensors: Sequence[Tensor]) -> list[Any]:
        """[ok, value, *notes], for `gradients` to take the notes."""
        notes: list[Tensor] = []
        with stored.noting(notes):
            return [*self.value(tensors), *notes]

    def value_and_gradients(self, tensors: Sequence[Tensor]) -> list[Any]:
        """[ok, value, *gradients], for a scalar value."""
        context = Context(self.autocast)
        values = []

        def formula(inputs: list[Tensor]) -> Any:
            values.append(self.job.evaluate(inputs, context))
            return values[0]

        with torch.no_grad():
            gradients = replay_gradients(formula, tensors, self.needed, None)
        return [context.ok, values[0].detach(), *gradients]

    def gradients(self, tensors: Sequence[Tensor]) -> list[Any]:
        """The gradients, given the inputs, any notes, and the upstream gradient."""
        inputs, (*notes, upstream) = tensors[: len(self.needed)], tensors[len(self.needed) :]
        with torch.autocast(upstream.device.type, enabled=False), stored.recalling(notes):
            return replay_gradients(
                lambda aliases: self.job.evaluate(aliases, Context(self.autocast)),
                inputs,
                self.needed,
                upstream,
            )

    def raise_unless(self, ok: Tensor, tensors: Sequence[Tensor]) -> None:
        if not ok.is_cpu:
            internals.assert_on_device(ok, self.job.out_of_range())
        elif not ok.item():
            self.plain(tensors)  # names the value at fault
