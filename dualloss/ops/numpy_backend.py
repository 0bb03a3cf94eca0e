"""numpy: values without gradients. The parity check differentiates them numerically."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy import (
    abs,
    all,
    any,
    argmax,
    atan2,
    broadcast_to,
    concatenate,
    cos,
    cumsum,
    exp,
    exp2,
    expand_dims,
    expm1,
    floor,
    log,
    log1p,
    log2,
    max,
    maximum,
    minimum,
    moveaxis,
    searchsorted,
    sin,
    sqrt,
    stack,
    sum,
    tanh,
    where,
)
from numpy import arccos as acos

from dualloss.ops.dispatch import Array, Shape

on_stop_gradient: ContextVar[Callable[[Array], Array]] = ContextVar("on_stop_gradient")
"""Lets finite differences hold each stop-gradient value fixed."""


def stop_gradient(x: Array) -> Array:
    return on_stop_gradient.get(lambda value: value)(x)


def log_sigmoid(x: Array) -> Array:
    return -np.logaddexp(-x, 0)


def sigmoid(x: Array) -> Array:
    return np.exp(log_sigmoid(x))


def dtype_name(x: Array) -> str:
    return str(x.dtype.name)


def cast(x: Array, dtype: str) -> Array:
    return x.astype(dtype, copy=False)


def round_to(x: Array, dtype: str) -> Array:
    return x.astype(dtype).astype(x.dtype)


def constant(values: Any, like: Array, dtype: str) -> Array:
    return np.asarray(values, dtype)


def arange(n: int, like: Array) -> Array:
    return np.arange(n)


def to_index(x: Array) -> Array:
    return x.astype(np.int64, copy=False)


def matmul(a: Array, b: Array, operand_dtype: str | None) -> Array:
    return a @ b


def draw(generator: np.random.Generator, distribution: str, shape: Shape, size: float) -> Array:
    if distribution == "uniform":
        return np.asarray((2 * generator.random(shape, np.float32) - 1) * size)
    if distribution == "normal":
        return np.asarray(generator.standard_normal(shape, np.float32) * size)
    return np.full(shape, size, np.float32)


def widest_float(like: Array) -> str:
    return "float64"


def computed_once(x: Array) -> Array:
    return x


def to_numpy(x: Array) -> Array:
    return x


def works_in_blocks() -> bool:
    return False


def argsort(x: Array) -> Array:
    return np.argsort(x, -1, kind="stable")


def take_along(x: Array, indices: Array) -> Array:
    return np.take_along_axis(x, indices, -1)


def segment_sum(x: Array, segments: Array) -> Array:
    total = np.zeros_like(x)
    np.add.at(total, segments, x)
    return total
