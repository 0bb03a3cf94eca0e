"""Losses that compare like-shaped arrays entry by entry."""

import math
from typing import ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec import (
    NON_NEGATIVE,
    PROBABILITY,
    SIGN,
    Domain,
    Fraction,
    NonNegative,
    Pointwise,
    Positive,
    register_loss,
)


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

    domains: ClassVar[dict[str, Domain]] = {"target": PROBABILITY}

    def formula(self, logits: Array, target: Array) -> Array:
        if not ops.is_zero(self.label_smoothing):
            target = target + self.label_smoothing * (0.5 - target)
        positive = target
        if self.pos_weight is not None:
            positive = self.per_class("pos_weight", logits, self.class_axis) * target
        return ops.binary_cross_entropy(logits, positive, 1 - target)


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

    domains: ClassVar[dict[str, Domain]] = {"target": PROBABILITY}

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


@register_loss("SmoothL1")
class SmoothL1(Pointwise):
    """Huber's loss with slope 1 far from the target.

        loss = e² / (2·beta) where |e| < beta, else |e| − beta/2,   e = prediction − target

    Shapes: prediction and target alike. `beta=0` gives `MAE`.

    Paper: Girshick, Fast R-CNN, 2015.

    >>> print(SmoothL1(beta=2)([1.0, 5.0], [2.0, 2.0]))
    1.125
    """

    beta: NonNegative = 1.0

    def formula(self, prediction: Array, target: Array) -> Array:
        size = ops.abs(prediction - target)
        near = size < self.beta
        small = ops.where(near, prediction - target, 0.0)
        return ops.where(near, ops.divide_or_zero(small**2, 2 * self.beta), size - self.beta / 2)


@register_loss("LogCosh")
class LogCosh(Pointwise):
    """Squared error near the target and absolute error far from it, with no kink.

        loss = log cosh(prediction − target)

    Shapes: prediction and target alike.

    >>> print(f"{LogCosh()([1.0], [0.0]):.4f}")
    0.4338
    """

    def formula(self, prediction: Array, target: Array) -> Array:
        return ops.log_cosh(prediction - target)


@register_loss("Charbonnier")
class Charbonnier(Pointwise):
    """A smooth absolute error, as used in image restoration.

        loss = √((prediction − target)² + eps²)

    Shapes: prediction and target alike.

    Paper: Charbonnier et al., Two Deterministic Half-Quadratic Regularization Algorithms for
    Computed Imaging, 1994.

    >>> print(Charbonnier(eps=3)([4.0], [0.0]))
    5.0
    """

    eps: Positive = 1e-3

    def formula(self, prediction: Array, target: Array) -> Array:
        error = prediction - target
        huge = ops.abs(error) > 1e18  # its square would overflow
        return ops.where(
            huge, ops.abs(error), ops.sqrt(ops.where(huge, 0.0, error) ** 2 + self.eps**2)
        )


@register_loss("Quantile")
class Quantile(Pointwise):
    """The pinball loss, which is least when the prediction is the target's `quantile`.

        loss = max(quantile · e, (quantile − 1) · e),   e = target − prediction

    Shapes: prediction and target alike. A list of quantiles lies along `class_axis`.

    Paper: Koenker and Bassett, Regression Quantiles, 1978.

    >>> print(f"{Quantile(quantile=0.9)([0.0, 3.0], [2.0, 2.0]):.2f}")
    0.95
    """

    quantile: Fraction | tuple[Fraction, ...] = 0.5
    class_axis: int | None = None

    def formula(self, prediction: Array, target: Array) -> Array:
        quantile, error = self.per_class("quantile", target, self.class_axis), target - prediction
        return ops.maximum(quantile * error, (quantile - 1) * error)


@register_loss("PoissonNLL")
class PoissonNLL(Pointwise):
    """The negative log-likelihood of counts under a Poisson rate.

        loss = exp(x) − t·x,   or x − t·log(x + eps) without log_input

    Shapes: prediction and counts alike. `full` adds Stirling's approximation of log t! for t > 1.

    >>> print(f"{PoissonNLL()([1.0], [2.0]):.4f}")
    0.7183
    """

    log_input: bool = True
    full: bool = False
    eps: NonNegative = 1e-8

    def domain_of(self, name: str) -> Domain | None:
        return NON_NEGATIVE if name == "target" or not self.log_input else None

    def formula(self, prediction: Array, target: Array) -> Array:
        if self.log_input:
            loss = ops.exp(prediction) - ops.weigh(target, prediction)
        else:
            rate = prediction + self.eps
            loss = prediction - target * ops.log(ops.where((target == 0) & (rate == 0), 1.0, rate))
        if not self.full:
            return loss
        count = ops.where(target > 1, target, 1.0)
        stirling = count * ops.log(count) - count + ops.log(2 * math.pi * count) / 2
        return loss + ops.where(ops.stop_gradient(target) > 1, stirling, 0.0)


@register_loss("GaussianNLL")
class GaussianNLL(Pointwise):
    """The negative log-likelihood of a target under a predicted mean and variance.

        loss = (log v + (prediction − target)² / v) / 2,   v = max(variance, eps)

    Shapes: all three alike; the variance may be one number, or have size 1 along any axis. As in
    torch, the gradient passes through the max. `full` adds log(2π) / 2.

    Paper: Nix and Weigend, Estimating the Mean and Variance of the Target Probability
    Distribution, 1994.

    >>> print(GaussianNLL()([3.0], [1.0], [1.0]))
    2.0
    """

    full: bool = False
    eps: Positive = 1e-6

    domains: ClassVar[dict[str, Domain]] = {"variance": NON_NEGATIVE}
    shared_inputs: ClassVar[tuple[str, ...]] = ("variance",)
    target_index: ClassVar[int] = 1

    def formula(self, prediction: Array, target: Array, variance: Array) -> Array:
        variance = variance + ops.stop_gradient(ops.relu(self.eps - variance))
        loss = (ops.log(variance) + (prediction - target) ** 2 / variance) / 2
        return loss + math.log(2 * math.pi) / 2 if self.full else loss


@register_loss("Hinge")
class Hinge(Pointwise):
    """The loss of a support vector machine.

        loss = max(0, margin − t·x), squared if `squared`

    Shapes: scores and targets alike, with targets 1 or −1.

    Paper: Cortes and Vapnik, Support-Vector Networks, 1995.

    >>> print(Hinge()([0.5, 2.0], [1, -1]))
    1.75
    """

    margin: float = 1.0
    squared: bool = False

    domains: ClassVar[dict[str, Domain]] = {"target": SIGN}

    def formula(self, score: Array, target: Array) -> Array:
        loss = ops.relu(self.margin - target * score)
        return loss**2 if self.squared else loss


@register_loss("SoftMargin")
class SoftMargin(Pointwise):
    """The logistic loss.

        loss = log(1 + exp(−t·x))

    Shapes: scores and targets alike, with targets 1 or −1.

    >>> print(f"{SoftMargin()([0.0, 2.0], [1, -1]):.4f}")
    1.4100
    """

    domains: ClassVar[dict[str, Domain]] = {"target": SIGN}

    def formula(self, score: Array, target: Array) -> Array:
        return ops.softplus(-target * score)


@register_loss("MarginRanking")
class MarginRanking(Pointwise):
    """Asks one score to exceed another.

        loss = max(0, margin − t·(first − second))

    Shapes: all three alike. The target is 1 where `first` should lead, else −1.

    >>> print(MarginRanking(margin=1)([1.0], [3.0], [1]))
    3.0
    """

    margin: float = 0.0

    domains: ClassVar[dict[str, Domain]] = {"target": SIGN}

    def formula(self, first: Array, second: Array, target: Array) -> Array:
        return ops.relu(self.margin - target * (first - second))
