"""Reductions that XLA's CPU backend fuses with whatever feeds them.

It writes a reduction's operand to memory first, which takes longer than most formulas do. Adding
slices of the operand is elementwise work, which it does fuse, and leaves far less to write.
"""

import builtins
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dualloss.backends.jax.groups import may_be_sharded
from dualloss.backends.jax.linear import linear_map
from dualloss.frameworks import Array, Axis, Shape, is_number

_SLICES = 8
_LEAST_ENTRIES = 2**16


def _folded(x: Array, axis: Axis, combine: Any, neutral: Any) -> Array:
    """`x`, shorter along one of the axes to be reduced, with the same reduction."""
    if not is_large_on_one_cpu(x.shape):
        return x
    axes = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
    inner = [each for each in axes if math.prod(x.shape[each % x.ndim + 1 :]) >= 64]
    fitting = [each for each in axes if x.shape[each] >= 16 * _SLICES or each in inner]
    if not fitting:
        return x
    along = max(fitting, key=lambda each: (min(x.shape[each], 8 * _SLICES), -each)) % x.ndim
    size = x.shape[along]
    length = -(-size // _SLICES)
    starts = [min(start, size - length) for start in range(0, size, length)]
    slices = [lax.slice_in_dim(x, start, start + length, axis=along) for start in starts]
    if size % length:  # the last slice overlaps the one before
        places = lax.broadcasted_iota(jnp.int32, slices[-1].shape, along)
        slices[-1] = jnp.where(places >= length - size % length, slices[-1], neutral)
    return functools.reduce(combine, slices)


def is_large_on_one_cpu(shape: Shape) -> bool:
    """Slices and branches need sizes that are not symbolic, and would make shards exchange data."""
    if not builtins.all(map(is_number, shape)) or math.prod(shape) < _LEAST_ENTRIES:
        return False
    return not may_be_sharded() and jax.default_backend() == "cpu"


def _kept_apart(x: Array) -> Array:
    """Changes no value. Without it the last few ops join the reduction, unfused."""
    return lax.reduce_precision(x, 8, 23) if x.dtype == jnp.float32 else x


def sum(x: Array, axis: Axis, keepdims: bool) -> Array:
    if x.dtype != jnp.float32 or not is_large_on_one_cpu(x.shape):
        return jnp.sum(x, axis, keepdims=keepdims)
    return _sum(x, axis, keepdims)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _sum(x: Array, axis: Axis, keepdims: bool) -> Array:
    folded = _folded(x, axis, jnp.add, 0)
    return jnp.sum(x if folded is x else _kept_apart(folded), axis, keepdims=keepdims)


@_sum.defjvp
def _sum_jvp(axis: Axis, keepdims: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _sum(primals[0], axis, keepdims), jnp.sum(tangents[0], axis, keepdims=keepdims)


def largest(x: Array, axis: int, is_stored: bool = False) -> Array:
    """With no slope and `axis` kept. Rows that are stored already gain nothing by folding."""
    x = lax.stop_gradient(x)
    whole = is_stored and axis % x.ndim == x.ndim - 1
    folded = x if whole else _folded(x, axis, jnp.maximum, -jnp.inf)
    return jnp.max(x if folded is x else _kept_apart(folded), axis, keepdims=True)


def all(x: Array, axis: Axis) -> Array:
    return jnp.all(_folded(x, axis, jnp.logical_and, True), axis)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def exp_sum(x: Array, left_out: Array | None, axis: int) -> Array:
    return sum(_exp_of_rest(x, left_out), axis, False)


@exp_sum.defjvp
def _exp_sum_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    odds = _exp_of_rest(*primals)  # written to memory for the gradient, so there is nothing to fuse
    return jnp.sum(odds, axis), jnp.sum(odds * tangents[0], axis)


def _exp_of_rest(x: Array, left_out: Array | None) -> Array:
    return jnp.exp(x if left_out is None else jnp.where(left_out, -jnp.inf, x))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def at_labels(x: Array, labels: Array, axis: int) -> Array:
    return jnp.take_along_axis(x, jnp.expand_dims(labels, axis), axis, mode="clip").squeeze(axis)


@at_labels.defjvp
def _at_labels_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, labels = primals
    # Its transpose fuses with the rest of the gradient, which a scatter does not.
    is_label = jnp.expand_dims(labels, axis) == lax.broadcasted_iota(labels.dtype, x.shape, axis)
    return at_labels(x, labels, axis), jnp.sum(jnp.where(is_label, tangents[0], 0), axis)


def spread(x: Array, axis: int, size: int) -> Array:
    """`x`, to broadcast along `axis`, such that the sum in its gradient is one of ours."""
    if not is_large_on_one_cpu((*x.shape, size)):
        return x
    return _spread(x, axis=axis % x.ndim - x.ndim, size=size)


def _stretched(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis:][1:])


_spread = linear_map(
    "spread",
    lambda x, axis, size: jnp.broadcast_to(x, _stretched(x.shape, axis, size)),
    _stretched,
    lambda upstream, axis, size: sum(_kept_apart(upstream), axis, True),
)
