"""The family of losses between two distributions over the classes."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.call import ROUNDING, Call, keep
from dualloss.spec.families.headed import Headed
from dualloss.spec.logits.targets import Targets, find_axis

if TYPE_CHECKING:
    import numpy as np


def divergence_terms(t: Array, p: Array, log_ratio: Array) -> Array:
    """t·log(t/p) − t + p, given a finite log(p/t) where t is 0.

    Over two distributions these sum to KL(t ‖ p). None is negative, so their sum keeps its digits.
    """
    near = (ops.abs(log_ratio) < 0.25) & (t > 0)
    d, series = ops.where(near, log_ratio, 0.0), 0.0
    for n in range(13 if ops.dtype_name(t) == "float64" else 7, 1, -1):
        series = series * d + 1 / math.prod(range(2, n + 1))  # of (exp(d) − 1 − d) / d²
    return ops.where(near, t * series * d * d, p - t - t * log_ratio)


def with_surplus(terms: Array, t: Array) -> Array:
    """`divergence_terms` with Σt − 1 shared among them, so that they sum to Σ t·log(t/p).

    What float32's rounding explains of it is left out, and what half precision's does cannot take
    the sum below 0. Its slope stays.
    """
    n_classes, surplus = t.shape[-1], ops.sum(t, -1, keepdims=True) - 1
    fixed = ops.stop_gradient(surplus)
    is_noise = ops.abs(fixed) <= ROUNDING + 2.0**-30 * n_classes
    terms = terms + (surplus - ops.where(is_noise, fixed, 0.0)) / n_classes
    is_cut = (fixed >= -(2.0**-7)) & (ops.sum(terms, -1, keepdims=True) < 0)
    return terms - ops.stop_gradient(ops.where(is_cut, terms, 0.0))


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
        sizes = given.shape[1:] if self.class_axis is None else given.shape[self.class_axis :][:1]
        could_be_rows = ops.is_floating(given) and given.ndim > 1 and math.prod(sizes) > 1
        if could_be_rows if one_hot is None else one_hot:
            axis = find_axis(
                call.name,
                ("class_axis", self.class_axis),
                given.shape,
                lambda axis: self.n_classes in (None, given.shape[axis]),
                lambda: f"n_classes is {self.n_classes}",
            )
        return self._count_of(call, self.targets_to_count(call, axis, self.n_classes))

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        x, labels = super().examples(rng)
        logits = rng.normal(0, 2, (len(labels), self.n_classes or x.shape[-1]))
        return x, ops.softmax(logits) if self.takes_probabilities() else ops.log_softmax(logits)
