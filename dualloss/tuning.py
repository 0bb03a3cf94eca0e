"""The settings that choose between the plain and the fast path. No result depends on them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Tuning(NamedTuple):
    fuse: str | None = None
    """Stands in for `DUALLOSS_FUSE`."""
    inductor: bool = True
    """False runs torch's traced graph as it is: all of the fused path but the code generation."""
    triton: bool | None = None
    """Whether to launch the Triton kernels. Unset: on the GPUs that can run them."""
    block_columns: int | None = None
    """The classes in one block of logits. Unset, it follows from the batch and the device."""
    kept_bytes: int | None = None
    """The most memory that exponentials may hold between the forward and the backward pass."""


current = Tuning()


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change settings for the whole process, so that tests reach every path with small inputs."""
    global current
    previous, current = current, current._replace(**changes)
    try:
        yield
    finally:
        current = previous


def fuse_mode() -> str:
    mode = current.fuse or os.environ.get("DUALLOSS_FUSE") or "auto"
    if mode not in ("auto", "always", "never"):
        raise ValueError(f"DUALLOSS_FUSE must be auto, always or never, got {mode!r}")
    return mode
