"""Losses with a cosine head and a margin. θ is the angle between an embedding and its class."""

import math
from typing import Annotated, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec import (
    Call,
    Classifier,
    CosineClassifier,
    Count,
    Fraction,
    Logits,
    Members,
    NonNegative,
    Positive,
    Proxies,
    Range,
    heads,
    register_loss,
)

Aliases = dict[str, str | None]
Radians = Annotated[float, Range("of radians, in [0, π]", 0, math.pi)]
Cosine = Annotated[float, Range("in [-1, 1]", -1, 1)]


@register_loss("AMSoftmax")
class AMSoftmax(CosineClassifier):
    """Additive-margin softmax, also known as CosFace.

        loss = cross-entropy over scale · cos, the target's being scale · (cos θ − margin)

    Shapes: embeddings [..., embedding_dim]; labels [...] or distributions [..., classes].

    Paper: Wang et al., Additive Margin Softmax for Face Verification, 2018.

    >>> weight = [[1.0, 0.0], [0.0, 1.0]]
    >>> print(f"{AMSoftmax(embedding_dim=2)([[4.0, 3.0]], [0], params={'weight': weight}):.4f}")
    3.0486
    """

    margin: NonNegative = 0.3
    scale: Positive = 30.0

    config_aliases: ClassVar[Aliases] = {"s": "scale", "m": "margin"}

    def scaled(self, cos: Logits) -> Logits:
        return self.scale * cos

    def formula(self, cos: Logits) -> Array:
        return self.scaled(cos.with_target(cos.target - self.margin)).cross_entropy()


register_loss("AngularMarginLoss")(AMSoftmax)


@register_loss("ArcFace")
class ArcFace(CosineClassifier):
    """Additive angular margin.

        loss = cross-entropy over scale · cos, the target's being scale · cos(θ + margin)

    Past θ = π − margin, where that would rise again, the target is cos θ − margin · sin margin.

    Shapes: as `AMSoftmax`. `margin` is in radians.

    Paper: Deng et al., ArcFace: Additive Angular Margin Loss for Deep Face Recognition, 2019.

    >>> weight = [[1.0, 0.0], [0.0, 1.0]]
    >>> print(f"{ArcFace(embedding_dim=2)([[4.0, 3.0]], [0], params={'weight': weight}):.4f}")
    11.8777
    """

    margin: Radians = 0.5
    scale: Positive = 64.0

    config_aliases: ClassVar[Aliases] = {"s": "scale", "m": "margin"}

    def scaled(self, cos: Logits) -> Logits:
        return self.scale * cos

    def formula(self, cos: Logits) -> Array:
        cos_m, sin_m = ops.cos(self.margin), ops.sin(self.margin)
        widened = cos.target * cos_m - cos.target_sine * sin_m
        target = ops.where(cos.target >= -cos_m, widened, cos.target - self.margin * sin_m)
        return self.scaled(cos.with_target(target)).cross_entropy()


@register_loss("ASoftmax")
class ASoftmax(CosineClassifier):
    """Multiplicative angular margin (SphereFace), annealed, with a focal factor.

        loss = (1 − p)^gamma · cross-entropy over ‖x‖ · cos
        the target's being ‖x‖ · (cos θ + (ψ − cos θ) / (1 + λ))
        ψ = (−1)ᵏ cos(margin · θ) − 2k,   k = ⌊margin · θ / π⌋
        λ = max(lambda_min, lambda_max / (1 + 0.1 · step))

    Shapes: as `AMSoftmax`. The state `step` starts at `iter` and counts training calls. No
    gradient flows through the focal factor.

    Paper: Liu et al., SphereFace: Deep Hypersphere Embedding for Face Recognition, 2017.

    >>> weight = [[1.0, 0.0], [0.0, 1.0]]
    >>> print(f"{ASoftmax(embedding_dim=2)([[4.0, 3.0]], [0], params={'weight': weight}):.4f}")
    0.1635
    """

    margin: Annotated[int, Range("from 1 to 64", 1, 64)] = 4
    gamma: NonNegative = 0.5
    iter: Annotated[int, Range("from 0 to 2³¹ − 1", 0, 2**31 - 1)] = 0
    lambda_min: NonNegative = 5.0
    lambda_max: NonNegative = 1500.0

    config_aliases: ClassVar[Aliases] = {"m": "margin", "lamb": None}

    def state_variables(self) -> dict[str, float]:
        return {"step": self.iter}

    def next_state(self, call: Call) -> dict[str, Array]:
        return {"step": self.state["step"] + 1}

    def scaled(self, cos: Logits) -> Logits:
        scaled: Logits = cos * ops.norm(cos.embeddings)
        return scaled

    def formula(self, cos: Logits) -> Array:
        k = ops.minimum(ops.floor(self.margin * ops.arccos(cos.target) / math.pi), self.margin - 1)
        psi = (1 - 2 * (k % 2)) * _cos_of_multiple(cos.target, self.margin) - 2 * k
        annealing = ops.maximum(self.lambda_min, self.lambda_max / (1 + 0.1 * self.state["step"]))
        logits = self.scaled(cos.with_target(cos.target + (psi - cos.target) / (1 + annealing)))
        focus = ops.stop_gradient(ops.power(logits.miss_probability(), self.gamma))
        return focus * logits.cross_entropy()


def _cos_of_multiple(cosine: Array, n: int) -> Array:
    """cos nθ as Chebyshev's polynomial in cos θ, whose slope is finite at ±1."""
    previous, current = 1.0, cosine
    for _ in range(n - 1):
        previous, current = current, 2 * cosine * current - previous
    return current


@register_loss("OCSoftmax")
class OCSoftmax(CosineClassifier):
    """One-class softmax: bonafide embeddings gather at one centre, and all else is pushed away.

        loss = softplus(alpha · (m_real − c)) for bonafide, softplus(alpha · (c − m_fake)) for spoof

    Shapes: embeddings [..., embedding_dim]; labels 0 and 1. The only logit, and the score, is c,
    the cosine to the centre.

    Paper: Zhang, Jiang and Duan, One-Class Learning Towards Synthetic Voice Spoofing Detection,
    2021.

    >>> print(f"{OCSoftmax(embedding_dim=2)([[4.0, 3.0]], [1], params={'weight': [[1.0, 0]]}):.4f}")
    2.1269
    """

    m_real: Cosine = 0.9
    m_fake: Cosine = 0.2
    alpha: Positive = 20.0

    config_aliases: ClassVar[Aliases] = {"w_posi": "m_real", "w_nega": "m_fake"}
    score_rule: ClassVar[str] = "default"  # type: ignore[misc]

    def validate(self) -> None:
        if self.n_classes not in (None, 2):
            raise self.field_error("n_classes", "be 2")
        super().validate()

    def head(self) -> heads.Head:
        return heads.Cosine(self.embedding_dim, 1)

    def score(self, cos: Logits) -> Array:
        return cos.column(0)

    def formula(self, cos: Logits) -> Array:
        c = cos.column(0)
        shortfall = ops.where(cos.labels == self.bonafide_label, self.m_real - c, c - self.m_fake)
        return ops.softplus(self.alpha * shortfall)


@register_loss("SubCenterArcFace")
class SubCenterArcFace(ArcFace):
    """`ArcFace` with several centres a class, so that mislabelled examples gather at their own.

        loss = ArcFace's, with each class's cosine the largest over its centres

    Shapes: as `AMSoftmax`. The weight has `sub_centers` rows in a run for each class.

    Paper: Deng et al., Sub-center ArcFace, 2020.

    >>> spec = SubCenterArcFace(embedding_dim=2, sub_centers=2)
    >>> weight = [[1.0, 0.0], [-1.0, 0.0], [0.0, -1.0], [0.0, 1.0]]
    >>> print(f"{spec([[4.0, 3.0]], [0], params={'weight': weight}):.4f}")
    11.8777
    """

    sub_centers: Count = 3

    def head(self) -> heads.Head:
        return heads.Cosine(self.embedding_dim, self.n_classes, self.sub_centers)


@register_loss("AdaFace")
class AdaFace(CosineClassifier):
    """A margin that adapts to image quality, for which the embedding's length stands.

        loss = cross-entropy over scale · cos,
        the target's being scale · (cos(θ − margin · q) − margin · (1 + q))
        q = clip(h · (‖x‖ − norm_mean) / norm_std, −1, 1), with no gradient

    Shapes: as `AMSoftmax`. The state holds running statistics of the counted lengths. A batch with
    fewer than two of them, or with one that is not finite, leaves it as it is.

    Paper: Kim, Jain and Liu, AdaFace: Quality Adaptive Margin for Face Recognition, 2022.

    >>> weight = [[1.0, 0.0], [0.0, 1.0]]
    >>> print(f"{AdaFace(embedding_dim=2)([[16.0, 12.0]], [0], params={'weight': weight}):.4f}")
    12.8000
    """

    margin: NonNegative = 0.4
    scale: Positive = 64.0
    h: NonNegative = 0.333
    momentum: Fraction = 0.01

    def state_variables(self) -> dict[str, float]:
        return {"norm_mean": 20.0, "norm_std": 100.0}

    def next_state(self, call: Call) -> dict[str, Array]:
        axis = self.class_axis_of(call)
        embeddings = ops.moveaxis(call.floating(call.inputs[0]), axis, -1)
        mean, std = call.moments(self._lengths(embeddings), self.read_targets(call, axis).counted)
        usable = ops.abs(std) < math.inf
        return {
            name: self.state[name] + self.momentum * ops.where(usable, x - self.state[name], 0.0)
            for name, x in (("norm_mean", mean), ("norm_std", std))
        }

    def scaled(self, cos: Logits) -> Logits:
        return self.scale * cos

    def formula(self, cos: Logits) -> Array:
        spread = (self._lengths(cos.embeddings) - self.state["norm_mean"]) / (
            self.state["norm_std"] + 1e-3
        )
        quality = ops.clip(self.h * spread, -1.0, 1.0)
        theta = ops.arctan2(cos.target_sine, cos.target)
        widened = ops.cos(ops.clip(theta - self.margin * quality, 1e-3, math.pi - 1e-3))
        return self.scaled(cos.with_target(widened - self.margin * (1 + quality))).cross_entropy()

    def _lengths(self, embeddings: Array) -> Array:
        lengths = ops.stop_gradient(ops.norm(embeddings))
        return ops.clip(lengths, 1e-3, 100.0) + 0 * lengths  # NaN if infinite


@register_loss("CenterLoss")
class CenterLoss(Classifier):
    """Draws embeddings to a learned centre of their class. Add it to a classifier's loss.

        loss = ‖x − c‖² / 2,   c the centre of the target class

    Shapes: as `AMSoftmax`. The logits, x·c − ‖c‖²/2, are largest for the nearest centre.

    Paper: Wen et al., A Discriminative Feature Learning Approach for Deep Face Recognition, 2016.

    >>> print(CenterLoss(embedding_dim=1)([[3.0]], [0], params={"weight": [[1.0], [5.0]]}))
    2.0
    """

    use_bias: ClassVar[bool] = False  # type: ignore[misc]

    def head(self) -> heads.Head:
        return heads.Centres(self.embedding_dim, self.n_classes)

    def formula(self, logits: Logits) -> Array:
        return ops.sum((logits.embeddings - logits.target_weight) ** 2, -1) / 2


@register_loss("ProxyAnchor")
class ProxyAnchor(Proxies):
    """Each class's proxy draws in its examples in the batch, and pushes all others away.

        loss = mean over the classes present of log(1 + Σ₊ exp(−alpha · (cos − margin)))
             + mean over all classes of log(1 + Σ₋ exp(alpha · (cos + margin)))

    Shapes: as `AMSoftmax`. It is one number for the batch, and builds all the cosines.

    Paper: Kim et al., Proxy Anchor Loss for Deep Metric Learning, 2020.

    >>> weight = [[1.0, 0.0], [0.0, 1.0]]
    >>> print(f"{ProxyAnchor(embedding_dim=2)([[4.0, 3.0]], [0], params={'weight': weight}):.4f}")
    11.2000
    """

    margin: NonNegative = 0.1
    alpha: Positive = 32.0

    def formula(self, cos: Array, positives: Members, negatives: Members) -> Array:
        pull = positives.log1p_sum_exp(-self.alpha * (cos - self.margin))
        push = negatives.log1p_sum_exp(self.alpha * (cos + self.margin))
        present = ops.sum(ops.cast_like(positives.exist(), cos))
        return ops.divide_or_zero(ops.sum(pull), present) + ops.mean(push)
