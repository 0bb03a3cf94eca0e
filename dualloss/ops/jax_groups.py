"""A mesh axis, inside `shard_map`."""

from typing import Any

import jax
from jax import lax

from dualloss.ops.dispatch import Array
from dualloss.ops.groups import Group, Rows


class MeshAxis(Group):
    def __init__(self, name: Any) -> None:
        self.name = name
        try:
            self.size, self.rank = lax.axis_size(name), lax.axis_index(name)
        except NameError:
            raise ValueError(
                f"{name!r} is no axis of a surrounding shard_map; under plain jit, sharded arrays "
                "need no over="
            ) from None

    def may_differ(self, x: Array, batch: Group) -> bool:
        varying = self.name in jax.typeof(x).manual_axis_type.varying
        return varying or (isinstance(batch, MeshAxis) and batch.name == self.name)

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
