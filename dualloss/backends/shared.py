"""What serves several backends as it is: it needs only arithmetic and indexing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dualloss.frameworks import Array

Taps = tuple[float, ...]
Gram = tuple[list[Array], list[Array]]
"""For vectors a, or a and b: each one's unit, and a·a, b·b and a·b in those units."""


class GramForms(NamedTuple):
    """`rescaled` is always right. `unscaled` is quicker, and right if squares are `moderate`."""

    rescaled: Callable[[list[Array]], Gram]
    unscaled: Callable[[list[Array]], list[Array]]
    moderate: tuple[float, float]


def run_plain(plain: Callable[..., Any], *arguments: Any) -> Any:
    return plain(*arguments)


def with_slopes(plain: Callable[..., Any], slopes: Any, x: Array) -> Any:
    return plain(x)


def gram(plain: GramForms, vectors: list[Array]) -> Gram:
    return plain.rescaled(vectors)


def is_known_within(x: Array, low: float, high: float) -> bool:
    return False


def unchanged(x: Array) -> Array:
    return x


def defer_operator(method: Any, x: Array, other: Any) -> Any:
    return NotImplemented  # Python then asks `other`


def fold(step: Callable[..., Array], start: Array, sequences: Sequence[Array]) -> Array:
    for entries in zip(*[list(sequence) for sequence in sequences], strict=True):
        start = step(start, *entries)
    return start


def slice_axis(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """`x[start:stop]` along `axis`."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)]


def shifted_sums(x: Array, taps: Taps, axes: tuple[int, ...]) -> Array:
    for axis in axes:
        length = x.shape[axis] - len(taps) + 1
        total = taps[0] * slice_axis(x, axis, 0, length)
        for offset in range(1, len(taps)):
            total = total + taps[offset] * slice_axis(x, axis, offset, offset + length)
        x = total
    return x


def log1p_series(x: Array) -> Array:
    """log(1 + x) = 2 artanh(x / (2 + x)) for x in [0, 1], to float32's last digits.

    Compiled for a CPU, this is several times as fast as log1p.
    """
    ratio = x / (2 + x)
    square, total = ratio * ratio, 2 / 13
    for power in (11, 9, 7, 5, 3, 1):
        total = total * square + 2 / power
    return total * ratio
