"""Losses for classes that have an order. Their `get_score` predicts the rank."""

from typing import ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec import Logits, Ordinal, Thresholds, heads, register_loss


@register_loss("EarthMover")
class EarthMover(Ordinal):
    """The squared earth mover's distance, which charges more for a miss by more ranks.

        loss = mean over classes of (cumsum(softmax(z)) − cumsum(t))²

    Shapes: as `CrossEntropy`.

    Paper: Hou, Yu and Samaras, Squared Earth Mover's Distance-based Loss for Training Deep
    Neural Networks, 2016.

    >>> print(f"{EarthMover()([[0.0, 0.0, 0.0]], [0]):.4f}")
    0.1852
    """

    def formula(self, logits: Logits) -> Array:
        gap = ops.cumsum(ops.softmax(logits.matrix) - logits.distribution)
        return ops.mean(gap**2, -1)


@register_loss("CORAL")
class CORAL(Thresholds):
    """Asks of each threshold between ranks whether the example is above it.

        loss = Σₖ BCE(zₖ, rank > k)

    Shapes: logits [..., n_classes − 1] or embeddings; ranks [...]. The head has one row of weights
    and a bias for each threshold, which keeps its answers in order.

    Paper: Cao, Mirjalili and Raschka, Rank Consistent Ordinal Regression for Neural Networks, 2020.

    >>> print(f"{CORAL()([[2.0, -2.0]], [1]):.4f}", CORAL().get_score([[2.0, -2.0]]).round())
    0.2539 [1.]
    """

    use_bias: ClassVar[bool] = True  # type: ignore[misc]

    def head(self) -> heads.Head | None:
        if self.embedding_dim is None or self.n_classes is None:
            return None
        return heads.SharedRow(self.embedding_dim, self.n_classes - 1)

    def exceeds(self, logits: Array) -> Array:
        return ops.sigmoid(logits)

    def formula(self, logits: Logits) -> Array:
        return ops.sum(ops.softplus((1 - 2 * self.above(logits)) * logits.matrix), -1)


@register_loss("CORN")
class CORN(Thresholds):
    """Asks of each threshold whether an example that has reached it goes beyond.

        loss = Σ over k ≤ rank of BCE(zₖ, rank > k)

    Shapes: as `CORAL`. The mean divides by the number of questions asked.

    Paper: Shi, Cao and Raschka, Deep Neural Networks for Rank-Consistent Ordinal Regression Based
    on Conditional Probabilities, 2021.

    >>> print(f"{CORN()([[2.0, -2.0]], [1]):.4f}", CORN().get_score([[2.0, -2.0]]).round())
    0.1269 [1.]
    """

    def terms_per_class(self, n_classes: int | None) -> tuple[int, ...]:
        if n_classes is None:
            raise self.field_error("n_classes", "be set to count the questions")
        return tuple([min(rank + 1, n_classes - 1) for rank in range(n_classes)])

    def exceeds(self, logits: Array) -> Array:
        return ops.exp(ops.cumsum(ops.log_sigmoid(logits)))

    def formula(self, logits: Logits) -> Array:
        entropy = ops.softplus((1 - 2 * self.above(logits)) * logits.matrix)
        unasked = (self.above(logits, offset=1) == 0) & (entropy >= 0)  # NaN must still show
        return ops.sum(ops.where(unasked, 0.0, entropy), -1)
