"""Making, casting and rearranging arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dualloss.backends.dispatch import backend_of
from dualloss.backends.shared import slice_axis as slice_axis
from dualloss.frameworks import Array, Shape


class Limits(NamedTuple):
    tiny: float
    """The smallest normal number."""
    largest: float


def limits(x: Array) -> Limits:
    """The range of the dtype that `x` is computed in."""
    if dtype_name(x) == "float64":
        return Limits(2.0**-1022, (2 - 2.0**-52) * 2.0**1023)
    return Limits(2.0**-126, (2 - 2.0**-23) * 2.0**127)


def dtype_name(x: Array) -> str:
    """Such as "float32", in every framework."""
    return backend_of(x).dtype_name(x)


def is_floating(x: Array) -> bool:
    """Whether `x` has a floating dtype, half precision included."""
    return "float" in dtype_name(x)


def cast(x: Array, dtype: str) -> Array:
    """`x` in the dtype of that name."""
    return backend_of(x).cast(x, dtype)


def cast_like(x: Array, like: Array) -> Array:
    """`x` in the dtype of `like`."""
    return cast(x, dtype_name(like))


def to_index(x: Array) -> Array:
    """`x` in the framework's integer type for indices."""
    return backend_of(x).to_index(x)


def constant(values: Any, like: Array, dtype: str | None = None) -> Array:
    """A number, or a tuple of them, as an array on `like`'s device and by default of its dtype."""
    dtype = dtype or dtype_name(like)
    if hasattr(values, "shape") and backend_of(values) is backend_of(
        like
    ):  # a field that the call set
        return cast(values, dtype)
    return backend_of(like).constant(values, like, dtype)


def arange(n: int, like: Array) -> Array:
    """The integers from 0 to `n` − 1, on `like`'s device."""
    return backend_of(like).arange(n, like)


def expand_dims(x: Array, axis: int) -> Array:
    """`x` with a new axis of size 1."""
    return backend_of(x).expand_dims(x, axis)


def moveaxis(x: Array, source: int, destination: int) -> Array:
    """`x` with one axis moved, and the others in their order."""
    return backend_of(x).moveaxis(x, source, destination)


def broadcast_to(x: Array, shape: Shape) -> Array:
    """`x` repeated to fill `shape`."""
    return backend_of(x).broadcast_to(x, shape)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Like-shaped arrays along a new axis."""
    return backend_of(arrays[0]).stack(list(arrays), axis)


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Arrays joined along an axis that they have."""
    return backend_of(arrays[0]).concatenate(list(arrays), axis)


def along(vector: Array, axis: int, ndim: int) -> Array:
    """`vector` shaped to broadcast along `axis` of an array with `ndim` axes."""
    return vector.reshape((vector.shape[0],) + (1,) * (ndim - 1 - axis % ndim))


def take(table: Array, indices: Array) -> Array:
    """The rows of `table` at `indices`, which must be in range."""
    # A 0-d torch index would be read on the host.
    return table[indices.reshape(-1)].reshape(tuple(indices.shape) + tuple(table.shape[1:]))


def one_hot(labels: Array, n_classes: int, axis: int = -1) -> Array:
    """True at each label along a new `axis`. A compiler never builds it."""
    classes = along(cast(arange(n_classes, labels), "int32"), axis, labels.ndim + 1)
    return expand_dims(cast(labels, "int32"), axis) == classes


def computed_once(x: Array) -> Array:
    """`x` itself, with a hint that a compiler should store it and not recompute it at each use."""
    return backend_of(x).computed_once(x)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at the full precision of their dtype, which JAX's `@` is not on a GPU."""
    return backend_of(a).matmul(a, b, None)


def take_along(x: Array, indices: Array) -> Array:
    """Entries along the last axis, at `indices` that are in range and have `x`'s other axes."""
    return backend_of(x).take_along(x, indices)


def pad(x: Array, axis: int, before: int, after: int, value: float = 0) -> Array:
    """`x` with so many entries of `value` before and after it along `axis`."""

    def filler(size: int) -> Array:
        shape = tuple([size if each == axis % x.ndim else n for each, n in enumerate(x.shape)])
        return broadcast_to(constant(value, x), shape)

    return concatenate([filler(before), x, filler(after)], axis)
