"""Losses that pool many entries into one number for each class."""

import math
from typing import ClassVar, NamedTuple

from dualloss import ops
from dualloss.backends.groups import Group
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, keep
from dualloss.spec.families.headed import Headed
from dualloss.spec.fields import NonNegative


class Entries(NamedTuple):
    """Probabilities, and each entry's weight as a positive and as a negative of each class."""

    p: Array
    positive: Array
    negative: Array
    counted: Array | None
    axis: int
    per_sample: bool
    kept: Array | None = None
    """False for a class that is ignored."""

    @classmethod
    def of(
        cls,
        p: Array,
        t: Array,
        counted: Array | None,
        weights: Array | None,
        axis: int,
        per_sample: bool,
    ) -> "Entries":
        """Where they do not count, `p` is finite and `t` is 0."""
        not_t = 1 - t if counted is None else ops.cast_like(counted, t) - t
        if weights is not None:
            t, not_t = weights * t, weights * not_t
        return cls(p, t, not_t, counted, axis, per_sample)

    def from_class(self, first: int) -> "Entries":
        p, positive, negative = [ops.slice_axis(x, self.axis, first, None) for x in self[:3]]
        return Entries(p, positive, negative, self.counted, self.axis, self.per_sample)

    def pool(self, x: Array, group: Group) -> Array:
        """Each class's sum of `x`, over one sample or over the batch on all devices."""
        axes = tuple([each for each in range(int(self.per_sample), x.ndim) if each != self.axis])
        total = ops.computed_once(ops.sum(x, axes))
        return keep(self.kept, total if self.per_sample else group.sum(total))

    def listed(self, group: Group) -> list[Array]:
        """The three arrays as [classes, entries], or as [batch, classes, entries]."""
        if self.per_sample:
            moved = [ops.moveaxis(x, self.axis, 1) for x in self[:3]]
            return [x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in moved]
        flat = [ops.moveaxis(x, self.axis, -1).reshape(-1, x.shape[self.axis]) for x in self[:3]]
        rows = group.rows(flat[0])
        return [rows.gather(x).T for x in flat]


def is_a_class(index: int | None, n_classes: int) -> bool:
    """A single channel's 0 and 1 are the values of its mask."""
    return index is not None and n_classes > 1 and 0 <= index < n_classes


class Pooled(Spec):
    """`formula` takes soft counts `tp`, `fp` and `fn`, classes last, and gives a loss a class.

    The mean over the classes is weighted by `class_weights`.
    """

    class_weights: tuple[NonNegative, ...] | None = None

    def formula(self, tp: Array, fp: Array, fn: Array) -> Array:
        return super().formula()

    def class_losses(self, entries: Entries, group: Group) -> tuple[Array, Array | None]:
        """Each class's loss, and its weight in the mean if the data decides one."""
        p, positive, negative = entries[:3]
        # Summed apart: a difference of totals would lose a small error to rounding.
        counts = [p * positive, p * negative, (1 - p) * positive]
        return self.formula(*[entries.pool(x, group) for x in counts]), None

    def is_mean(self) -> bool:
        return False

    def gives_each_example(self) -> bool:
        return False

    def weighted_losses(
        self, call: Call, entries: Entries, first: int, ignored: int | None
    ) -> tuple[Array, Array | None]:
        """The weighted loss and the weight of each class from `first` on."""
        n_classes = entries.p.shape[entries.axis]
        entries = entries.from_class(first) if first else entries
        if is_a_class(ignored, n_classes):
            entries = entries._replace(kept=ops.arange(n_classes, entries.p)[first:] != ignored)
        losses, mass = self.class_losses(entries, call.group)
        if entries.kept is not None and losses.shape[-1] == n_classes - first:
            losses = keep(entries.kept, losses)
            mass = keep(entries.kept, call.constant(1.0) if mass is None else mass)
        if self.class_weights is not None:
            if len(self.class_weights) != n_classes:
                expected = f"have one entry for each of the {n_classes} classes"
                raise self.field_error("class_weights", expected)
            weights = call.constant(self.class_weights[first:])
            mass = weights if mass is None else weights * mass
        return call.floating(losses if mass is None else mass * losses), mass

    def mean_of_classes(self, losses: Array, mass: Array | None) -> Array:
        if mass is None:
            return ops.mean(losses, -1)
        return ops.divide_or_zero(ops.sum(losses, -1), ops.sum(mass, -1))

    def reduce_classes(
        self, call: Call, losses: Array, mass: Array | None, entries: Entries
    ) -> Array:
        """The reduced loss of the whole batch as one set; 0 if nothing in it counts."""
        any_here = call.constant(1.0 if entries.p.shape[0] > 0 else 0.0)
        if entries.counted is not None:
            any_here = any_here * call.floating(ops.any(entries.counted))
        losses = ops.where(call.group.sum(any_here) > 0, losses, 0.0)
        if self.reduction == "none":
            return losses
        return ops.sum(losses) if self.reduction == "sum" else self.mean_of_classes(losses, mass)


class PooledClassifier(Pooled, Headed):
    """An overlap loss on the softmax of a classifier's logits, over the batch."""

    input_names: ClassVar[tuple[str, ...]] = Headed.input_names
    per_class_fields: ClassVar[tuple[str, ...]] = ("class_weights",)

    def evaluate(self, call: Call) -> Array:
        source, targets = self.read(call)
        axis = source.axis
        weights = call.non_negative_weights(targets.shape, targets.counted)
        weights = None if weights is None else ops.expand_dims(weights, axis)
        p, t = ops.softmax(source.matrix(), axis), targets.per_class(call, axis)
        entries = Entries.of(p, t, targets.counted_along(axis), weights, axis, False)
        return self.reduce_classes(
            call, *self.weighted_losses(call, entries, 0, self.ignore_index), entries
        )
