"""Losses that compare like-shaped arrays entry by entry."""

from typing import ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.registry import register_loss
from dualloss.spec import PROBABILITY, Fraction, NonNegative, Pointwise, Positive, Range


@register_loss("BCE")
class BCE(Pointwise):
    """Binary cross-entropy on logits.

        loss = −pos_weight · t · log σ(x) − (1 − t) · log σ(−x)

    Shapes: logits and targets alike, with targets in [0, 1]. `label_smoothing` moves each target
    that share of the way to ½. `pos_weight` is a number, or a list along `class_axis`.

    >>> print(f"{BCE()([0.0, 2.0], [1, 0]):.4f}")
    1.4100
    """

    pos_weight: NonNegative | tuple[NonNegative, ...] | None = None
    label_smoothing: Fraction = 0.0
    class_axis: int | None = None

    domains: ClassVar[dict[str, Range]] = {"target": PROBABILITY}

    def formula(self, logits: Array, target: Array) -> Array:
        if not ops.is_zero(self.label_smoothing):
            target = target + self.label_smoothing * (0.5 - target)
        positive = target
        if self.pos_weight is not None:
            positive = self.per_class("pos_weight", logits, self.class_axis) * target
        odds = ops.logistic(logits)
        return -ops.weigh(positive, odds.log_p) - ops.weigh(1 - target, odds.log_q)


@register_loss("SigmoidFocal")
class SigmoidFocal(Pointwise):
    """Binary cross-entropy on logits that discounts what is already classified well.

        loss = αₜ · (1 − pₜ)^gamma · BCE,   pₜ = t·σ(x) + (1 − t)·σ(−x)

    Shapes: logits and targets alike, with targets in [0, 1]. αₜ is `alpha` for positives and
    1 − `alpha` for negatives, or 1 for both with `alpha=None`.

    Paper: Lin et al., Focal Loss for Dense Object Detection, 2017.

    >>> print(f"{SigmoidFocal()([0.0, 2.0], [1, 0]):.4f}")
    0.6404
    """

    alpha: Fraction | None = 0.25
    gamma: NonNegative = 2.0

    domains: ClassVar[dict[str, Range]] = {"target": PROBABILITY}

    def formula(self, logits: Array, target: Array) -> Array:
        odds, negative = ops.logistic(logits), 1 - target
        cross_entropy = -ops.weigh(target, odds.log_p) - ops.weigh(negative, odds.log_q)
        miss = target * odds.q + negative * odds.p
        loss = ops.power(miss, self.gamma) * cross_entropy
        if self.alpha is None:
            return loss
        return (self.alpha * target + (1 - self.alpha) * negative) * loss


@register_loss("MAE")
class MAE(Pointwise):
    """Mean absolute error.

        loss = |prediction − target|

    Shapes: prediction and target alike.

    >>> print(MAE()([1.0, 4.0], [2.0, 2.0]))
    1.5
    """

    def formula(self, prediction: Array, target: Array) -> Array:
        return ops.abs(prediction - target)


@register_loss("MSE")
class MSE(Pointwise):
    """Mean squared error.

        loss = (prediction − target)²

    Shapes: prediction and target alike.

    >>> print(MSE()([1.0, 4.0], [2.0, 2.0]))
    2.5
    """

    def formula(self, prediction: Array, target: Array) -> Array:
        return (prediction - target) ** 2


@register_loss("Huber")
class Huber(Pointwise):
    """Squared error near the target and absolute error far from it.

        loss = e²/2 where |e| ≤ delta, else delta · (|e| − delta/2),   e = prediction − target

    Shapes: prediction and target alike.

    Paper: Huber, Robust Estimation of a Location Parameter, 1964.

    >>> print(Huber()([1.0, 4.0], [2.0, 2.0]))
    1.0
    """

    delta: Positive = 1.0

    def formula(self, prediction: Array, target: Array) -> Array:
        return huber(prediction - target, self.delta)


def huber(error: Array, delta: Array) -> Array:
    # No branch squares a large error, which could overflow.
    near = ops.where(error > delta, delta, ops.where(error < -delta, -delta, error))
    return near * (error - near / 2)
