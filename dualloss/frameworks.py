"""Tells which framework an array belongs to. One is imported only if the caller already has."""

import sys
from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A torch tensor, a JAX array or a numpy array."""
Axis: TypeAlias = int | tuple[int, ...] | None
Shape: TypeAlias = tuple[int, ...]

HALF_DTYPES = ("float16", "bfloat16")


def is_number(value: object) -> bool:
    """Whether `value` is a plain Python number, as a field is unless it was scheduled."""
    return type(value) in (float, int, bool)


def is_zero(value: object) -> bool:
    """Whether `value` is known to be 0 without running anything, so that a term can be skipped."""
    return is_number(value) and value == 0


def framework_of(value: object) -> str:
    """The name of the framework that owns `value`; numpy takes what no other does."""
    if type(value).__module__ in ("numpy", "builtins"):
        return "numpy"
    torch = sys.modules.get("torch")
    # Dynamo refuses isinstance with Generator, whose metaclass has a check of its own.
    if torch is not None and (isinstance(value, torch.Tensor) or type(value) is torch.Generator):
        return "torch"
    jax = sys.modules.get("jax")
    if jax is not None and (isinstance(value, jax.Array) or wraps_jax_array(value)):
        return "jax"
    return "numpy"


def wraps_jax_array(value: object) -> bool:
    """As an `nnx.Param` does."""
    return getattr(value, "__jax_array__", None) is not None


def is_compiling() -> bool:
    """Under `torch.compile`, where looking at a Python number would compile for that value."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()
