"""Lengths and angles of vectors of any size: no square overflows or vanishes."""

from dualloss.backends.dispatch import backend_of
from dualloss.backends.shared import Gram, GramForms
from dualloss.frameworks import Array, is_number
from dualloss.ops.arrays import computed_once, limits, moveaxis
from dualloss.ops.elementwise import abs, clip_value, divide_or_zero, minimum, sqrt, where
from dualloss.ops.reductions import sum

_MODERATE = 1e-10, 1e10
"""Between these squares, second derivatives too stay far from the limits of float32."""


def magnitude(x: Array, axis: int = -1) -> Array:
    """A power of two near each vector's largest entry, with no slope and `axis` kept.

    Dividing by it is exact, and leaves a vector whose squares neither overflow nor vanish.
    """
    backend = backend_of(x)
    largest = backend.largest(abs(x), axis)
    # Compilers multiply by the inverse, which must not be subnormal either.
    usable = minimum(where(largest < 4 * limits(x).tiny, 1.0, largest), limits(x).largest / 8)
    return computed_once(backend.exp2(backend.floor(backend.log2(usable) - 0.5)))


def norm(x: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """The Euclidean length. Slope 0 at the zero vector."""
    (unit,), (square,) = _gram([moveaxis(x, axis, -1)])
    length = unit * sqrt(square)
    return backend_of(x).expand_dims(length, axis) if keepdims else length


def cosine(a: Array, b: Array) -> Array:
    """Of the angle between vectors on the last axis. With a zero vector it is 0, with slope 0."""
    aa, bb, ab = _gram([a, b])[1]
    return clip_value(divide_or_zero(ab, sqrt(aa) * sqrt(bb)), -1.0, 1.0)


def inverse_norm(x: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """1 / length, for vectors of moderate size. The zero vector gives 0, with slope 0."""
    return divide_or_zero(1.0, sqrt(sum(x * x, axis, keepdims)))


def normalize(x: Array, axis: int = -1) -> Array:
    """`x` at unit length. The zero vector stays zero, with slope 0."""
    x = moveaxis(x, axis, -1)
    (unit,), (square,) = _gram([x])
    scaled = x if is_number(unit) else x * (1 / unit[..., None])
    return moveaxis(scaled * computed_once(divide_or_zero(1.0, sqrt(square)))[..., None], -1, axis)


def _gram(vectors: list[Array]) -> Gram:
    forms = GramForms(_rescaled_gram, _inner_products, _MODERATE)
    return backend_of(vectors[0]).gram(forms, vectors)


def _rescaled_gram(vectors: list[Array]) -> Gram:
    units = [magnitude(x) for x in vectors]
    scaled = [x * (1 / unit) for x, unit in zip(vectors, units, strict=True)]
    return [unit[..., 0] for unit in units], _inner_products(scaled)


def _inner_products(vectors: list[Array]) -> list[Array]:
    pairs = [(x, x) for x in vectors] + ([(vectors[0], vectors[1])] if len(vectors) > 1 else [])
    return [computed_once(backend_of(a).vecdot(a, b)) for a, b in pairs]
