"""The family of losses with one value for each example and its class."""

from typing import ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.call import Call, keep
from dualloss.spec.families.headed import Headed
from dualloss.spec.fields import NonNegative
from dualloss.spec.logits import heads
from dualloss.spec.logits.lazy import Logits
from dualloss.spec.logits.sources import Blend, EveryClass
from dualloss.spec.logits.targets import Targets, find_axis


class Classifier(Headed):
    """`formula` takes lazy `Logits` and returns each example's loss for its target class.

    Targets are labels, or distributions with a class axis. A distribution t gives Σ w·t·loss over
    the classes, with w the class weights, and the mean divides by Σ w·t.
    """

    class_weights: tuple[NonNegative, ...] | None = None

    per_class_fields: ClassVar[tuple[str, ...]] = ("class_weights",)

    is_affine: ClassVar[bool] = False
    """Whether the target enters the formula only as a multiple of `logits.cross_entropy()`, which
    makes soft targets cheaper. A subclass that writes its own formula must say so again."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "formula" in vars(cls) and "is_affine" not in vars(cls):
            cls.is_affine = False

    def formula(self, logits: Logits) -> Array:
        return super().formula()

    def penalty(self, logits: Logits, class_weights: Array) -> Array | None:
        """A further loss for each example, which the weight of its own class does not scale."""
        return None

    def terms_per_class(self, n_classes: int | None) -> tuple[int, ...] | None:
        """What an example of each class counts for in the mean, if not 1."""
        return None

    def evaluate(self, call: Call) -> Array:
        source, targets = self.read(call)
        class_weights = None if self.class_weights is None else call.constant(self.class_weights)
        shares, mass = targets.shares(class_weights)
        soft = targets.axis is not None
        if targets.axis is not None and self.is_affine:
            source = Blend(source, ops.moveaxis(shares, targets.axis, source.axis), mass)
        else:
            if targets.axis is not None:
                shares = ops.moveaxis(shares, targets.axis, 0)
                source = EveryClass(source, shares)
            source.weightless = _weightless(call, targets, shares)
        logits = Logits(source, lambda: targets.per_class(call, -1))
        values = self.formula(logits)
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
        if self.terms_per_class(targets.n_classes) is not None:
            mass = self._mass(call, targets)
        return call.reduce(self.reduction, values, targets.counted, mass)

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        axis = self._distribution_axis(call, call.inputs[0], one_hot)
        targets = self.targets_to_count(call, axis, self.listed_classes())
        return call.count(targets.shape, targets.counted, self._mass(call, targets))

    def _mass(self, call: Call, targets: Targets) -> Array | None:
        """What each example adds to the mean's denominator."""
        weights = self.terms_per_class(targets.n_classes)
        weights = None if weights is None else call.constant(weights)
        if self.class_weights is not None:
            weights = call.constant(self.class_weights) * (1 if weights is None else weights)
        return targets.shares(weights)[1]

    def _distribution_axis(self, call: Call, targets: Array, one_hot: bool | None) -> int | None:
        """The targets' class axis, or None if they are labels, judged without the logits."""
        n_classes = self.listed_classes()

        def fits(axis: int) -> bool:
            return bool(targets.shape[axis] == n_classes if n_classes else targets.shape[axis] > 1)

        axes = [self.class_axis] if self.class_axis is not None else [1, -1]
        axes = [axis for axis in axes if -targets.ndim <= axis < targets.ndim and fits(axis)]
        if one_hot is False or (one_hot is None and (targets.ndim < 2 or not axes)):
            return None
        field = ("class_axis", self.class_axis)
        if one_hot is None:
            _require_no_doubt(call, targets, axes)
            if not ops.is_floating(targets):
                return None
        return find_axis(call.name, field, targets.shape, fits, lambda: "it holds distributions")


def _require_no_doubt(call: Call, targets: Array, axes: list[int]) -> None:
    """Floating targets must look like distributions, and integer ones must not."""
    fitting = []
    for axis in axes:
        sums = ops.sum(call.floating(targets), axis)
        if not ops.is_floating(targets):
            fitting.append(ops.all(targets >= 0) & ops.all(sums <= 1) & ops.any(sums == 1))
        elif call.mask is None or call.mask.shape[1:] == sums.shape[1 : call.mask.ndim]:
            fitting.append(ops.all(keep(call.counted(sums.shape), ops.abs(sums - 1)) < 0.05))
    looks_one_hot = ops.any(ops.stack(fitting)) if fitting else ops.any(targets != targets)
    expected = "come with one_hot=True or False: they could be labels or one-hot rows"
    call.require(looks_one_hot == ops.is_floating(targets), None, "targets", expected)


def _weightless(call: Call, targets: Targets, shares: Array | None) -> Array | None:
    weights = call.weights(targets.shape, targets.counted)
    if weights is None:
        return None if shares is None else shares == 0
    return weights == 0 if shares is None else (weights == 0) | (shares == 0)


class CosineClassifier(Classifier):
    """A classifier on the cosines between an embedding and each class's weight."""

    use_bias: ClassVar[bool] = False  # type: ignore[misc]

    def head(self) -> heads.Head:
        return heads.Cosine(self.embedding_dim, self.n_classes)
