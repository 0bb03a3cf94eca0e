"""Where lazy logits get their numbers: a matrix at hand, or a head's product that is not built."""

import math

from dualloss import ops
from dualloss.ops import Array, Product
from dualloss.spec.targets import in_range


class Source:
    """Logits with one label an example."""

    def __init__(
        self,
        labels: Array | None,
        matrix: Array | None,
        axis: int,
        product: Product | None = None,
        embeddings: Array | None = None,
    ) -> None:
        """Without `matrix`, the logits are `product`'s, and `axis` is the last."""
        self.labels = None if labels is None else in_range(labels)
        self._given_labels = labels
        self.axis, self.product, self.embeddings = axis, product, embeddings
        self._matrix = matrix
        self._weight_rows: Array | None = None
        self._target: Array | None = None
        self.is_lazy = matrix is None and product is not None and product.is_large()

    def matrix(self) -> Array:
        """Classes on `self.axis`."""
        if self._matrix is None:
            assert self.product is not None
            self._matrix = self.product.matrix()
        return self._matrix

    def n_columns(self) -> int:
        if self._matrix is None and self.product is not None:
            return self.product.weight.shape[0]  # type: ignore[no-any-return]
        return self.matrix().shape[self.axis]  # type: ignore[no-any-return]

    def column(self, index: int) -> Array:
        if self.is_lazy and self.product is not None:
            bias = None if self.product.bias is None else self.product.bias[index : index + 1]
            single = self.product._replace(weight=self.product.weight[index : index + 1], bias=bias)
            return single.matrix()[..., 0]
        return ops.moveaxis(self.matrix(), self.axis, 0)[index]

    def is_target(self) -> Array:
        return ops.one_hot(self._given_labels, self.n_columns(), self.axis)

    def weight_rows(self) -> Array:
        """The head's weight at each example's label."""
        assert self.product is not None
        if self._weight_rows is None and self.is_lazy:
            self._weight_rows, self.product = self.product.gather(self.labels)
        elif self._weight_rows is None:
            self._weight_rows = ops.take(self.product.weight, self.labels)
        return self._weight_rows

    def target(self) -> Array:
        if self._target is None and self.is_lazy and self.product is not None:
            self._target = self.product.entries(self.weight_rows(), self.labels)
        elif self._target is None:
            picked = ops.where(self.is_target(), self.matrix(), 0.0)
            self._target = ops.computed_once(ops.sum(picked, self.axis))
        return self._target

    def scaled_matrix(self, scale: Array) -> Array:
        if ops.is_number(scale) or scale.ndim == 0:
            return self.matrix() if ops.is_number(scale) and scale == 1 else self.matrix() * scale
        return self.matrix() * ops.expand_dims(scale, self.axis)

    def others(self, scale: Array) -> tuple[Array, Array]:
        """The split log-sum-exp of `scale` times every logit but the target."""
        if self.is_lazy:
            self.weight_rows()  # first, so that the product below is the one that `gather` returned
            assert self.product is not None
            return self.product.scaled(scale).logsumexp(self.labels)
        rest = ops.where(self.is_target(), -math.inf, self.scaled_matrix(scale))
        return ops.split_logsumexp(rest, self.axis)

    def others_beside_target(self, scale: Array) -> tuple[Array, Array]:
        """As `others`, for a target that keeps its logit: what underflows beside it adds nothing.

        These exponentials are a softmax's, so a compiler shares them with a term that takes one.
        """
        if self.is_lazy:
            return self.others(scale)
        shift, odds = ops.shifted_exp(self.scaled_matrix(scale), self.axis)
        total = ops.computed_once(ops.sum(ops.where(self.is_target(), 0.0, odds), self.axis))
        vanished = total < ops.limits(total).tiny
        shift = ops.where(vanished, -ops.limits(total).largest, ops.sum(shift, self.axis))
        return shift, ops.log(ops.where(vanished, 1.0, total))

    def lead(self, coefficients: Array) -> Array:
        """Σ coefficient × (target − logit) over the classes."""
        if self.is_lazy:
            total = self.target() * ops.sum(coefficients)
            assert self.product is not None
            return total - self.product.weighted_sum(coefficients)
        gaps = ops.expand_dims(self.target(), self.axis) - self.matrix()
        return ops.sum(ops.weigh(ops.along(coefficients, self.axis, gaps.ndim), gaps), self.axis)

    def target_sine(self) -> Array:
        return self._sine(self.target(), True)

    def _sine(self, cosine: Array, has_weight_row: Array) -> Array:
        sine = ops.sqrt(ops.relu((1 - cosine) * (1 + cosine)))
        if self.product is None:
            return sine
        # Near ±1 a cosine has lost the angle to rounding; the two unit vectors still hold it.
        x = self.product.rows * ops.expand_dims(self.product.row_scale, -1)
        w = self.product.operand(self.weight_rows())
        w = w * ops.inverse_norm(w, keepdims=True)
        exact = ops.sqrt(ops.sum((x - w) ** 2, -1) * ops.sum((x + w) ** 2, -1)) / 2
        return ops.where((ops.abs(cosine) > 0.99) & has_weight_row, exact, sine)


class EveryClass(Source):
    """Logits whose target is a distribution: each class is the target in turn, on a new axis 0."""

    def __init__(self, source: Source, shares: Array) -> None:
        """`shares` has the classes first."""
        super().__init__(None, source.matrix(), source.axis, source.product, source.embeddings)
        self.shares = shares
        self.labels = ops.along(ops.arange(shares.shape[0], shares), 0, shares.ndim)

    def at_top(self, scale: Array) -> Source:
        """The same logits, with the largest of each example as its target."""
        return Source(ops.argmax(self.scaled_matrix(scale), self.axis), self.matrix(), self.axis)

    def weight_rows(self) -> Array:
        assert self.product is not None
        return ops.take(self.product.weight, ops.argmax(self.shares, 0))

    def target(self) -> Array:
        logits = ops.moveaxis(self.matrix(), self.axis, 0)
        # A class that is both impossible and unwanted adds nothing, and must not add 0 × ∞.
        return ops.where((self.shares == 0) & (logits == -math.inf), 0.0, logits)

    def others(self, scale: Array) -> tuple[Array, Array]:
        top = self.at_top(scale)
        top_shift, top_rest = top.others(scale)
        logits = ops.moveaxis(self.scaled_matrix(scale), self.axis, 0)
        shift = ops.stop_gradient(top.target() * scale)
        odds = ops.exp(logits - shift)
        is_top = self.labels == top.labels
        # For any other class the top one stays in the sum, so this difference cannot cancel.
        rest = ops.log(ops.where(is_top, 1.0, ops.sum(odds, 0) - odds))
        return ops.where(is_top, top_shift, shift), ops.where(is_top, top_rest, rest)

    others_beside_target = others

    def target_sine(self) -> Array:
        return self._sine(self.target(), self.labels == ops.argmax(self.shares, 0))
