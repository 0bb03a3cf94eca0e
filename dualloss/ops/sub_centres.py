"""A product in which each class has several rows of the weight, and its logit is their largest."""

import math
from typing import Any

from dualloss.ops.arrays import arange, stack, take
from dualloss.ops.dispatch import Array
from dualloss.ops.elementwise import stop_gradient, where
from dualloss.ops.loops import map_blocks
from dualloss.ops.product import Picked, Product, merge_logsumexp
from dualloss.ops.reductions import argmax, max, split_logsumexp, sum


class SubCentres:
    """Offers what `Product` does, with a column for each class."""

    def __init__(self, inner: Product, centres: int, scale: Array = 1.0) -> None:
        self.inner, self.centres, self.scale = inner, centres, scale

    def n_columns(self) -> int:
        return self.inner.n_columns() // self.centres

    def is_large(self) -> bool:
        return self.inner.is_large()

    def scaled(self, scale: Array) -> "SubCentres":
        return SubCentres(self.inner, self.centres, self.scale * scale)

    def matrix(self) -> Array:
        return self._largest(self.inner.matrix())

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
        zeros = 0 * stop_gradient(inner.row_scale)

        def in_block(weight: Array, ids: Array, *shared: Any) -> Array:
            rows, row_scale, scale, row_ids = shared
            flat = weight.reshape(-1, weight.shape[-1])
            cos = Product(
                rows, flat, None, row_scale, inner.unit_weight, inner.operand_dtype
            ).matrix()
            left_out = row_ids[..., None] == ids
            logits = where(left_out, -math.inf, self._largest(cos) * scale[..., None])
            return stack(split_logsumexp(logits))[None]

        by_class = [inner.weight.reshape(n_classes, self.centres, -1), arange(n_classes, row_ids)]
        shared = [inner.rows, inner.row_scale, zeros + self.scale, row_ids]
        cost = math.prod(row_ids.shape) * self.centres // 2
        blocks = map_blocks(in_block, by_class, shared, cost)
        return merge_logsumexp(stop_gradient(blocks[:, 0]), blocks[:, 1])

    def _largest(self, matrix: Array) -> Array:
        classes = matrix.shape[-1] // self.centres
        return max(matrix.reshape(*matrix.shape[:-1], classes, self.centres), -1)
