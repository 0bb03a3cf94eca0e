"""Values that Inductor must store: few numbers that took a pass over many."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from dualloss.torch_runtime.modes import is_fusing

_on_stored: ContextVar[Callable[[Tensor], Any] | None] = ContextVar("on_stored", default=None)


def computed_once(x: Tensor) -> Any:
    if not is_fusing():
        return x
    on_stored = _on_stored.get()
    return _Stored.apply(x, x) if on_stored is None else on_stored(x)  # type: ignore[no-untyped-call]


@contextmanager
def noting(notes: list[Tensor]) -> Iterator[None]:
    """Collects what is `computed_once`, for a second pass to take from the first."""

    def note(x: Tensor) -> Any:
        notes.append(x.detach().clone(memory_format=torch.contiguous_format))
        return _Stored.apply(x, x)  # type: ignore[no-untyped-call]

    with _storing(note):
        yield


@contextmanager
def recalling(notes: Sequence[Tensor]) -> Iterator[None]:
    """Gives `computed_once` the values that `noting` collected from the same formula."""
    remaining = iter(notes)
    with _storing(lambda x: _Stored.apply(x, next(remaining, x).view(x.shape))):  # type: ignore[no-untyped-call]
        yield


@contextmanager
def _storing(on_stored: Callable[[Tensor], Any]) -> Iterator[None]:
    token = _on_stored.set(on_stored)
    try:
        yield
    finally:
        _on_stored.reset(token)


class _Stored(torch.autograd.Function):
    """`value` in place of `x`. Inductor stores what `as_strided` reads, whose own slope copies."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor) -> Tensor:
        packed = value.contiguous()
        return packed.as_strided(packed.shape, packed.stride())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return _Stored.apply(upstream, upstream), None  # type: ignore[no-untyped-call]
