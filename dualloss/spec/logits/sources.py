"""Where lazy logits get their numbers: a matrix at hand, or a head's product that is not built."""

import math
from typing import Any

from dualloss import ops
from dualloss.ops import Array
from dualloss.primitives.dispatch import primitives_of
from dualloss.primitives.product import Picked
from dualloss.spec.call import keep
from dualloss.spec.logits.targets import in_range


class Source:
    """Logits with one label an example."""

    def __init__(
        self,
        labels: Array | None,
        matrix: Array | None,
        axis: int,
        product: Any = None,
        embeddings: Array | None = None,
        counted: Array | None = None,
        all_count: bool = False,
    ) -> None:
        """Without `matrix`, the logits are `product`'s, and `axis` is the last.

        Where `counted` is False, `matrix` is taken for zeros.
        Unless `all_count`, a label may be −1.
        """
        self.labels = labels if labels is None or all_count else in_range(labels)
        self._left_out = None if labels is None or all_count else labels < 0
        self.axis, self.product, self.embeddings = axis, product, embeddings
        self._unmasked, self._counted = matrix, counted
        self._matrix = None if matrix is None else keep(counted, matrix)
        self._picked: Picked | None = None
        self.weightless: Array | None = None
        """Where the loss is multiplied by 0, and so must be finite."""
        self._target: Array | None = None
        self.is_lazy = matrix is None and product is not None and product.is_large()

    def matrix(self) -> Array:
        """Classes on `self.axis`."""
        if self._matrix is None:
            self._matrix, self.is_lazy = self.product.matrix(), False
        return self._matrix

    def n_columns(self) -> int:
        if self._matrix is None and self.product is not None:
            return self.product.n_columns()  # type: ignore[no-any-return]
        return self.matrix().shape[self.axis]  # type: ignore[no-any-return]

    def column(self, index: int) -> Array:
        if self.is_lazy or (self._matrix is None and self.n_columns() > 2):
            return self.product.column(index)
        return ops.moveaxis(self.matrix(), self.axis, 0)[index]

    def is_target(self) -> Array:
        return ops.one_hot(self.labels, self.n_columns(), self.axis)

    def picked(self) -> Picked:
        """The head at each example's label."""
        if self._picked is None:
            self._picked = self.product.pick(self.labels)
            self.product = self._picked.rest
        return self._picked

    def target_weight(self) -> Array:
        return self.picked().weight_rows()

    def target(self) -> Array:
        if self._target is None:
            if self.is_lazy:
                target = self.picked().logit()
            else:
                target = ops.at_labels(self.matrix(), self.labels, self.axis)
            target = target if self._left_out is None else ops.where(self._left_out, 0.0, target)
            self._target = self._finite_if_weightless(ops.computed_once(target))
        return self._target

    def _finite_if_weightless(self, target: Array) -> Array:
        if self.weightless is None:
            return target
        return ops.where(self.weightless & (target == -math.inf), 0.0, target)

    def scaled_matrix(self, scale: Array) -> Array:
        matrix = self.matrix()
        if ops.is_number(scale):
            return matrix if scale == 1 else matrix * scale
        scale = scale if scale.ndim == 0 else ops.expand_dims(scale, self.axis)
        return ops.scale_logits(matrix, scale)

    def shifted(self, scale: Array) -> tuple[Array, Array]:
        """`ops.shifted` of the scaled logits."""
        if self._unmasked is not None and ops.is_number(scale) and scale == 1:
            return ops.shifted(self._unmasked, self.axis, self._counted)
        return ops.shifted(self.scaled_matrix(scale), self.axis)

    def quick_surprise(self, scale: Array, target: Array | None) -> Array | None:
        """−log p of the scaled logits, with any new `target`, if the framework has a quick way."""
        is_plain = type(self) is Source and not self.is_lazy and self.weightless is None
        if not is_plain or ops.is_number(target):
            return None
        if target is None and self._left_out is not None and self._counted is None:
            target = self.target() * scale  # class 0, which such rows read, may be switched off
        quick = primitives_of(self.labels).quick_surprise
        return quick(lambda: self.scaled_matrix(scale), self.labels, self.axis, target)

    def others(self, scale: Array) -> tuple[Array, Array]:
        """The split log-sum-exp of `scale` times every logit but the target."""
        if self.is_lazy:
            self.picked()  # first, for the product that it leaves
            return self.product.scaled(scale).logsumexp(self.labels)  # type: ignore[no-any-return]
        rest = ops.where(self.is_target(), -math.inf, self.scaled_matrix(scale))
        return ops.split_logsumexp(rest, self.axis)

    def others_beside_target(self, scale: Array) -> tuple[Array, Array]:
        """As `others`, for a target that keeps its logit: what underflows beside it adds nothing.

        These exponentials are a softmax's, so a compiler shares them with a term that takes one.
        """
        if self.is_lazy:
            return self.others(scale)
        shift, gaps = self.shifted(scale)
        total = ops.exp_sum(gaps, self.axis, self.is_target())
        vanished = total < ops.limits(total).tiny
        shift = ops.where(vanished, -ops.limits(total).largest, ops.sum(shift, self.axis))
        return shift, ops.log(ops.where(vanished, 1.0, total))

    def lead(self, coefficients: Array) -> Array:
        """Σ coefficient × (target − logit), with one coefficient a class or one a logit."""
        if self.is_lazy:
            total = self.target() * ops.sum(coefficients)
            return total - self.product.weighted_sum(coefficients)
        gaps = ops.expand_dims(self.target(), self.axis) - self.matrix()
        if coefficients.ndim < gaps.ndim:
            coefficients = ops.along(coefficients, self.axis, gaps.ndim)
        return ops.sum(ops.weigh(coefficients, gaps), self.axis)

    def target_sine(self) -> Array:
        return self._sine(self.target(), True)

    def _sine(self, cosine: Array, has_weight_row: Array) -> Array:
        if ops.is_known_within(cosine, -0.99, 0.99):
            return ((1 - cosine) * (1 + cosine)) ** 0.5
        sine = ops.sqrt(ops.relu((1 - cosine) * (1 + cosine)))
        if self.product is None:
            return sine
        # Near ±1 a cosine has lost the angle to rounding; the two unit vectors still hold it.
        return ops.where((ops.abs(cosine) > 0.99) & has_weight_row, self.picked().sine(), sine)


class Cosines(Source):
    """A cosine head's output as users get it: within [−1, 1], whatever rounding did."""

    def matrix(self) -> Array:
        return ops.clip_value(super().matrix(), -1.0, 1.0)

    def column(self, index: int) -> Array:
        return ops.clip_value(super().column(index), -1.0, 1.0)


class Blend(Source):
    """Logits whose target is a distribution, for a formula that is affine in the cross-entropy.

    The largest logit stands in for the target, and `surplus` takes its cross-entropy to the
    expected one.
    """

    def __init__(self, source: Source, shares: Array, total: Array) -> None:
        """`shares` has its classes where the logits have theirs, and sums to `total`."""
        super().__init__(None, source.matrix(), source.axis, None, source.embeddings)
        self._shifted = source.shifted(1)
        self.surplus = ops.divide_or_zero(self.lead(shares), total)

    def target(self) -> Array:
        return ops.sum(self._shifted[0], self.axis)

    def above_target(self, scale: Array) -> Array:
        """The log-sum-exp of `scale` times the logits, less as much of the target."""
        shift, gaps = self._shifted if ops.is_number(scale) and scale == 1 else self.shifted(scale)
        odds, is_top = ops.exp(gaps), ops.stop_gradient(gaps) == 0
        # Summed apart: beside the top's 1, small odds would round away.
        tops, rest = [
            ops.computed_once(ops.sum(keep(part, odds), self.axis)) for part in (is_top, ~is_top)
        ]
        ties = ops.where(tops == 0, 0.0, tops - 1)  # nothing but −∞ has no top
        return (ops.sum(shift, self.axis) - self.target() * scale) + ops.log1p(rest + ties)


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

    def picked(self) -> Picked:
        return self.product.pick(ops.argmax(self.shares, 0))  # type: ignore[no-any-return]

    def target_weight(self) -> Array:
        return ops.cast_like(ops.take(self.product.weight, self.labels), self.shares)

    def target(self) -> Array:
        return self._finite_if_weightless(ops.moveaxis(self.matrix(), self.axis, 0))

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
