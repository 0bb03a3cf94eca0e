"""The devices that share a batch or a head, and what they exchange."""

from typing import Any

from dualloss.frameworks import Array


class Rows:
    """Where this device's rows lie among those of all devices."""

    start: Any = 0

    def gather(self, x: Array) -> Array:
        """Every device's rows, in rank order."""
        return x

    def own(self, x: Array) -> Array:
        """This device's rows of an array that has them all."""
        return x


class Group:
    """One device alone. The frameworks' groups override what they exchange."""

    size = 1
    rank: Any = 0

    def sum(self, x: Array) -> Array:
        return x

    def rows_that_differ(self, x: Array, batch: "Group") -> Rows | None:
        """The layout of `x`, unless all these devices hold the same. `batch` splits the batch."""
        return None

    def sum_of_parts(self, x: Array) -> Array:
        """The sum of what each class shard adds to one result."""
        return x

    def shared(self, x: Array) -> Array:
        """`x` as every class shard reads it: its gradient is the sum of theirs."""
        return x

    def for_averaging(self, x: Array) -> Array:
        """`x`, whose true gradient must survive the averaging of data-parallel training."""
        return x

    def max(self, x: Array) -> Array:
        """With no slope."""
        return x

    def rows(self, x: Array) -> Rows:
        """The layout of arrays that are as long as `x` on each device."""
        return Rows()
