"""The family of losses that take each class's weight as an anchor among the batch."""

import math
from typing import ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.ops.reductions import merge_logsumexp
from dualloss.spec.call import Call, keep
from dualloss.spec.families.headed import Headed
from dualloss.spec.logits import heads


class Members:
    """How much each example counts for each class, as [examples, classes]."""

    def __init__(self, call: Call, weights: Array, are_binary: bool) -> None:
        self._group, self._weights, self._are_binary = call.group, weights, are_binary

    def exist(self) -> Array:
        """Whether each class has any."""
        return self._group.sum(ops.sum(ops.stop_gradient(self._weights), 0)) > 0

    def log1p_sum_exp(self, x: Array) -> Array:
        """log(1 + Σ weight × exp(x)) for each class."""
        present = self._weights > 0
        if not self._are_binary:
            x = x + ops.log(ops.where(present, self._weights, 1.0))
        own = ops.split_logsumexp(ops.where(present, x, -math.inf), 0)
        shift, rest = merge_logsumexp(*own, largest=self._group.max, add=self._group.sum)
        return ops.softplus(shift + rest)


class Proxies(Headed):
    """`formula` takes the cosines, each class's positives and its negatives; it gives a number."""

    reduction: ClassVar[str] = "mean"  # type: ignore[misc]
    use_bias: ClassVar[bool] = False  # type: ignore[misc]

    def head(self) -> heads.Head:
        return heads.Cosine(self.embedding_dim, self.n_classes)

    def is_mean(self) -> bool:
        return False

    def evaluate(self, call: Call) -> Array:
        source, targets = self.read(call)
        weights = call.non_negative_weights(targets.shape, targets.counted)
        weights = keep(targets.counted, call.constant(1.0) if weights is None else weights)
        weights = ops.broadcast_to(weights, targets.shape)[..., None]
        t, cos = targets.per_class(call, -1), source.matrix()
        flat = [x.reshape(-1, cos.shape[-1]) for x in (cos, weights * t, weights * (1 - t))]
        binary = targets.axis is None and call.sample_weight is None
        return self.formula(flat[0], *[Members(call, x, binary) for x in flat[1:]])
