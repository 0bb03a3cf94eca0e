"""A blur whose gradient is a blur, in passes that XLA keeps apart."""

from typing import Any

import jax
import jax.numpy as jnp

from dualloss.backends.jax.linear import linear_map
from dualloss.backends.shared import Taps, shifted_sums
from dualloss.frameworks import Array, Shape


def blur(x: Array, taps: Taps, axes: tuple[int, ...]) -> Array:
    for axis in axes:
        x = _blur(x, taps=taps, axis=axis % x.ndim - x.ndim, padding=0)
    return x


def _blur_along(x: Array, *, taps: Taps, axis: int, padding: int) -> Array:
    widths = [(padding, padding) if each == axis else (0, 0) for each in range(-x.ndim, 0)]
    padded = _apart(lambda x: jnp.pad(x, widths), x) if padding else x
    return _apart(lambda x: shifted_sums(x, taps, (axis,)), padded)


def _apart(function: Any, x: Array) -> Array:
    """`function(x)`, fused with nothing before or after it.

    XLA would inline one pass in the next, and compute it again for each tap. Its CPU backend drops
    a barrier before it fuses, but never fuses across a branch.
    """
    barrier: Any = jax.lax.optimization_barrier
    if jax.default_backend() != "cpu":
        return barrier(function(barrier(x)))
    return jax.lax.cond(barrier(True), function, lambda x: function(x) * 0, x)


def _blurred_shape(shape: Shape, *, taps: Taps, axis: int, padding: int) -> Shape:
    return (*shape[:axis], shape[axis] + 2 * padding - len(taps) + 1, *shape[axis:][1:])


def _blur_back(upstream: Array, *, taps: Taps, axis: int, padding: int) -> Array:
    return _blur(upstream, taps=taps[::-1], axis=axis, padding=len(taps) - 1 - padding)


_blur = linear_map("blur", _blur_along, _blurred_shape, _blur_back)
