"""numpy: values without gradients. The parity check differentiates them numerically."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy import (
    abs,
    acos,
    argmax,
    atan2,
    broadcast_to,
    concatenate,
    cos,
    cumsum,
    exp,
    exp2,
    expm1,
    floor,
    log,
    log1p,
    log2,
    maximum,
    minimum,
    searchsorted,
    sin,
    sort,
    sqrt,
    stack,
    tanh,
    vecdot,
    where,
)

from dualloss.backends.shared import (
    defer_operator,
    fold,
    gram,
    is_known_within,
    run_plain,
    shifted_sums,
    unchanged,
    with_slopes,
)
from dualloss.frameworks import Array, Axis, Shape

_LARGE = 2**12
blur, log1p_of_fraction = shifted_sums, log1p
binary_cross_entropy = log_sigmoid = softplus = mean_of_all = recomputed = softmax = run_plain
computed_once = to_numpy = unchanged

on_stop_gradient: ContextVar[Callable[[Array], Array]] = ContextVar("on_stop_gradient")
"""Lets finite differences hold each stop-gradient value fixed."""


def stop_gradient(x: Array) -> Array:
    return on_stop_gradient.get(unchanged)(x)


def zeroed(condition: Array, x: Array) -> Array:
    return where(condition, 0.0, x)


def sigmoid(x: Array) -> Array:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def sum(x: Array, axis: Axis, keepdims: Any) -> Array:
    if x.dtype != np.float32:
        return np.add.reduce(x, axis, keepdims=keepdims)
    # numpy adds in pairs only along the innermost axis.
    return np.add.reduce(x, axis, np.float64, keepdims=keepdims).astype(np.float32)


def max(x: Array, axis: Axis, keepdims: Any) -> Array:
    return np.maximum.reduce(x, axis, keepdims=keepdims)


def any(x: Array, axis: Axis) -> Array:
    return np.logical_or.reduce(x, axis)


def all(x: Array, axis: Axis) -> Array:
    return np.logical_and.reduce(x, axis)


def largest(x: Array, axis: int, is_stored: bool = False) -> Array:
    return max(stop_gradient(x), axis, keepdims=True)


def exp_sum(x: Array, left_out: Array | None, axis: int) -> Array:
    odds = np.exp(x)
    if left_out is not None:
        np.copyto(odds, 0, where=left_out)
    return sum(odds, axis, False)


def at_labels(x: Array, labels: Array, axis: int) -> Array:
    return np.take_along_axis(x, expand_dims(labels, axis), axis).squeeze(axis)


def expand_dims(x: Array, axis: int) -> Array:
    return x[(slice(None),) * (axis % (x.ndim + 1)) + (None,)]


def moveaxis(x: Array, source: int, destination: int) -> Array:
    return x if (source - destination) % x.ndim == 0 else np.moveaxis(x, source, destination)


def dtype_name(x: Array) -> str:
    return _name_of(x.dtype)


@functools.cache
def _name_of(dtype: Any) -> str:
    return str(dtype.name)  # numpy works this out anew each time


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


def split(seed: Any) -> Any:
    return (np.random.default_rng(seed),) * 2


def draw(generator: np.random.Generator, distribution: str, shape: Shape, size: float) -> Array:
    if distribution == "uniform":
        return np.asarray((2 * generator.random(shape, np.float32) - 1) * size)
    if distribution == "normal":
        return np.asarray(generator.standard_normal(shape, np.float32) * size)
    return np.full(shape, size, np.float32)


def widest_float(like: Array) -> str:
    return "float64"


def works_in_blocks(like: Array) -> bool:
    return False


def map_blocks(function: Any, split: Any, shared: Any, height: int) -> Array:
    return function(*split, *shared)


def argsort(x: Array) -> Array:
    if x.dtype != np.float32 or x.size < _LARGE:
        return np.argsort(x, -1, kind="stable")
    # Only the unstable sort is vectorised. With each place below its value's bits, nothing ties.
    bits = np.where(x != x, np.float32("nan"), x + 0).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32 | np.arange(x.shape[-1])
    keys.sort(-1)
    return keys & 0xFFFFFFFF


def take_along(x: Array, indices: Array) -> Array:
    return np.take_along_axis(x, indices, -1)


def segment_sum(x: Array, segments: Array) -> Array:
    total = np.zeros_like(x)
    np.add.at(total, segments, x)
    return total
