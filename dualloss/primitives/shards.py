"""A product whose columns are split over devices. They exchange rows and numbers for each row."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from dualloss.backends.groups import Group, Rows
from dualloss.frameworks import Array, is_number
from dualloss.ops.arrays import arange, broadcast_to, constant, take
from dualloss.ops.elementwise import where
from dualloss.ops.reductions import merge_logsumexp
from dualloss.primitives.product import Picked


class Exchange(NamedTuple):
    """Takes arrays with one entry an example to every shard, and sums the shards' answers."""

    group: Group
    rows: Rows | None
    """Set if each of the devices has a batch of its own."""
    shape: tuple[int, ...]
    """That of this device's examples."""

    def spread(self, x: Array) -> Array:
        flat = x.reshape(math.prod(self.shape), *x.shape[len(self.shape) :])
        if self.rows is None:
            return self.group.shared(flat)
        return self.group.for_averaging(self.rows.gather(flat))

    def own(self, x: Array) -> Array:
        return (x if self.rows is None else self.rows.own(x)).reshape(
            self.shape + tuple(x.shape[1:])
        )

    def collect(self, x: Array) -> Array:
        return self.own(self.group.sum_of_parts(x))


class Shards(NamedTuple):
    """Offers what `Product` does, for this device's examples and all the classes."""

    local: Any
    """The product of every device's rows with this device's columns."""
    exchange: Exchange
    start: Any
    n_classes: int

    @staticmethod
    def of(
        project: Callable[[Array], Any],
        embeddings: Array,
        classes: Group,
        batch: Group,
        n_classes: int,
    ) -> "Shards":
        shape = tuple(embeddings.shape[:-1])
        flat = embeddings.reshape(math.prod(shape), embeddings.shape[-1])
        exchange = Exchange(classes, classes.rows_that_differ(flat, batch), shape)
        local = project(exchange.spread(embeddings))
        start = classes.rank * -(-n_classes // classes.size)
        if n_classes % classes.size:
            local = local.switched_off(start + arange(local.n_columns(), flat) >= n_classes)
        return Shards(local, exchange, start, n_classes)

    def n_columns(self) -> int:
        return self.n_classes

    def is_large(self) -> bool:
        return True

    def scaled(self, scale: Array) -> "Shards":
        if not is_number(scale):
            scale = self.exchange.spread(broadcast_to(scale, self.exchange.shape))
        return self._replace(local=self.local.scaled(scale))

    def matrix(self) -> Array:
        """Only this builds and exchanges logits."""
        local = self.local.matrix()
        index, here = self._locate(arange(self.n_classes, local))
        return self.exchange.collect(where(here, take(local.T, index).T, 0.0))

    def column(self, index: int) -> Array:
        label = constant(index, self.local.rows, "int32")
        return self.pick(broadcast_to(label, self.exchange.shape)).logit()

    def weighted_sum(self, coefficients: Array) -> Array:
        columns = self.start + arange(self.local.n_columns(), coefficients)
        real = columns < self.n_classes
        own = where(
            real, take(self.exchange.group.shared(coefficients), where(real, columns, 0)), 0.0
        )
        return self.exchange.collect(self.local.weighted_sum(own))

    def pick(self, labels: Array) -> Picked:
        index, here = self._locate(self.exchange.spread(labels))
        picked = self.local.pick(index)
        return Picked(
            logit=lambda: self.exchange.collect(where(here, picked.logit(), 0.0)),
            sine=lambda: self.exchange.collect(where(here, picked.sine(), 0.0)),
            weight_rows=lambda: self.exchange.collect(
                where(here[:, None], picked.weight_rows(), 0.0)
            ),
            rest=self._replace(local=picked.rest),
        )

    def logsumexp(self, row_ids: Array) -> tuple[Array, Array]:
        shift, rest = self.local.logsumexp(self.exchange.spread(row_ids) - self.start)
        group = self.exchange.group
        shift, rest = merge_logsumexp(shift, rest, largest=group.max, add=group.sum_of_parts)
        return self.exchange.own(shift), self.exchange.own(rest)

    def _locate(self, classes: Array) -> tuple[Array, Array]:
        """Each class's column here, or 0; and whether it is here."""
        index = classes - self.start
        here = (index >= 0) & (index < self.local.n_columns())
        return where(here, index, 0), here
