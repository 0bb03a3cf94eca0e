"""Losses on the overlap of a prediction and its target.

Each is written as errors over total, which equals one minus the usual ratio, keeps its digits
near a perfect match, and is 0 for a class that is neither present nor predicted.
"""

import math
from typing import ClassVar, Literal

from dualloss import ops
from dualloss.backends.groups import Group
from dualloss.ops import Array
from dualloss.spec import Entries, NonNegative, Overlap, PooledClassifier, Positive, register_loss


@register_loss("Dice")
class Dice(Overlap):
    """One minus the Dice coefficient.

        loss = 1 − (2·Σpt + smooth) / (Σp + Σt + smooth)

    Shapes: probabilities, or logits with `activation`; like-shaped targets or labels.

    Paper: Milletari et al., V-Net, 2016, here without its squares in the denominator.

    >>> print(f"{Dice()([0.8, 0.4], [1, 0]):.4f}")
    0.2727
    """

    smooth: NonNegative = 1e-6

    def formula(self, tp: Array, fp: Array, fn: Array) -> Array:
        return ops.divide_or_zero(fp + fn, 2 * tp + fp + fn + self.smooth)


@register_loss("IoU")
class IoU(Overlap):
    """One minus the intersection over union, or Jaccard index.

        loss = 1 − (tp + smooth) / (tp + fp + fn + smooth)

    Shapes: as `Dice`.

    >>> print(f"{IoU()([0.8, 0.4], [1, 0]):.4f}")
    0.4286
    """

    smooth: NonNegative = 1e-6

    def formula(self, tp: Array, fp: Array, fn: Array) -> Array:
        return ops.divide_or_zero(fp + fn, tp + fp + fn + self.smooth)


@register_loss("SoftF1")
class SoftF1(PooledClassifier):
    """One minus the macro F-beta of a classifier's softmax over the batch.

        loss = 1 − ((1 + beta²)·tp + smooth) / ((1 + beta²)·tp + beta²·fn + fp + smooth)

    Shapes: as `CrossEntropy`. A `beta` above 1 favours recall.

    >>> print(f"{SoftF1()([[2.0, 0.0], [0.0, 2.0]], [0, 1]):.4f}")
    0.1192
    """

    beta: Positive = 1.0
    smooth: NonNegative = 1e-6

    def formula(self, tp: Array, fp: Array, fn: Array) -> Array:
        errors = self.beta**2 * fn + fp
        return ops.divide_or_zero(errors, (1 + self.beta**2) * tp + errors + self.smooth)


@register_loss("Tversky")
class Tversky(Overlap):
    """`Dice` with a weight for each kind of error; with `gamma`, the focal Tversky loss.

        loss = (1 − (tp + smooth) / (tp + alpha·fp + beta·fn + smooth))^gamma

    Shapes: as `Dice`.

    Paper: Salehi, Erdogmus and Gholipour, Tversky Loss Function for Image Segmentation, 2017.

    >>> print(f"{Tversky(alpha=0.3, beta=0.7)([0.8, 0.4], [1, 0]):.4f}")
    0.2453
    """

    alpha: NonNegative = 0.5
    beta: NonNegative = 0.5
    gamma: Positive = 1.0
    smooth: NonNegative = 1e-6

    def formula(self, tp: Array, fp: Array, fn: Array) -> Array:
        errors = self.alpha * fp + self.beta * fn
        return ops.power(ops.divide_or_zero(errors, tp + errors + self.smooth), self.gamma)


@register_loss("GeneralizedDice")
class GeneralizedDice(Overlap):
    """One Dice over all the classes, each weighted by the inverse of its size.

        loss = 1 − (2·Σ w·tp + smooth) / (Σ w·(2·tp + fp + fn) + smooth),   w ∝ 1 / (Σt)²

    Shapes: as `Dice`. The weights average 1 over the target's pixels, so `smooth` counts in pixels.
    `weighting="simple"` takes 1 / Σt. An absent class gets the largest weight of those present.

    Paper: Sudre et al., Generalised Dice Overlap as a Deep Learning Loss Function, 2017.

    >>> print(f"{GeneralizedDice(activation='softmax')([[0.0, 0.0]] * 3, [0, 0, 1]):.4f}")
    0.5556
    """

    weighting: Literal["square", "simple", "uniform"] = "square"
    smooth: NonNegative = 1e-6

    class_weights: ClassVar[None] = None  # type: ignore[misc]

    def formula(self, tp: Array, fp: Array, fn: Array) -> Array:
        size = ops.stop_gradient(tp + fn)
        smallest = ops.min(ops.where(size > 0, size, math.inf), -1, keepdims=True)
        ratio = ops.where(size > 0, smallest / size, 1.0)
        w = ratio ** {"square": 2, "simple": 1, "uniform": 0}[self.weighting]
        volume, weighted = [ops.sum(x, -1, keepdims=True) for x in (size, w * size)]
        w = w * ops.where(volume > 0, ops.divide_or_zero(volume, weighted), 1.0)
        errors, hits = [ops.sum(w * x, -1, keepdims=True) for x in (fp + fn, 2 * tp)]
        return ops.divide_or_zero(errors, hits + errors + self.smooth)


@register_loss("Lovasz")
class Lovasz(Overlap):
    """The Lovász extension of the Jaccard loss: the tightest convex stand-in for 1 − IoU.

        loss = Σ errorₖ · (Jₖ − Jₖ₋₁),   Jₖ the Jaccard loss if the k largest errors are mistakes

    Shapes: as `Dice`. The mean is over the classes that are present. It is over all of them if none
    is, or with `classes="all"`.

    Paper: Berman, Triki and Blaschko, The Lovász-Softmax Loss, 2018.

    >>> print(f"{Lovasz()([0.8, 0.4], [1, 0]):.4f}")
    0.3000
    """

    classes: Literal["present", "all"] = "present"

    def class_losses(self, entries: Entries, group: Group) -> tuple[Array, Array | None]:
        p, positive, negative = entries.listed(group)
        errors = ops.divide_or_zero(positive * (1 - p) + negative * p, positive + negative)
        order = ops.argsort(-errors)
        errors, positive, negative = [
            ops.take_along(x, order) for x in (errors, positive, negative)
        ]
        size = ops.sum(positive, -1, keepdims=True)
        intersection, union = size - ops.cumsum(positive), size + ops.cumsum(negative)
        # Jₖ − Jₖ₋₁ in closed form: over many pixels, the difference itself would be all rounding.
        before = union - negative
        steps = ops.divide_or_zero(positive * union + negative * intersection, before * union)
        first_mistake = (ops.stop_gradient(before) == 0) & (ops.stop_gradient(union) > 0)
        losses = ops.sum(errors * ops.where(first_mistake, 1.0, steps), -1)
        present = ops.cast_like(ops.stop_gradient(size[..., 0]) > 0, p)
        if not entries.per_sample:  # every device has the same values, which JAX must be told
            losses, present = group.sum(losses) / group.size, group.sum(present) / group.size
        if self.classes == "all":
            return losses, None
        return losses, ops.where(ops.sum(present, -1, keepdims=True) > 0, present, 1.0)
