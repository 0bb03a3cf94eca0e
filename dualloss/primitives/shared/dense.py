"""A matrix product that is described and not built, with all that needs no fast path."""

import math
from typing import NamedTuple, Self

from dualloss.backends.dispatch import backend_of
from dualloss.frameworks import Array
from dualloss.ops.arrays import arange, cast_like, constant, dtype_name, matmul, take
from dualloss.ops.elementwise import scale_logits, stop_gradient, weigh, where
from dualloss.ops.reductions import split_logsumexp, sum
from dualloss.ops.vectors import inverse_norm


def as_operand(x: Array, like: Array, operand_dtype: str | None) -> Array:
    """`x` in `like`'s dtype, rounded as a product's operand is. The gradient is not rounded."""
    exact, x = dtype_name(x) == operand_dtype, cast_like(x, like)
    if exact or operand_dtype is None:
        return x
    fixed = stop_gradient(x)
    return x + (backend_of(x).round_to(fixed, operand_dtype) - fixed)


def with_picked(weight: Array, picked: Array | None, slots: Array) -> Array:
    """`weight`, with the rows that were picked read from there. See `Dense`."""
    if picked is None:
        return weight
    absent = slots < 0
    return where(absent[:, None], cast_like(weight, picked), take(picked, where(absent, 0, slots)))


class Dense(NamedTuple):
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

    def widened(self) -> Self:
        """This product with its weight cast once, so that all uses sum its gradient unrounded."""
        return self._replace(weight=cast_like(self.weight, self.rows))

    def scaled(self, scale: Array) -> Self:
        """This product times a number, or times one number a row."""
        current = constant(1.0, self.rows) if self.row_scale is None else self.row_scale
        return self._replace(row_scale=current * scale)

    def n_columns(self) -> int:
        return self.weight.shape[0]  # type: ignore[no-any-return]

    def switched_off(self, off: Array) -> Self:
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

    def dense_logsumexp(
        self, row_ids: Array, column_ids: Array | None = None
    ) -> tuple[Array, Array]:
        """The definition of `Product.logsumexp`, on the whole matrix or a block of its columns."""
        if column_ids is None:
            column_ids = arange(self.weight.shape[0], self.rows)
        return split_logsumexp(where(row_ids[..., None] == column_ids, -math.inf, self.matrix()))
