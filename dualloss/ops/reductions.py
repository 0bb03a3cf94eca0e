"""Ops over an axis."""

import math

from dualloss.ops.arrays import computed_once, limits, take
from dualloss.ops.dispatch import Array, Axis, backend_of
from dualloss.ops.elementwise import abs, divide_or_zero, exp, log, sqrt, stop_gradient, where


def sum(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    return backend_of(x).sum(x, axis, keepdims=keepdims)


def mean(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    axes = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
    return sum(x, axis, keepdims) / math.prod([x.shape[each] for each in axes])


def max(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """Ties share the slope equally."""
    return backend_of(x).max(x, axis, keepdims=keepdims)


def min(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """Ties share the slope equally."""
    return -max(-x, axis, keepdims)


def any(x: Array, axis: Axis = None) -> Array:
    return backend_of(x).any(x, axis)


def all(x: Array, axis: Axis = None) -> Array:
    return backend_of(x).all(x, axis)


def argmax(x: Array, axis: int = -1) -> Array:
    """The first of any ties."""
    return backend_of(x).argmax(stop_gradient(x), axis)


def cumsum(x: Array, axis: int = -1) -> Array:
    return backend_of(x).cumsum(x, axis)


def magnitude(x: Array, axis: int = -1) -> Array:
    """A power of two near each vector's largest entry, with no slope and `axis` kept.

    Dividing by it is exact, and leaves a vector whose squares neither overflow nor vanish.
    """
    backend = backend_of(x)
    largest = max(abs(stop_gradient(x)), axis, keepdims=True)
    usable = where(largest < 4 * limits(x).tiny, 1.0, largest)
    return backend.exp2(backend.floor(backend.log2(usable) - 0.5))


def norm(x: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """The Euclidean length. Slope 0 at the zero vector."""
    unit = magnitude(x, axis)
    scaled = x / unit
    return sum(unit, axis, keepdims) * sqrt(sum(scaled * scaled, axis, keepdims))


def inverse_norm(x: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """1 / length, for vectors of moderate size. The zero vector gives 0, with slope 0."""
    return divide_or_zero(1.0, sqrt(sum(x * x, axis, keepdims)))


def normalize(x: Array, axis: int = -1) -> Array:
    """`x` at unit length. The zero vector stays zero, with slope 0."""
    scaled = x / magnitude(x, axis)
    return scaled * inverse_norm(scaled, axis, keepdims=True)


def _shift(x: Array, axis: int) -> Array:
    if x.shape[axis] == 0:
        return sum(stop_gradient(x), axis, keepdims=True) - limits(x).largest
    largest = max(stop_gradient(x), axis, keepdims=True)
    return where(largest == -math.inf, -limits(x).largest, largest)


def shifted_exp(x: Array, axis: int = -1) -> tuple[Array, Array]:
    """The maximum, with no slope and `axis` kept, and exp(x − maximum)."""
    shift = _shift(x, axis)
    return shift, exp(x - shift)


def split_logsumexp(x: Array, axis: int = -1) -> tuple[Array, Array]:
    """log Σ exp(x) as a shift, which has no slope, and the rest.

    Their sum would lose the rest's digits under a large shift. Over nothing but −∞ the shift is
    the lowest finite number and the rest is 0.
    """
    shift, odds = shifted_exp(x, axis)
    total = sum(odds, axis)
    return sum(shift, axis), log(where(total == 0, 1.0, total))


def logsumexp(x: Array, axis: int = -1) -> Array:
    """Over nothing but −∞ it is the lowest finite number, with slope 0."""
    shift, rest = split_logsumexp(x, axis)
    return shift + rest


def softmax(x: Array, axis: int = -1) -> Array:
    _, odds = shifted_exp(x, axis)
    return odds * computed_once(1 / computed_once(sum(odds, axis, keepdims=True)))


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - _shift(x, axis)
    return shifted - log(sum(exp(shifted), axis, keepdims=True))


def argsort(x: Array) -> Array:
    """The order that sorts the last axis, rising. Ties keep their order."""
    return backend_of(x).argsort(stop_gradient(x))


def sum_by_label(x: Array, labels: Array) -> Array:
    """For each row of `x`, the sum of the rows that share its label, in memory of `x`'s size."""
    backend = backend_of(labels)
    segments = backend.searchsorted(take(labels, backend.argsort(labels)), labels)
    return take(backend.segment_sum(x, segments), segments)
