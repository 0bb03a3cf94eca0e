"""The settings that choose between the plain and the fast path. No result depends on them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple


class Tuning(NamedTuple):
    fuse: str | None = None
    """Stands in for `DUALLOSS_FUSE`."""
    strict: bool = False
    """Whether a failure to compile raises, so that no check passes by falling back."""
    inductor: bool = True
    """False runs torch's traced graph as it is: all of the fused path but the code generation."""
    triton: bool | None = None
    """Whether to launch the Triton kernels. Unset: on the GPUs that can run them."""
    block_columns: int | None = None
    """The classes in one block of logits. Unset, it follows from the batch and the device."""
    kept_bytes: int | None = None
    """The most memory that exponentials may hold between the forward and the backward pass."""


current = Tuning()
_MODES = ("auto", "always", "never")


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change settings for the whole process, so that tests reach every path with small inputs."""
    global current
    previous, current = current, current._replace(**changes)
    try:
        yield
    finally:
        current = previous


class fusion:
    """Sets when torch's losses compile, for the whole process and in place of `DUALLOSS_FUSE`.

    "auto" compiles once that pays, "always" at the first call, and "never" not at all. In a `with`
    statement it lasts until the block ends.
    """

    def __init__(self, mode: Literal["auto", "always", "never"]) -> None:
        global current
        if mode not in _MODES:
            raise ValueError(f"fusion takes 'auto', 'always' or 'never', got {mode!r}")
        self._mode, self._previous = mode, [current.fuse]
        current = current._replace(fuse=mode)

    def __enter__(self) -> None:
        global current
        self._previous = self._previous or [current.fuse]  # it is being used again
        current = current._replace(fuse=self._mode)

    def __exit__(self, *_: object) -> None:
        global current
        current = current._replace(fuse=self._previous.pop() if self._previous else current.fuse)


def fuse_mode() -> str:
    mode = current.fuse or os.environ.get("DUALLOSS_FUSE") or "auto"
    if mode not in _MODES:
        raise ValueError(f"DUALLOSS_FUSE must be auto, always or never, got {mode!r}")
    return mode
