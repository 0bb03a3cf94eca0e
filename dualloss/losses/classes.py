"""Losses on class logits. Each gets a linear head when `embedding_dim` is set."""

from typing import ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.registry import register_loss
from dualloss.spec import Classifier, Fraction, Logits, NonNegative


@register_loss("CrossEntropy")
class CrossEntropy(Classifier):
    """Softmax cross-entropy.

        loss = −Σ w·t·log softmax(z) + z_loss · logsumexp(z)²

    Shapes: logits [..., classes] or embeddings; labels [...] or distributions [..., classes].
    `label_smoothing` moves that share of each target to the uniform distribution, as torch does.

    >>> print(f"{CrossEntropy()([[0.0, 1.0, 2.0]], [2]):.4f}")
    0.4076
    """

    label_smoothing: Fraction = 0.0
    z_loss: NonNegative = 0.0

    def formula(self, logits: Logits) -> Array:
        loss = logits.cross_entropy()
        if not ops.is_zero(self.label_smoothing):
            loss = (1 - self.label_smoothing) * loss
        if not ops.is_zero(self.z_loss):
            loss = loss + self.z_loss * logits.logsumexp() ** 2
        return loss

    def penalty(self, logits: Logits, class_weights: Array) -> Array | None:
        if ops.is_zero(self.label_smoothing):
            return None
        uniform = class_weights * (self.label_smoothing / logits.n_classes)
        return logits.cross_entropy_against(uniform)


@register_loss("SoftmaxFocal")
class SoftmaxFocal(Classifier):
    """Softmax cross-entropy that discounts what is already classified well.

        loss = −alpha · (1 − p)^gamma · log p,   p the target's softmax probability

    Shapes: as `CrossEntropy`. `alpha` is a number, or a list with one for each class. Unlike
    `class_weights`, it leaves the mean's denominator alone.

    Paper: Lin et al., Focal Loss for Dense Object Detection, 2017.

    >>> print(f"{SoftmaxFocal()([[0.0, 1.0, 2.0]], [2]):.4f}")
    0.0457
    """

    alpha: NonNegative | tuple[NonNegative, ...] = 1.0
    gamma: NonNegative = 2.0

    per_class_fields: ClassVar[tuple[str, ...]] = ("class_weights", "alpha")

    def formula(self, logits: Logits) -> Array:
        focus = ops.power(logits.miss_probability(), self.gamma)
        return logits.of_target_class(self.alpha) * focus * logits.cross_entropy()


@register_loss("FocalLoss")
class FocalLoss(SoftmaxFocal):
    """`SoftmaxFocal` with `alpha` 0.25, under the name that DeepFense's guide gives it.

        loss = −alpha · (1 − p)^gamma · log p

    Shapes: as `CrossEntropy`.

    >>> print(f"{FocalLoss()([[0.0, 1.0, 2.0]], [2]):.4f}")
    0.0114
    """

    alpha: NonNegative | tuple[NonNegative, ...] = 0.25
