"""The family of losses over each class's true positives, false positives and false negatives."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, both, keep
from dualloss.spec.fields import NON_NEGATIVE, PROBABILITY
from dualloss.spec.headed import Headed
from dualloss.spec.targets import TARGET_SHAPES, Targets, find_axis, targets_fit

if TYPE_CHECKING:
    import numpy as np


class Pooled(Spec):
    """`formula` takes soft counts `tp`, `fp` and `fn`, classes last, and gives a loss a class."""

    def formula(self, tp: Array, fp: Array, fn: Array) -> Array:
        return super().formula()

    def class_losses(
        self,
        p: Array,
        t: Array,
        counted: Array | None,
        weights: Array | None,
        axes: tuple[int, ...],
    ) -> Array:
        """Each class's loss. Where they do not count, `p` is finite and `t` is 0."""
        not_t = 1 - t if counted is None else ops.cast_like(counted, t) - t
        if weights is not None:
            t, not_t = weights * t, weights * not_t
        # Summed apart: a difference of totals would lose a small error to rounding.
        tp, fp, fn = p * t, p * not_t, (1 - p) * t
        return self.formula(*[ops.computed_once(ops.sum(x, axes)) for x in (tp, fp, fn)])

    def pool_batch(
        self,
        call: Call,
        p: Array,
        t: Array,
        counted: Array | None,
        weights: Array | None,
        axis: int,
    ) -> Array:
        """The reduced loss of the whole batch as one set."""
        if weights is not None:
            call.require_within(NON_NEGATIVE, weights, "sample_weight")
        axes = tuple([each for each in range(p.ndim) if each != axis])
        losses = self.class_losses(p, t, counted, weights, axes)
        anything = p.shape[0] > 0 if counted is None else ops.any(counted)
        losses = call.floating(ops.where(anything, losses, 0 * ops.stop_gradient(losses)))
        if self.reduction == "none":
            return losses
        return ops.sum(losses) if self.reduction == "sum" else ops.mean(losses)

    def is_mean(self) -> bool:
        return False


class PooledClassifier(Pooled, Headed):
    """An overlap loss on the softmax of a classifier's logits, over the batch."""

    input_names: ClassVar[tuple[str, ...]] = Headed.input_names

    def evaluate(self, call: Call) -> Array:
        source, targets = self.read(call)
        axis = source.axis
        weights = call.weights(targets.shape, targets.counted)
        return self.pool_batch(
            call,
            ops.softmax(source.matrix(), axis),
            targets.per_class(call, axis),
            targets.counted_along(axis),
            None if weights is None else ops.expand_dims(weights, axis),
            axis,
        )


class Overlap(Pooled):
    """Takes probabilities, or logits if `activation` is set, and labels or like-shaped targets.

    Like-shaped arrays are one class unless `class_axis` is set or the activation is a softmax.
    The batch is pooled, and `sample_weight` weights its entries. With `per_sample`, each sample
    has its own loss, and `sample_weight` has one weight for each.
    """

    activation: Literal["sigmoid", "softmax"] | None = None
    per_sample: bool = False
    include_background: bool = True
    class_axis: int | None = None
    ignore_index: int | None = -100

    input_names: ClassVar[tuple[str, ...]] = ("prediction", "targets")
    example_priority: ClassVar[int] = 2

    def evaluate(self, call: Call) -> Array:
        p, t, counted, axis, labelled = self._read(call)
        if self.activation is None:
            call.require_within(PROBABILITY, p, "prediction", " (set `activation` to pass logits)")
        else:
            p = ops.sigmoid(p) if self.activation == "sigmoid" else ops.softmax(p, axis)
        if self.per_sample and axis == 0:
            raise call.error("prediction", "have a batch axis before its classes", tuple(p.shape))
        samples = self._counted_samples(counted)
        weights = None
        if call.sample_weight is not None and not self.per_sample:
            call.sample_weight = _with_class_axis(call.sample_weight, p, axis, labelled)
            weights = call.weights(p.shape, counted)
        if not self.include_background:
            if p.shape[axis] < 2:
                raise self.field_error("include_background", "be True with a single class")
            p, t, counted, weights = [_foreground(x, axis) for x in (p, t, counted, weights)]
        if not self.per_sample:
            return self.pool_batch(call, p, t, counted, weights, axis)
        axes = tuple([each for each in range(1, p.ndim) if each != axis])
        losses = self.class_losses(p, t, counted, None, axes)
        if self.reduction == "mean":
            return call.reduce("mean", ops.mean(losses, -1), samples)
        return call.reduce(self.reduction, losses, None if samples is None else samples[:, None])

    def is_mean(self) -> bool:
        return self.per_sample

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        targets = call.inputs[0]
        counted = None if one_hot else self._not_ignored(call.floating(targets))
        samples = self._counted_samples(counted)
        if call.mask is not None:
            fits = all([m in (1, n) for m, n in zip(call.mask.shape, targets.shape, strict=False)])
            mask = call.counted(targets.shape if fits else call.mask.shape)
            samples = self._counted_samples(both(mask, counted) if fits else mask)
        return call.count(targets.shape[:1], samples)

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        x = (
            rng.normal(0, 2, (2, 3, 4, 5))
            if self.activation
            else rng.uniform(0.1, 0.9, (2, 3, 4, 5))
        )
        if self.class_axis is None and self.activation != "softmax" and self.include_background:
            return x, rng.integers(2, size=x.shape).astype(float)
        axis = 1 if self.class_axis is None else self.class_axis
        return x, rng.integers(x.shape[axis], size=x.sum(axis).shape)

    def _read(self, call: Call) -> tuple[Array, Array, Array | None, int, bool]:
        """Prediction, targets and mask, all with a class axis; that axis; whether it was given."""
        x, given = call.floating(call.inputs[0]), call.inputs[1]
        if given.ndim == x.ndim and self.class_axis is None and self.activation != "softmax":
            call.require_same_shape((x, given))
            t = call.floating(given)
            counted = both(call.counted(x.shape), self._not_ignored(t))
            t = keep(counted, t)
            call.require_within(PROBABILITY, t, "targets")
            counted = None if counted is None else counted[..., None]
            return keep(counted, x[..., None]), t[..., None], counted, x.ndim, False
        axis = find_axis(
            call.name,
            ("class_axis", self.class_axis),
            x.shape,
            lambda axis: targets_fit(given, x.shape, axis, x.shape[axis]),
            lambda: f"the targets' shape is {tuple(given.shape)} {TARGET_SHAPES}",
        )
        per_entry = None
        if call.mask is not None and call.mask.ndim == x.ndim:
            if self.activation == "softmax" and call.mask.shape[axis] != 1:
                expected = "be the same for all classes under a softmax, with no class axis"
                raise call.error("mask", expected, f"shape {tuple(call.mask.shape)}")
            per_entry, call.mask = call.counted(x.shape), None
        if given.ndim < x.ndim and per_entry is not None:
            call.mask = ops.any(per_entry, axis)
        elif per_entry is not None:
            given = keep(per_entry, call.floating(given))
        distribution_axis = axis if given.ndim == x.ndim else None
        targets = Targets(call, given, x.shape[axis], distribution_axis, self.ignore_index)
        counted = both(per_entry, targets.counted_along(axis))
        return keep(counted, x), keep(per_entry, targets.per_class(call, axis)), counted, axis, True

    def _not_ignored(self, targets: Array) -> Array | None:
        return None if self.ignore_index is None else targets != self.ignore_index

    def _counted_samples(self, counted: Array | None) -> Array | None:
        if counted is None or not self.per_sample:
            return None
        return ops.any(counted, tuple(range(1, counted.ndim))) if counted.ndim > 1 else counted


def _with_class_axis(weights: Array, p: Array, axis: int, labelled: bool) -> Array:
    """Weights that cover the examples past the class axis get a place for it."""
    spans_class_axis = labelled and axis < weights.ndim < p.ndim
    return ops.expand_dims(weights, axis) if spans_class_axis else weights


def _foreground(x: Array | None, axis: int) -> Array:
    return x if x is None or x.shape[axis] == 1 else ops.slice_axis(x, axis, 1, None)
