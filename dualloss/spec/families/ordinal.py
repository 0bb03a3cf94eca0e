"""The families for classes that have an order."""

from typing import ClassVar, Literal

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.families.classifier import Classifier
from dualloss.spec.logits import heads
from dualloss.spec.logits.lazy import Logits


class Ordinal(Classifier):
    """A classifier whose score is the rank that it predicts: the median of its distribution."""

    score_rule: Literal["default", "all"] = "default"

    bonafide_label: ClassVar[int] = 0  # type: ignore[misc]

    def exceeds(self, logits: Array) -> Array:
        """P(rank > k) for each k but the last."""
        return 1 - ops.cumsum(ops.softmax(logits))[..., :-1]

    def score(self, logits: Logits) -> Array:
        if self.score_rule == "all":
            return logits.matrix
        probabilities = ops.stop_gradient(self.exceeds(logits.matrix))
        return ops.sum(ops.cast_like(probabilities > 0.5, probabilities) + 0 * probabilities, -1)


class Thresholds(Ordinal):
    """Has one logit for each of the `n_classes − 1` thresholds between ranks."""

    def classes_for(self, n_logits: int) -> int:
        return n_logits + 1

    def head(self) -> heads.Head | None:
        if self.embedding_dim is None or self.n_classes is None:
            return None
        return heads.Linear(self.embedding_dim, self.n_classes - 1, self.use_bias)

    def above(self, logits: Logits, offset: int = 0) -> Array:
        """1 at each threshold k that the rank, plus `offset`, exceeds; 0 at the others."""
        passed = logits.labels[..., None] + offset > ops.arange(logits.n_classes, logits.labels)
        return ops.cast_like(passed, logits.matrix)
