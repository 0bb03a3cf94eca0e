"""The family of losses with one value for each example and its class."""

from typing import ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec import heads
from dualloss.spec.call import Call
from dualloss.spec.fields import NonNegative
from dualloss.spec.headed import Headed
from dualloss.spec.logits import Logits
from dualloss.spec.sources import EveryClass
from dualloss.spec.targets import Targets, find_axis


class Classifier(Headed):
    """`formula` takes lazy `Logits` and returns each example's loss for its target class.

    Targets are labels, or distributions with a class axis. A distribution t gives Σ w·t·loss over
    the classes, with w the class weights, and the mean divides by Σ w·t.
    """

    class_weights: tuple[NonNegative, ...] | None = None

    per_class_fields: ClassVar[tuple[str, ...]] = ("class_weights",)

    def formula(self, logits: Logits) -> Array:
        return super().formula()

    def penalty(self, logits: Logits, class_weights: Array) -> Array | None:
        """A further loss for each example, which the weight of its own class does not scale."""
        return None

    def evaluate(self, call: Call) -> Array:
        source, targets = self.read(call)
        class_weights = None if self.class_weights is None else call.constant(self.class_weights)
        shares = targets.class_weights(class_weights)
        soft = targets.axis is not None
        if soft:
            source = EveryClass(source, shares)
        logits = Logits(source, lambda: targets.per_class(call, -1))
        values = self.formula(logits)
        mass = ops.sum(shares, 0) if soft else shares
        if soft and values.ndim > len(targets.shape):
            values = ops.sum(ops.weigh(shares, values), 0)
        elif mass is not None and tuple(values.shape) == targets.shape:
            values = ops.weigh(mass, values)
        if tuple(values.shape) != targets.shape:
            expected = f"return one value for each example, {targets.shape}"
            raise call.error("formula", expected, tuple(values.shape))
        penalty = self.penalty(logits, 1.0 if class_weights is None else class_weights)
        if penalty is not None:
            total = ops.sum(logits.distribution, -1) if soft else 1.0
            values = values + ops.weigh(total, penalty)
        return call.reduce(self.reduction, values, targets.counted, mass)

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        given = call.inputs[0]
        axis = self._distribution_axis(call, given, one_hot)
        n_classes = self.listed_classes()
        targets = Targets(call, given, n_classes, axis, self.ignore_index)
        class_weights = None if self.class_weights is None else call.constant(self.class_weights)
        shares = targets.class_weights(class_weights)
        mass = shares if axis is None else ops.sum(shares, 0)
        return call.count(targets.shape, targets.counted, mass)

    def _distribution_axis(self, call: Call, targets: Array, one_hot: bool | None) -> int | None:
        """The targets' class axis, or None if they are labels, judged without the logits."""
        n_classes = self.listed_classes()

        def fits(axis: int) -> bool:
            return n_classes is None or bool(targets.shape[axis] == n_classes)

        axes = [self.class_axis] if self.class_axis is not None else [1, -1]
        axes = [axis for axis in axes if -targets.ndim <= axis < targets.ndim and fits(axis)]
        if one_hot is False or (one_hot is None and (targets.ndim < 2 or not axes)):
            return None
        hint = "come with one_hot=True or False where they could be labels or distributions"
        if one_hot is None and not ops.is_floating(targets):
            for axis in axes:
                rows = (ops.sum(ops.to_index(targets), axis) == 1) & ops.all(targets >= 0, axis)
                sizes = ops.to_index(call.constant(targets.shape[axis]))
                call.require(
                    ~ops.all(rows) | (ops.sum(rows) == 0), sizes, "rows of 0s and a 1", hint
                )
            return None
        field = ("class_axis", self.class_axis)
        axis = find_axis(call.name, field, targets.shape, fits, lambda: "it holds distributions")
        if one_hot is None:
            sums = ops.sum(call.floating(targets), axis)
            counted = call.counted(sums.shape)
            plausible = ~(sums > 1.05) if counted is None else ~(sums > 1.05) | ~counted
            call.require(plausible, sums, "targets whose rows do not sum to 1", hint)
        return axis


class CosineClassifier(Classifier):
    """A classifier on the cosines between an embedding and each class's weight."""

    use_bias: ClassVar[bool] = False  # type: ignore[misc]

    def head(self) -> heads.Head:
        return heads.Cosine(self.embedding_dim, self.n_classes)
