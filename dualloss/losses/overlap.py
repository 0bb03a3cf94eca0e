"""Losses on the overlap of a prediction and its target.

Each is written as errors over total, which equals one minus the usual ratio, keeps its digits
near a perfect match, and is 0 for a class that is neither present nor predicted.
"""

from dualloss import ops
from dualloss.ops import Array
from dualloss.registry import register_loss
from dualloss.spec import NonNegative, Overlap, PooledClassifier, Positive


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
