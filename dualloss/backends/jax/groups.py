"""A mesh axis, inside `shard_map`."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from dualloss.backends.groups import Group, Rows
from dualloss.frameworks import Array


def may_be_sharded() -> bool:
    """Whether an array may lie on several devices: inside `shard_map` it is one device's own."""
    return jax.device_count() > 1 and not jax.sharding.get_abstract_mesh().manual_axes


def varying_axes(x: Array) -> frozenset[Any]:
    """The mesh axes along which devices may hold different values of `x`."""
    return frozenset(jax.typeof(x).manual_axis_type.varying)


def varying_like(x: Array, others: Sequence[Array]) -> Array:
    """`x`, marked as varying wherever the arrays that it came from do."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return x
    missing = frozenset().union(*map(varying_axes, others)) - varying_axes(x)
    return lax.pcast(x, tuple(sorted(missing)), to="varying") if missing else x


class MeshAxis(Group):
    """One axis, or a tuple of them taken as one."""

    def __init__(self, name: Any) -> None:
        self.name, self.names = name, name if isinstance(name, tuple) else (name,)
        try:
            self.size, self.rank = lax.axis_size(name), lax.axis_index(name)
        except NameError:
            raise ValueError(
                f"{name!r} is no axis of a surrounding shard_map; under plain jit, sharded arrays "
                "need no over="
            ) from None

    def rows_that_differ(self, x: Array, batch: Group) -> Rows | None:
        split = varying_axes(x) | set(batch.names if isinstance(batch, MeshAxis) else ())
        shared = tuple([name for name in self.names if name in split])
        return MeshAxis(shared).rows(x) if shared else None

    def sum(self, x: Array) -> Array:
        return lax.psum(x, self.name)

    sum_of_parts = sum

    def max(self, x: Array) -> Array:
        return lax.pmax(lax.stop_gradient(x), self.name)

    def rows(self, x: Array) -> Rows:
        return _EvenRows(self, len(x))


class _EvenRows(Rows):
    def __init__(self, axis: MeshAxis, length: int) -> None:
        self.name, self.length, self.start = axis.name, length, axis.rank * length

    def gather(self, x: Array) -> Array:
        return lax.all_gather(x, self.name, tiled=True)

    def own(self, x: Array) -> Array:
        return lax.dynamic_slice_in_dim(x, self.start, self.length)
