"""A product in which each class has several rows of the weight, and its logit is their largest."""

import math
from typing import Any

from dualloss.frameworks import Array
from dualloss.ops.arrays import arange, moveaxis, stack, take
from dualloss.ops.elementwise import stop_gradient, where
from dualloss.ops.loops import map_blocks
from dualloss.ops.reductions import argmax, max, merge_logsumexp, split_logsumexp, sum
from dualloss.primitives.product import Picked, Product


class SubCentres:
    """Offers what `Product` does, with a column for each class."""

    def __init__(self, inner: Product, centres: int, scale: Array = 1.0) -> None:
        self.inner, self.centres, self.scale = inner.widened(), centres, scale

    def n_columns(self) -> int:
        return self.inner.n_columns() // self.centres

    def is_large(self) -> bool:
        return self.inner.is_large()

    def scaled(self, scale: Array) -> "SubCentres":
        return SubCentres(self.inner, self.centres, self.scale * scale)

    def matrix(self) -> Array:
        return _largest(self.inner._replace(weight=self._by_class()))

    def _by_class(self) -> Array:
        return self.inner.weight.reshape(self.n_columns(), self.centres, -1)

    def column(self, index: int) -> Array:
        return max(self.inner.columns(index * self.centres, (index + 1) * self.centres), -1)

    def weighted_sum(self, coefficients: Array) -> Array:
        return sum(self.matrix() * coefficients, -1)

    def pick(self, labels: Array) -> Picked:
        """Each example's nearest centre of its own class."""
        own = labels[..., None] * self.centres + arange(self.centres, labels)
        inner = self.inner._replace(
            rows=stop_gradient(self.inner.rows)[..., None, :], row_scale=None
        )
        nearest = argmax(inner.entries(take(stop_gradient(inner.weight), own), own))
        picked = self.inner.pick(labels * self.centres + nearest)
        return picked._replace(rest=SubCentres(picked.rest, self.centres))

    def logsumexp(self, row_ids: Array) -> tuple[Array, Array]:
        inner, n_classes = self.inner, self.n_columns()
        unit_weight, operand_dtype = inner.unit_weight, inner.operand_dtype
        zeros = 0 * stop_gradient(inner.row_scale)

        def in_block(weight: Array, ids: Array, *shared: Any) -> Array:
            rows, row_scale, scale, row_ids = shared
            product = Product(rows, weight, None, row_scale, unit_weight, operand_dtype)
            logits = _largest(product) * scale[..., None]
            logits = where(row_ids[..., None] == ids, -math.inf, logits)
            return stack(split_logsumexp(logits))[None]

        by_class = [self._by_class(), arange(n_classes, row_ids)]
        shared = [inner.rows, inner.row_scale, zeros + self.scale, row_ids]
        cost = math.prod(row_ids.shape) * self.centres // 2
        blocks = map_blocks(in_block, by_class, shared, cost)
        return merge_logsumexp(stop_gradient(blocks[:, 0]), blocks[:, 1])


def _largest(product: Product) -> Array:
    """Each class's logit, given a weight of shape [classes, centres, dim]."""
    classes, centres, dim = product.weight.shape
    # Centres first: a maximum over a short last axis is not vectorised.
    matrix = product._replace(weight=moveaxis(product.weight, 1, 0).reshape(-1, dim)).matrix()
    return max(matrix.reshape(*matrix.shape[:-1], centres, classes), -2)
