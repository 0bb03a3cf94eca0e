"""The family of losses over each class's true positives, false positives and false negatives."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.call import ROUNDING, Call, both, keep
from dualloss.spec.families.pooled import Entries, Pooled, is_a_class
from dualloss.spec.fields import PROBABILITY
from dualloss.spec.logits.targets import (
    TARGET_SHAPES,
    Targets,
    find_axis,
    require_a_batch_or_an_axis,
    targets_fit,
    without_unit_axis,
)

if TYPE_CHECKING:
    import numpy as np


class Overlap(Pooled):
    """Takes probabilities, or logits if `activation` is set, and labels or like-shaped targets.

    There are several classes if a field says so: `class_axis`, a softmax, `class_weights` or
    `include_background=False`. Otherwise like-shaped arrays are one class. Where labels and their
    one-hot form would then give different losses, one of them is refused.

    The batch is pooled, and `sample_weight` weights its entries. With `per_sample`, each sample
    has its own loss, and `sample_weight` has one weight for each.
    """

    activation: Literal["sigmoid", "softmax"] | None = None
    per_sample: bool = False
    include_background: bool = True
    class_axis: int | None = None
    ignore_index: int | None = -100

    input_names: ClassVar[tuple[str, ...]] = ("prediction", "targets")
    example_priority: ClassVar[int] = 3

    def evaluate(self, call: Call) -> Array:
        p, t, counted, axis, labelled = self._read(call)
        if p.shape[axis] < 2 and (self.activation == "softmax" or not self.include_background):
            field = "include_background" if self.activation != "softmax" else "activation"
            raise self.field_error(field, "suit a prediction that has a single class")
        p = ops.softmax(p, axis, counted) if self.activation == "softmax" else keep(counted, p)
        if self.activation is None:
            hint = " (set `activation` to pass logits)"
            p = call.within(PROBABILITY, p, call.inputs[0], "prediction", hint)
        elif self.activation == "sigmoid":
            p = ops.sigmoid(p)
        if self.per_sample and axis == 0:
            raise call.error("prediction", "have a batch axis before its classes", tuple(p.shape))
        weights = None
        if call.sample_weight is not None and not self.per_sample:
            if labelled and axis < call.sample_weight.ndim < p.ndim:
                call.sample_weight = ops.expand_dims(call.sample_weight, axis)
            weights = call.non_negative_weights(p.shape, counted)
        entries = Entries.of(p, t, counted, weights, axis, self.per_sample)
        first = 0 if self.include_background else 1
        losses, mass = self.weighted_losses(call, entries, first, self.ignore_index)
        if not self.per_sample:
            return self.reduce_classes(call, losses, mass, entries)
        samples = _counted_samples(counted)
        _flatten_weights(call)
        if self.reduction == "mean":
            return call.reduce("mean", self.mean_of_classes(losses, mass), samples)
        return call.reduce(self.reduction, losses, None if samples is None else samples[:, None])

    def is_mean(self) -> bool:
        return self.per_sample

    def gives_each_example(self) -> bool:
        return self.per_sample and not self.is_reduced()

    def leads_with_examples(self, ndim: int) -> bool:
        return self.class_axis not in (0, -ndim)

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        targets = call.inputs[0]
        counted = self._counted_targets(call, call.floating(targets), one_hot)
        if call.mask is not None:
            fits = all([m in (1, n) for m, n in zip(call.mask.shape, targets.shape, strict=False)])
            fits = fits and call.mask.ndim <= targets.ndim
            mask = call.counted(targets.shape if fits else call.mask.shape)
            counted = both(mask, counted) if fits else mask
        _flatten_weights(call)
        return call.count(targets.shape[:1], _counted_samples(counted))

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        shape = [2, 4, 5]
        axis = 1 if self.class_axis is None else self.class_axis % 4
        shape.insert(axis, len(self.class_weights or [0] * 3))
        x = rng.normal(0, 2, shape) if self.activation else rng.uniform(0.1, 0.9, shape)
        if not self._has_classes():
            return x[:, 0], rng.integers(2, size=x[:, 0].shape).astype(float)
        return x, rng.integers(shape[axis], size=x.sum(axis).shape)

    def _read(self, call: Call) -> tuple[Array, Array, Array | None, int, bool]:
        """Prediction, targets and mask, all with a class axis; that axis; whether it was given."""
        x, given = call.floating(call.inputs[0]), call.inputs[1]
        if given.shape == x.shape and not self._has_classes():
            if not self._alike_is_one_class(x):
                raise self._doubt(call, x, "targets of the same shape")
            t, counted = self._read_masks(call, given, call.counted(x.shape))
            counted = None if counted is None else counted[..., None]
            return x[..., None], t[..., None], counted, x.ndim, False
        axis = find_axis(
            call.name,
            ("class_axis", self.class_axis),
            x.shape,
            lambda axis: targets_fit(given, x.shape, axis, x.shape[axis]),
            lambda: f"the targets' shape is {tuple(given.shape)} {TARGET_SHAPES}",
        )
        require_a_batch_or_an_axis(call, x, given, self.class_axis is not None)
        if x.shape[axis] > 1:
            given = without_unit_axis(given, x.ndim, axis)
            if given.ndim < x.ndim and self._alike_is_one_class(x):
                raise self._doubt(call, x, "labels")
        elif given.ndim < x.ndim:
            given = ops.expand_dims(given, axis)  # one channel's targets are its mask, not labels
        per_entry = None
        if call.mask is not None and call.mask.ndim == x.ndim:
            if self.activation == "softmax" and call.mask.shape[axis] != 1:
                expected = "be the same for all classes under a softmax, with no class axis"
                raise call.error("mask", expected, f"shape {tuple(call.mask.shape)}")
            per_entry = call.counted(x.shape)
            call.mask = ops.any(per_entry, axis)
        if given.ndim == x.ndim and not is_a_class(self.ignore_index, x.shape[axis]):
            given, per_entry = self._read_masks(
                call, given, both(per_entry, self._examples(call, x, axis))
            )
        elif given.ndim == x.ndim:
            given = keep(per_entry, call.floating(given))
        distribution_axis = axis if given.ndim == x.ndim else None
        ignored = self.ignore_index if x.shape[axis] > 1 else None  # a mask's are gone already
        targets = Targets(call, given, x.shape[axis], distribution_axis, ignored)
        counted = both(per_entry, targets.counted_along(axis))
        return x, keep(per_entry, targets.per_class(call, axis)), counted, axis, True

    def _has_classes(self) -> bool:
        return (
            self.class_axis is not None
            or self.activation == "softmax"
            or not self.include_background
            or (self.class_weights is not None and len(self.class_weights) > 1)
        )

    def _alike_is_one_class(self, x: Array) -> bool:
        """Whether targets of this prediction's shape would be a single class's mask."""
        return not self._has_classes() and (x.ndim < 4 or x.shape[1] == 1 or x.shape[-1] == 1)

    def _doubt(self, call: Call, x: Array, targets: str) -> ValueError:
        return ValueError(
            f"{call.name}: a prediction of shape {tuple(x.shape)} with {targets} could hold one "
            "class or several; set class_axis=1 or class_axis=-1, or give a single class's arrays "
            "an axis of size 1 after the batch"
        )

    def _examples(self, call: Call, x: Array, axis: int) -> Array | None:
        counted = call.counted((*x.shape[:axis], *x.shape[axis + 1 :]))
        return None if counted is None else ops.expand_dims(counted, axis)

    def _read_masks(self, call: Call, given: Array, counted: Array | None) -> tuple[Array, Any]:
        t = call.floating(given)
        counted = both(counted, self._not_ignored(t))
        return call.within(PROBABILITY, keep(counted, t), given, "targets"), counted

    def _counted_targets(self, call: Call, t: Array, one_hot: bool | None) -> Array | None:
        """Which targets are not ignored, judged without the prediction."""
        index, axes = self.ignore_index, [1, -1] if self.class_axis is None else [self.class_axis]
        axes = [x for x in axes if t.ndim > max(1, x, -x - 1) and is_a_class(index, t.shape[x])]
        if index is None or one_hot is False or not (axes and (one_hot or self._has_classes())):
            return self._not_ignored(t)
        if one_hot is None:
            are_rows = ops.stack([ops.all(ops.abs(ops.sum(t, x) - 1) < 0.05) for x in axes])
            expected = "come with one_hot=True or False: they could be labels or one-hot rows"
            call.require(~ops.any(are_rows), None, "targets", expected)
            return self._not_ignored(t)
        field = ("class_axis", self.class_axis)
        axis = find_axis(call.name, field, t.shape, lambda _: True, lambda: "it is one-hot")
        return ops.slice_axis(t, axis, index, index + 1) < 1 - ROUNDING

    def _not_ignored(self, targets: Array) -> Array | None:
        return None if self.ignore_index is None else targets != self.ignore_index


def _flatten_weights(call: Call) -> None:
    """One weight a sample may come as [batch, 1, 1, …]."""
    weights = call.sample_weight
    if weights is not None and weights.ndim > 1 and math.prod(weights.shape[1:]) == 1:
        call.sample_weight = weights.reshape(weights.shape[0])


def _counted_samples(counted: Array | None) -> Array | None:
    if counted is None or counted.ndim == 1:
        return counted
    return ops.any(counted, tuple(range(1, counted.ndim)))
