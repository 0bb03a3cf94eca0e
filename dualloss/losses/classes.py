"""Losses on class logits. Each gets a linear head when `embedding_dim` is set."""

import math
from typing import ClassVar, Literal

from dualloss import ops
from dualloss.ops import Array
from dualloss.primitives.alignments import log_alignments
from dualloss.primitives.shared.ctc import IMPOSSIBLE
from dualloss.spec import (
    Classifier,
    Divergence,
    Fraction,
    Logits,
    NonNegative,
    Positive,
    Transcription,
    register_loss,
)
from dualloss.spec.families.divergence import divergence_terms, with_surplus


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

    is_affine: ClassVar[bool] = True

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


@register_loss("Poly1")
class Poly1(Classifier):
    """Cross-entropy with the first term of its series in 1 − p adjusted.

        loss = −log p + epsilon · (1 − p),   p the target's softmax probability

    Shapes: as `CrossEntropy`.

    Paper: Leng et al., PolyLoss, 2022.

    >>> print(f"{Poly1()([[0.0, 0.0]], [0]):.4f}")
    1.6931
    """

    epsilon: float = 2.0

    def formula(self, logits: Logits) -> Array:
        return logits.cross_entropy() + self.epsilon * logits.miss_probability()


@register_loss("MultiMargin")
class MultiMargin(Classifier):
    """The hinge loss for many classes.

        loss = Σ over the other classes of max(0, margin − target's logit + logit)^p / n_classes

    Shapes: as `CrossEntropy`.

    Paper: Weston and Watkins, Support Vector Machines for Multi-Class Pattern Recognition, 1999.

    >>> print(MultiMargin()([[1.0, 3.0]], [0]))
    1.5
    """

    margin: float = 1.0
    p: Literal[1, 2] = 1

    def formula(self, logits: Logits) -> Array:
        shortfall = self.margin - logits.target[..., None] + logits.matrix
        is_target = ops.one_hot(logits.labels, logits.n_classes)
        return ops.mean(ops.relu(ops.where(is_target, -1.0, shortfall)) ** self.p, -1)


@register_loss("Sparsemax")
class Sparsemax(Classifier):
    """The loss whose prediction, the logits' projection onto the simplex, has exact zeros.

        loss = ‖p − t‖² / 2 + Σ t · max(0, τ − z),   p = max(0, z − τ) with τ such that Σp = 1

    Shapes: as `CrossEntropy`.

    Paper: Martins and Astudillo, From Softmax to Sparsemax, 2016.

    >>> print(Sparsemax()([[0.0, 0.0], [3.0, 0.0]], [0, 0]))
    0.125
    """

    def formula(self, logits: Logits) -> Array:
        z, t = logits.matrix, logits.distribution
        z = z - ops.max(ops.stop_gradient(z), -1, keepdims=True)
        ranked = -ops.sort(-ops.stop_gradient(z))
        sizes = ops.cast_like(ops.arange(logits.n_classes, z) + 1, z)
        support = ops.stop_gradient(z) > ops.max(
            (ops.cumsum(ranked) - 1) / sizes, -1, keepdims=True
        )
        size = ops.sum(ops.cast_like(support, z), -1, keepdims=True)
        excess = z - (ops.sum(ops.where(support, z, 0.0), -1, keepdims=True) - 1) / size
        p, deficit = ops.where(support, excess, 0.0), ops.where(support, 0.0, -excess)
        return ops.sum((p - t) ** 2 / 2 + ops.weigh(t, deficit), -1)


@register_loss("KLDivergence")
class KLDivergence(Divergence):
    """The Kullback–Leibler divergence of the softmax from a target distribution.

        loss = t · (log t − log softmax(z)), for each class

    Shapes: logits or log-probabilities, and like-shaped probabilities (their logarithms with
    `log_target`) or labels. As in torch, "mean" averages over the classes too, and "batchmean"
    gives the divergence itself. A target whose sum is 1 but for rounding counts as summing to 1.

    >>> print(f"{KLDivergence(reduction='batchmean')([[0.0, 0.0]], [[0.9, 0.1]]):.4f}")
    0.3681
    """

    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean"  # type: ignore[assignment]
    log_target: bool = False

    reduces_entries: ClassVar[bool] = True

    def takes_probabilities(self) -> bool:
        return not self.log_target

    def formula(self, logits: Array, target: Array) -> Array:
        t, log_p = ops.exp(target) if self.log_target else target, ops.log_softmax(logits)
        log_t = target if self.log_target else ops.log(ops.where(t == 0, 1.0, t))
        # At 0 the slope in t is −∞. It is given that of float32's smallest number.
        at_zero = ops.relu(ops.stop_gradient(log_p) + 126 * math.log(2))
        log_ratio = ops.where(t == 0, at_zero, log_p - ops.where(t == 0, 0.0, log_t))
        if self.reduction == "none":
            return -t * log_ratio
        return with_surplus(divergence_terms(t, ops.exp(log_p), log_ratio), t)


@register_loss("Distillation")
class Distillation(Divergence):
    """Teaches a student a teacher's softened distribution. The teacher gets no gradient.

        loss = temperature² · KL(softmax(teacher / temperature) ‖ softmax(student / temperature))

    Shapes: the student's logits or embeddings, and the teacher's logits. For the true labels, add
    a `CrossEntropy` term.

    Paper: Hinton, Vinyals and Dean, Distilling the Knowledge in a Neural Network, 2015.

    >>> print(f"{Distillation()([[0.0, 0.0]], [[2.0, 0.0]]):.4f}")
    0.4438
    """

    temperature: Positive = 2.0

    ignore_index: ClassVar[None] = None  # type: ignore[misc]

    def takes_probabilities(self) -> bool:
        return False

    def formula(self, student: Array, teacher: Array) -> Array:
        student, teacher = [ops.shifted(z)[1] for z in (student, ops.stop_gradient(teacher))]
        softer = 1 / self.temperature
        p, t = [ops.exp(ops.scale_logits(z, softer)) for z in (student, teacher)]
        p_total, t_total = [ops.computed_once(ops.sum(x, -1, keepdims=True)) for x in (p, t)]
        # The logits are subtracted first: two log-probabilities would each be rounded.
        gap = ops.where(t == 0, 0.0, student) - ops.where(t == 0, 0.0, teacher)
        log_ratio = ops.scale_logits(gap, softer) - ops.log(p_total / t_total)
        return self.temperature**2 * divergence_terms(t / t_total, p / p_total, log_ratio)


@register_loss("CTC")
class CTC(Transcription):
    """Connectionist temporal classification: a transcript with no alignment to its frames.

        loss = −log Σ over the alignments of the product of their frames' softmax probabilities

    Shapes: logits [time, batch, classes], or `batch_first`; targets [batch, longest], or all joined
    in one vector; both lengths [batch]. "mean" divides each loss by its target's length. A target
    that cannot fit its frames gives ∞, or 0 with `zero_infinity`, and no gradient.

    Paper: Graves et al., Connectionist Temporal Classification, 2006.

    >>> print(f"{CTC()([[[0.0, 0.0]], [[0.0, 0.0]]], [[1]], [2], [1]):.4f}")
    0.2877
    """

    zero_infinity: bool = False

    def formula(self, logits: Array, labels: Array, frames: Array, lengths: Array) -> Array:
        log_p = log_alignments(logits, labels, frames, lengths, self.blank)
        return ops.where(log_p < IMPOSSIBLE / 2, 0.0 if self.zero_infinity else math.inf, -log_p)
