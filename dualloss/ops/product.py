"""A matrix product that is described and not built, and the log-sum-exp primitive over it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from dualloss import tuning
from dualloss.ops.arrays import arange, cast_like, constant, dtype_name, matmul, take
from dualloss.ops.dispatch import HALF_DTYPES, Array, backend_of, framework_of
from dualloss.ops.elementwise import scale_logits, sqrt, stop_gradient, weigh, where
from dualloss.ops.reductions import argsort, split_logsumexp, sum
from dualloss.ops.vectors import inverse_norm


def as_operand(x: Array, like: Array, operand_dtype: str | None) -> Array:
    """`x` in `like`'s dtype, rounded as a product's operand is. The gradient is not rounded."""
    exact = operand_dtype is None or dtype_name(x) == operand_dtype
    x = cast_like(x, like)
    if exact:
        return x
    fixed = stop_gradient(x)
    return x + (backend_of(x).round_to(fixed, operand_dtype) - fixed)


def with_picked(weight: Array, picked: Array | None, slots: Array) -> Array:
    """`weight`, with the rows that were picked read from there. See `Product`."""
    if picked is None:
        return weight
    absent = slots < 0
    return where(absent[:, None], cast_like(weight, picked), take(picked, where(absent, 0, slots)))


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


class Product(NamedTuple):
    """The matrix `row_scale × (rows · weightᵀ + bias)`, of shape [..., columns].

    The scales stand apart from the operands, so that half-precision operands stay exact.
    """

    rows: Array
    """[..., dim], in the dtype of the result, already rounded to `operand_dtype`."""
    weight: Array
    """[columns, dim], in any floating dtype."""
    bias: Array | None = None
    """With `unit_weight` it only switches columns off: it is 0 or −∞, and has no slope."""
    row_scale: Array | None = None
    unit_weight: bool = False
    """Whether each row of `weight` is taken at unit length."""
    operand_dtype: str | None = None
    """The half-precision dtype of the operands, if any."""
    picked: Array | None = None
    """Some rows of a half-precision weight, widened. They stand in for those rows, whose gradient
    as a target and as a rival then cancels before it is rounded."""
    slots: Array | None = None
    """For each column, its row in `picked`, or −1."""

    def is_large(self) -> bool:
        """Whether working in blocks beats building the matrix."""
        if not backend_of(self.rows).works_in_blocks(self.rows):
            return False  # asked first: a look at the sizes would fix them in an exported program
        n_rows, n_columns = math.prod(self.rows.shape[:-1]), self.weight.shape[0]
        if tuning.current.block_columns is not None:
            return bool(n_rows > 0 and n_columns > 0)
        most = backend_of(self.rows).most_dense_logits()
        return bool(n_columns >= 32 and n_rows * n_columns > most)

    def widened(self) -> "Product":
        """This product with its weight cast once, so that all uses sum its gradient unrounded."""
        return self._replace(weight=cast_like(self.weight, self.rows))

    def scaled(self, scale: Array) -> "Product":
        """This product times a number, or times one number a row."""
        current = constant(1.0, self.rows) if self.row_scale is None else self.row_scale
        return self._replace(row_scale=current * scale)

    def n_columns(self) -> int:
        return self.weight.shape[0]  # type: ignore[no-any-return]

    def switched_off(self, off: Array) -> "Product":
        """This product with −∞ in the columns that are `off`."""
        bias = constant(0.0, self.rows) if self.bias is None else self.bias
        return self._replace(bias=where(off, -math.inf, bias))

    def columns(self, start: int, stop: int) -> Array:
        bias = None if self.bias is None else self.bias[start:stop]
        return self._replace(weight=self.weight[start:stop], bias=bias, picked=None).matrix()

    def column(self, index: int) -> Array:
        return self.columns(index, index + 1)[..., 0]

    def operand(self, weight: Array) -> Array:
        return as_operand(weight, self.rows, self.operand_dtype)

    def matrix(self) -> Array:
        weight = self.operand(with_picked(self.weight, self.picked, self.slots))
        if self.unit_weight and self.operand_dtype is None:
            # Scaling the operands spares the matrix, and its gradient, two passes each.
            rows = self.rows if self.row_scale is None else self.rows * self.row_scale[..., None]
            dots = matmul(rows, (weight * inverse_norm(weight, keepdims=True)).T)
            return dots if self.bias is None else dots + self.bias
        dots = backend_of(weight).matmul(self.rows, weight.T, self.operand_dtype)
        return self._finish(dots, weight, self.bias, lambda scale: scale[..., None])

    def entries(self, weight_rows: Array, columns: Array) -> Array:
        """One entry a row, at `columns`, given those rows of the weight."""
        weight = self.operand(weight_rows)
        bias = None if self.bias is None else take(self.bias, columns)
        return self._finish(sum(self.rows * weight, -1), weight, bias, lambda scale: scale)

    def _finish(self, dots: Array, weight: Array, bias: Array | None, align: Array) -> Array:
        if self.unit_weight:
            dots = dots * inverse_norm(weight)
        if self.row_scale is None:
            return dots if bias is None else dots + bias
        if bias is None:
            return dots * align(self.row_scale)
        return scale_logits(dots + bias, align(self.row_scale))

    def weighted_sum(self, coefficients: Array) -> Array:
        """`matrix() @ coefficients`. It is linear, so it needs no matrix."""
        weight = self.operand(self.weight)
        factors = coefficients * inverse_norm(weight) if self.unit_weight else coefficients
        total = sum(self.rows * backend_of(weight).matmul(factors, weight, None), -1)
        if self.bias is not None:
            total = total + sum(weigh(coefficients, self.bias))
        return total if self.row_scale is None else total * self.row_scale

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
        if framework_of(table) == "torch" and self.is_large():
            import dualloss.ops.torch_product as torch_product

            return torch_product.gather(table, indices)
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
        if framework_of(self.rows) == "torch":
            import dualloss.ops.torch_product as torch_product

            shift, rest = torch_product.logsumexp(flat, row_ids.reshape(-1))
        else:
            import dualloss.ops.jax_product as jax_product

            shift, rest = jax_product.logsumexp(flat, row_ids.reshape(-1))
        return shift.reshape(shape), rest.reshape(shape)

    def dense_logsumexp(
        self, row_ids: Array, column_ids: Array | None = None
    ) -> tuple[Array, Array]:
        """The definition of `logsumexp`, on the whole matrix or a block of its columns."""
        if column_ids is None:
            column_ids = arange(self.weight.shape[0], self.rows)
        return split_logsumexp(where(row_ids[..., None] == column_ids, -math.inf, self.matrix()))


def merge_logsumexp(shifts: Array, rests: Array) -> tuple[Array, Array]:
    """One `split_logsumexp` from those of several blocks, stacked on axis 0."""
    backend = backend_of(shifts)
    shift = backend.max(shifts, 0, keepdims=False)
    total = sum(backend.exp(shifts - shift + rests), 0)
    return shift, backend.log(where(total == 0, 1.0, total))
