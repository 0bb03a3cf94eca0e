"""The family of losses between two distributions over the classes."""

from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.call import Call, keep
from dualloss.spec.headed import Headed
from dualloss.spec.targets import Targets, find_axis

if TYPE_CHECKING:
    import numpy as np


class Divergence(Headed):
    """`formula` takes logits and targets with the classes last, and gives each class's term.

    An example's loss is the sum of its terms. With `reduces_entries`, "none" keeps the terms,
    "mean" averages them all, and "batchmean" divides their sum by the batch's length.
    """

    reduces_entries: ClassVar[bool] = False

    def evaluate(self, call: Call) -> Array:
        source, targets = self.read(call)
        if targets.axis is None and not self.takes_probabilities():
            raise call.error("targets", "have a class axis", tuple(call.inputs[1].shape))
        logits = ops.moveaxis(source.matrix(), source.axis, -1)
        terms = self.formula(logits, targets.per_class(call, -1))
        if not self.reduces_entries:
            return call.reduce(self.reduction, ops.sum(terms, -1), targets.counted)
        if self.reduction == "none":
            terms = call.reduce("none", terms, targets.counted_along(-1))
            return ops.moveaxis(terms, -1, self.class_axis_of(call))
        if self.reduction == "sum":
            return call.reduce("sum", ops.sum(terms, -1), targets.counted)
        if self.reduction == "mean":
            return call.reduce("mean", ops.mean(terms, -1), targets.counted)
        if call.normalizer is None:
            call.normalizer = call.total_count(self._count_of(call, targets))
        return call.reduce("mean", ops.sum(terms, -1), targets.counted)

    def _count_of(self, call: Call, targets: Targets) -> Array:
        if self.reduction in ("mean", "sum", "none") or len(targets.shape) < 2:
            return call.count(targets.shape, targets.counted)
        # An entry of the batch counts as much as the heaviest of its examples.
        weights = call.non_negative_weights(targets.shape, targets.counted)
        weights = keep(targets.counted, call.constant(1.0)) if weights is None else weights
        later_axes = tuple(range(1, len(targets.shape)))
        return ops.sum(ops.max(ops.broadcast_to(weights, targets.shape), later_axes))

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        given, axis = call.inputs[0], None
        if ops.is_floating(given) and given.ndim > 1 if one_hot is None else one_hot:
            axis = find_axis(
                call.name,
                ("class_axis", self.class_axis),
                given.shape,
                lambda axis: self.n_classes in (None, given.shape[axis]),
                lambda: f"n_classes is {self.n_classes}",
            )
        probabilities = self.takes_probabilities()
        targets = Targets(call, given, self.n_classes, axis, self.ignore_index, probabilities)
        return self._count_of(call, targets)

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        x, labels = super().examples(rng)
        logits = rng.normal(0, 2, (len(labels), self.n_classes or x.shape[-1]))
        return x, ops.softmax(logits) if self.takes_probabilities() else ops.log_softmax(logits)
