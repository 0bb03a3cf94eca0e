"""Losses that compare embeddings with each other."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec import (
    BINARY,
    SIGN,
    Domain,
    Labelled,
    NonNegative,
    Paired,
    Parameter,
    Positive,
    Range,
    Similarities,
    Tuples,
    register_loss,
)

Reverse = Callable[[], Similarities]


@register_loss("InfoNCE")
class InfoNCE(Paired):
    """Asks each query to pick its own key out of the batch.

        loss = −log softmax(cos / temperature) at the query's own key

    Shapes: queries and keys [batch, dimension].

    Paper: van den Oord, Li and Vinyals, Representation Learning with Contrastive Predictive Coding,
    2018.

    >>> print(f"{InfoNCE(temperature=1)([[1.0, 0.0], [0.0, 1.0]], [[2.0, 0.0], [0.0, 2.0]]):.4f}")
    0.3133
    """

    temperature: Positive = 0.07

    def formula(self, pairs: Similarities, reverse: Reverse) -> Array:
        return (pairs.logits / self.temperature).cross_entropy()


@register_loss("CLIP")
class CLIP(Paired):
    """`InfoNCE` in both directions, with a learned temperature.

        loss = (cross-entropy over the rows + over the columns of s · cos) / 2
        s = min(exp(log_scale), max_scale)

    Shapes: two batches [batch, dimension]. The parameter `log_scale` starts at log(1/temperature).
    Past its cap it keeps the gradient that it has there, plus its excess, which draws it back.

    Paper: Radford et al., Learning Transferable Visual Models from Natural Language Supervision,
    2021.

    >>> x = [[1.0, 0.0], [0.0, 1.0]]
    >>> print(f"{CLIP()(x, x, params={'log_scale': 0.0}):.4f}")
    0.3133
    """

    temperature: Positive = 0.07
    max_scale: Positive = 100.0

    fixed_fields: ClassVar[tuple[str, ...]] = ("temperature",)

    def parameters(self) -> dict[str, Parameter]:
        # FSDP2 takes no parameter without an axis.
        return {"log_scale": Parameter.full((1,), -math.log(self.temperature))}

    def formula(self, pairs: Similarities, reverse: Reverse) -> Array:
        log_scale = self.params["log_scale"].reshape(())
        excess = ops.stop_gradient(ops.relu(log_scale - ops.log(self.max_scale)))
        scale = ops.exp(log_scale - excess)
        rows, columns = [(each.logits * scale).cross_entropy() for each in (pairs, reverse())]
        pull_back = excess * (log_scale - ops.stop_gradient(log_scale))  # 0, with slope `excess`
        return (rows + columns) / 2 + pull_back


@register_loss("SigLIP")
class SigLIP(Paired):
    """Asks of every pair in the batch, one at a time, whether it matches.

        loss = Σ over the keys of −log σ(±(exp(log_scale) · cos + bias)),   + for the own key

    Shapes: two batches [batch, dimension]. The parameters `log_scale` and `bias` start at
    log(1/temperature) and `initial_bias`.

    Paper: Zhai et al., Sigmoid Loss for Language Image Pre-Training, 2023.

    >>> x = [[1.0, 0.0], [0.0, 1.0]]
    >>> print(f"{SigLIP()(x, x, params={'log_scale': 0.0, 'bias': 0.0}):.4f}")
    1.0064
    """

    temperature: Positive = 0.1
    initial_bias: float = -10.0

    fixed_fields: ClassVar[tuple[str, ...]] = ("temperature", "initial_bias")

    def parameters(self) -> dict[str, Parameter]:
        log_scale = Parameter.full((1,), -math.log(self.temperature))
        return {"log_scale": log_scale, "bias": Parameter.full((1,), self.initial_bias)}

    def formula(self, pairs: Similarities, reverse: Reverse) -> Array:
        def per_query(
            cos: Array, positive: Array, negative: Array, scale: Array, bias: Array
        ) -> Array:
            sign = ops.cast_like(positive, cos) - ops.cast_like(negative, cos)
            return -ops.sum(sign * sign * ops.log_sigmoid(sign * (scale * cos + bias)), -1)

        return pairs.in_blocks(
            per_query, ops.exp(self.params["log_scale"].reshape(())), self.params["bias"]
        )


@register_loss("NTXent")
class NTXent(Labelled):
    """Sets each positive pair against its anchor's negatives.

        loss = −log(exp(s₊) / (exp(s₊) + Σ₋ exp(s))),   s = cos / temperature

    Shapes: embeddings [batch, dimension] and labels [batch]. The mean is over the positive pairs;
    "none" gives each anchor's sum. With two views of each example, it is SimCLR's loss.

    Paper: Chen et al., A Simple Framework for Contrastive Learning of Visual Representations, 2020.

    >>> print(f"{NTXent(temperature=1)([[1.0, 0.0], [2.0, 0.0], [0.0, 1.0]], [5, 5, 9]):.4f}")
    0.3133
    """

    temperature: Positive = 0.07

    def terms_per_anchor(self, pairs: Similarities) -> Array:
        return pairs.n_positives()

    def formula(self, pairs: Similarities) -> Array:
        def per_anchor(cos: Array, positive: Array, negative: Array, scale: Array) -> Array:
            rivals = ops.logsumexp(ops.where(negative, scale * cos, -math.inf))[:, None]
            return ops.sum(ops.where(positive, ops.softplus(rivals - scale * cos), 0.0), -1)

        return pairs.in_blocks(per_anchor, 1 / self.temperature)


@register_loss("SupCon")
class SupCon(Labelled):
    """Sets each anchor's positives against everything else in the batch.

        loss = log Σ exp(s) − mean₊ s,   s = cos / temperature

    Shapes: embeddings [batch, dimension] and labels [batch]. The mean is over the anchors that have
    both a positive and a negative.

    Paper: Khosla et al., Supervised Contrastive Learning, 2020.

    >>> print(f"{SupCon(temperature=1)([[1.0, 0.0], [2.0, 0.0], [0.0, 1.0]], [5, 5, 9]):.4f}")
    0.3133
    """

    temperature: Positive = 0.1

    def terms_per_anchor(self, pairs: Similarities) -> Array:
        positives = pairs.n_positives()
        return ops.cast_like((positives > 0) & (pairs.n_negatives() > 0), positives)

    def formula(self, pairs: Similarities) -> Array:
        scale = 1 / self.temperature
        loss = pairs.logsumexp_of_others(scale) - scale * pairs.mean_positive()
        return ops.where(self.terms_per_anchor(pairs) > 0, loss, 0.0)


@register_loss("MultiSimilarity")
class MultiSimilarity(Labelled):
    """Weights each pair by how hard it is beside the anchor's other pairs.

        loss = log(1 + Σ₊ exp(−alpha·(cos − base))) / alpha
             + log(1 + Σ₋ exp(beta·(cos − base))) / beta

    Shapes: embeddings [batch, dimension] and labels [batch]. No pairs are mined.

    Paper: Wang et al., Multi-Similarity Loss with General Pair Weighting, 2019.

    >>> print(f"{MultiSimilarity()([[1.0, 0.0], [2.0, 0.0], [0.0, 1.0]], [5, 5, 9]):.4f}")
    0.1044
    """

    alpha: Positive = 2.0
    beta: Positive = 50.0
    base: float = 0.5

    def formula(self, pairs: Similarities) -> Array:
        def per_anchor(
            cos: Array, positive: Array, negative: Array, alpha: Array, beta: Array, base: Array
        ) -> Array:
            def term(pairs: Array, scale: Array) -> Array:
                total = ops.logsumexp(ops.where(pairs, scale * (cos - base), -math.inf))
                return ops.softplus(total) / ops.abs(scale[:, 0])

            return term(positive, -alpha) + term(negative, beta)

        return pairs.in_blocks(per_anchor, self.alpha, self.beta, self.base)


@register_loss("Triplet")
class Triplet(Tuples):
    """Asks an anchor to be nearer its positive than its negative, by a margin.

        loss = max(0, d(anchor, positive) − d(anchor, negative) + margin),   d = ‖a − b + eps‖ₚ

    Shapes: three arrays [..., dimension]. With `swap`, the negative's distance is the smaller of
    those to the anchor and to the positive.

    Paper: Balntas et al., Learning Local Feature Descriptors with Triplets and Shallow
    Convolutional Neural Networks, 2016.

    >>> print(f"{Triplet()([[0.0, 0.0]], [[3.0, 4.0]], [[0.0, 2.0]]):.4f}")
    4.0000
    """

    margin: NonNegative = 1.0
    p: Annotated[float, Range("at least 1", 1)] = 2.0
    eps: NonNegative = 1e-6
    swap: bool = False

    feature_axes: ClassVar[int] = 1
    fixed_fields: ClassVar[tuple[str, ...]] = ("p",)

    def formula(self, anchor: Array, positive: Array, negative: Array) -> Array:
        far = self._distance(anchor, negative)
        if self.swap:
            far = ops.minimum(far, self._distance(positive, negative))
        return ops.relu(self._distance(anchor, positive) - far + self.margin)

    def _distance(self, a: Array, b: Array) -> Array:
        gap = a - b + self.eps
        if self.p == 2:
            return ops.norm(gap)
        unit = ops.magnitude(gap)
        return unit[..., 0] * ops.power(
            ops.sum(ops.power(ops.abs(gap / unit), self.p), -1), 1 / self.p
        )


@register_loss("Contrastive")
class Contrastive(Tuples):
    """Draws a similar pair together, and pushes a dissimilar one a margin apart.

        loss = d² / 2 if similar, else max(0, margin − d)² / 2,   d = ‖first − second‖

    Shapes: two arrays [..., dimension]; targets [...], 1 for similar and 0 for dissimilar.

    Paper: Hadsell, Chopra and LeCun, Dimensionality Reduction by Learning an Invariant Mapping,
    2006.

    >>> print(Contrastive(margin=6)([[0.0, 0.0]] * 2, [[3.0, 4.0]] * 2, [1, 0]))
    6.5
    """

    margin: NonNegative = 1.0

    target_domain: ClassVar[Domain] = BINARY

    def formula(self, first: Array, second: Array, target: Array) -> Array:
        distance = ops.norm(first - second)
        return ops.where(target == 1, distance, ops.relu(self.margin - distance)) ** 2 / 2


@register_loss("CosineEmbedding")
class CosineEmbedding(Tuples):
    """Asks a similar pair for a cosine of 1, and a dissimilar one for at most a margin.

        loss = 1 − cos for a similar pair, max(0, cos − margin) for another

    Shapes: two arrays [..., dimension]; targets [...], 1 for similar and −1 for dissimilar.

    >>> print(f"{CosineEmbedding()([[1.0, 0.0]] * 2, [[3.0, 4.0]] * 2, [1, -1]):.4f}")
    0.5000
    """

    margin: float = 0.0

    target_domain: ClassVar[Domain] = SIGN

    def formula(self, first: Array, second: Array, target: Array) -> Array:
        cos = ops.cosine(first, second)
        return ops.where(target == 1, 1 - cos, ops.relu(cos - self.margin))
