"""The log-sum-exp primitive: a head's softmax in bounded memory."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from dualloss import tuning
from dualloss.backends.dispatch import backend_of
from dualloss.frameworks import HALF_DTYPES, Array
from dualloss.ops.arrays import arange, cast_like, dtype_name, take
from dualloss.ops.elementwise import sqrt, where
from dualloss.ops.reductions import argsort, sum
from dualloss.ops.vectors import inverse_norm
from dualloss.primitives.dispatch import primitives_of
from dualloss.primitives.shared.dense import Dense


def _first_places(labels: Array, n_classes: int) -> Array:
    """Where each class first stands in `labels`, or −1."""
    backend, order = backend_of(labels), argsort(labels)
    classes = cast_like(arange(n_classes, labels), labels)
    places = backend.searchsorted(take(labels, order), classes)
    firsts = take(order, where(places < labels.shape[0], places, 0))
    return where(take(labels, firsts) == classes, firsts, -1)


class Picked(NamedTuple):
    """What a product knows of one column for each row. Each part is computed when it is called."""

    logit: Callable[[], Array]
    sine: Callable[[], Array]
    """Of the angle between the row and the column's weight, from the two unit vectors."""
    weight_rows: Callable[[], Array]
    rest: Any
    """The product to go on with. The picked rows' gradient is then added into the weight's, and no
    second array of that size is built."""


class Product(Dense):
    """A product that may be too large to build, and then takes its framework's fast path."""

    def is_large(self) -> bool:
        """Whether working in blocks beats building the matrix."""
        if not backend_of(self.rows).works_in_blocks(self.rows):
            return False  # asked first: a look at the sizes would fix them in an exported program
        n_rows, n_columns = math.prod(self.rows.shape[:-1]), self.weight.shape[0]
        if tuning.current.block_columns is not None:
            return bool(n_rows > 0 and n_columns > 0)
        most = primitives_of(self.rows).most_dense_logits()
        return bool(n_columns >= 32 and n_rows * n_columns > most)

    def pick(self, columns: Array) -> Picked:
        weight_rows, weight = self._gather(self.weight, columns)
        rest = self._replace(weight=weight)
        if dtype_name(weight) in HALF_DTYPES and math.prod(columns.shape) > 0:
            # One example of each class reads the weight, and the others read its widened row.
            slots = _first_places(columns.reshape(-1), self.n_columns())
            wide = cast_like(weight_rows, self.rows).reshape(-1, weight.shape[1])
            weight_rows, picked = self._gather(wide, take(slots, columns))
            rest = rest._replace(picked=picked, slots=slots)

        def sine() -> Array:
            x, w = self.rows * self.row_scale[..., None], self.operand(weight_rows)  # type: ignore[index]
            w = w * inverse_norm(w, keepdims=True)
            return sqrt(sum((x - w) ** 2, -1) * sum((x + w) ** 2, -1)) / 2

        return Picked(
            logit=lambda: self.entries(weight_rows, columns),
            sine=sine,
            weight_rows=lambda: cast_like(weight_rows, self.rows),
            rest=rest,
        )

    def _gather(self, table: Array, indices: Array) -> tuple[Array, Array]:
        if self.is_large():
            return primitives_of(table).gather(table, indices)
        return take(table, indices), table

    def logsumexp(self, row_ids: Array) -> tuple[Array, Array]:
        """Each row's `split_logsumexp` over all columns but its id's, in bounded memory."""
        if not self.is_large():
            return self.dense_logsumexp(row_ids)
        shape = tuple(self.rows.shape[:-1])
        row_scale = backend_of(self.rows).broadcast_to(self.scaled(1.0).row_scale, shape)
        flat = self._replace(
            rows=self.rows.reshape(-1, self.rows.shape[-1]), row_scale=row_scale.reshape(-1)
        )
        shift, rest = primitives_of(self.rows).logsumexp(flat, row_ids.reshape(-1))
        return shift.reshape(shape), rest.reshape(shape)
