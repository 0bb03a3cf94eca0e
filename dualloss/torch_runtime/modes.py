"""What this thread is doing with a formula, which decides the forms that torch's ops take."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import torch

Mode = Literal["fusing", "reading"] | None
_mode: ContextVar[Mode] = ContextVar("mode", default=None)
enter, leave = _mode.set, _mode.reset


@contextmanager
def within(mode: Mode) -> Iterator[None]:
    token = enter(mode)
    try:
        yield
    finally:
        leave(token)


def is_fusing() -> bool:
    """Whether it is tracing a graph, and so its tensors are stand-ins."""
    return not torch.compiler.is_dynamo_compiling() and _mode.get() == "fusing"


def is_reading() -> bool:
    """Whether it runs eagerly on a CPU, where a look at the values costs less than a guard."""
    return not torch.compiler.is_dynamo_compiling() and _mode.get() == "reading"
