"""Ops over an axis."""

import math

from dualloss.backends.dispatch import backend_of
from dualloss.backends.interface import Function
from dualloss.frameworks import Array, Axis, is_number
from dualloss.ops.arrays import computed_once, expand_dims, limits, take
from dualloss.ops.elementwise import exp, log, stop_gradient, where


def sum(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """Over `axis`, or over all. No kink."""
    return backend_of(x).sum(x, axis, keepdims=keepdims)


def scaled_sum(x: Array, factor: Array) -> Array:
    """Σ factor·x, which may be finite though Σ x is not."""
    return sum(x * (factor if is_number(factor) else computed_once(factor)))


def mean_of_all(x: Array) -> Array:
    """0 if `x` is empty, and finite even if the sum is not."""
    return backend_of(x).mean_of_all(lambda x: scaled_sum(x, 1 / (math.prod(x.shape) or 1)), x)


def mean(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """Over `axis`, or over all. No kink."""
    axes = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
    return sum(x, axis, keepdims) / math.prod([x.shape[each] for each in axes])


def max(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The largest entry. Ties share the slope equally."""
    return backend_of(x).max(x, axis, keepdims=keepdims)


def min(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The smallest entry. Ties share the slope equally."""
    return -max(-x, axis, keepdims)


def any(x: Array, axis: Axis = None) -> Array:
    """Whether any entry is True. No slope."""
    return backend_of(x).any(x, axis)


def all(x: Array, axis: Axis = None) -> Array:
    """Whether every entry is True. No slope."""
    return backend_of(x).all(x, axis)


def argmax(x: Array, axis: int = -1) -> Array:
    """The place of the largest entry, and the first of any ties. No slope."""
    return backend_of(x).argmax(stop_gradient(x), axis)


def cumsum(x: Array, axis: int = -1) -> Array:
    """The running sum along `axis`. No kink."""
    return backend_of(x).cumsum(x, axis)


def at_labels(x: Array, labels: Array, axis: int = -1) -> Array:
    """Each example's entry along `axis` at its label, which must be in range."""
    return backend_of(x).at_labels(x, labels, axis % x.ndim)


def shifted(x: Array, axis: int = -1, counted: Array | None = None) -> tuple[Array, Array]:
    """The maximum, with no slope and `axis` kept, and `x` less it.

    Where `counted`, which has size 1 on `axis`, is False, `x` is taken for zeros.
    """
    if x.shape[axis] == 0:
        return sum(stop_gradient(x), axis, keepdims=True) - limits(x).largest, x
    shift = computed_once(backend_of(x).largest(x, axis, is_stored=counted is not None))
    shift = where(shift == -math.inf, -limits(x).largest, shift)
    if counted is not None:
        shift, x = where(counted, shift, 0.0), where(counted, x, 0.0)
    return shift, x - shift


def exp_sum(x: Array, axis: int = -1, left_out: Array | None = None) -> Array:
    """Σ exp(x), for `x` of at most 0, but for the entries that are `left_out`."""
    return computed_once(backend_of(x).exp_sum(x, left_out, axis))


def split_logsumexp(x: Array, axis: int = -1) -> tuple[Array, Array]:
    """log Σ exp(x) as a shift, which has no slope, and the rest.

    Their sum would lose the rest's digits under a large shift. Over nothing but −∞ the shift is
    the lowest finite number and the rest is 0.
    """
    shift, gaps = shifted(x, axis)
    total = exp_sum(gaps, axis)
    return sum(shift, axis), log(where(total == 0, 1.0, total))


def merge_logsumexp(
    shifts: Array, rests: Array, *, largest: Function | None = None, add: Function | None = None
) -> tuple[Array, Array]:
    """One `split_logsumexp` from those of several parts.

    They are stacked on axis 0, unless `largest` and `add` reach them on other devices.
    """
    shift = max(shifts, 0) if largest is None else largest(shifts)
    odds = where(shifts == -limits(shifts).largest, 0.0, exp(shifts - shift + rests))
    total = sum(odds, 0) if add is None else add(odds)
    return shift, log(where(total == 0, 1.0, total))


def logsumexp(x: Array, axis: int = -1) -> Array:
    """log Σ exp(x). Over nothing but −∞ it is the lowest finite number, with slope 0."""
    shift, rest = split_logsumexp(x, axis)
    return shift + rest


def softmax(x: Array, axis: int = -1, counted: Array | None = None) -> Array:
    """exp(x) / Σ exp(x) along `axis`. No kink. `counted` is as in `shifted`."""
    return backend_of(x).softmax(_softmax, x, axis, counted)


def _softmax(x: Array, axis: int, counted: Array | None) -> Array:
    odds = exp(shifted(x, axis, counted)[1])
    return odds * computed_once(1 / computed_once(sum(odds, axis, keepdims=True)))


def log_softmax(x: Array, axis: int = -1) -> Array:
    """x − log Σ exp(x) along `axis`. No kink."""
    gaps = shifted(x, axis)[1]
    return gaps - expand_dims(log(exp_sum(gaps, axis)), axis)


def sort(x: Array) -> Array:
    """The last axis in rising order. Tied entries keep their order, and each its own slope."""
    return backend_of(x).sort(x)


def argsort(x: Array) -> Array:
    """The order that sorts the last axis, rising. Ties keep their order."""
    return backend_of(x).argsort(stop_gradient(x))


def sum_by_label(x: Array, labels: Array) -> Array:
    """For each row of `x`, the sum of the rows that share its label, in memory of `x`'s size."""
    backend = backend_of(labels)
    segments = backend.searchsorted(take(labels, backend.argsort(labels)), labels)
    return take(backend.segment_sum(x, segments), segments)
