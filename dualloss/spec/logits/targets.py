"""Finds the class axis, and reads class targets given as labels or as distributions."""

from collections.abc import Callable
from typing import Any

from dualloss import ops
from dualloss.frameworks import Array, Shape
from dualloss.spec.call import ROUNDING, Call, both, keep, squeezed
from dualloss.spec.fields import PROBABILITY

TARGET_SHAPES = "(labels have no class axis, or one of size 1; distributions have a whole one)"


def find_axis(
    loss: str,
    field: tuple[str, int | None],
    shape: Shape,
    fits: Callable[[int], Any],
    describe: Callable[[], str],
) -> int:
    """The axis that `field` names; unset, whichever of axis 1 and the last alone `fits`."""
    name, axis = field
    ndim = len(shape)
    if ndim == 0 or (axis is not None and not -ndim <= axis < ndim):
        raise ValueError(f"{loss}: {name} is {axis}, but the input's shape is {tuple(shape)}")
    candidates = [axis % ndim] if axis is not None else [1, ndim - 1] if ndim > 2 else [ndim - 1]
    fitting = [candidate for candidate in candidates if fits(candidate)]
    if len(fitting) == 1:
        return fitting[0]
    facts = f"the input's shape is {tuple(shape)} and {describe()}"
    if fitting:
        raise ValueError(
            f"{loss}: {facts}, which fits both axis 1 and the last axis; set {name}=1 or {name}=-1"
        )
    tried = " or ".join([str(candidate) for candidate in candidates])
    raise ValueError(f"{loss}: {facts}, which does not fit with {name} at {tried}")


def without(shape: Shape, axis: int) -> Shape:
    return tuple(shape[:axis]) + tuple(shape[axis + 1 :])


def targets_fit(targets: Array, shape: Shape, axis: int, n_classes: int) -> bool:
    """Whether `targets` are labels or distributions for an input of `shape`."""
    given = tuple(targets.shape)
    if len(given) != len(shape):
        return given == without(shape, axis)
    return without(given, axis) == without(shape, axis) and given[axis] in (n_classes, 1)


def without_unit_axis(targets: Array, ndim: int, axis: int) -> Array:
    """Labels for an input of `ndim` axes lose a class axis of size 1, as MONAI's have."""
    return squeezed(targets, axis) if targets.ndim == ndim and targets.shape[axis] == 1 else targets


def require_a_batch_or_an_axis(call: Call, x: Array, targets: Array, is_known: bool) -> None:
    """Two like vectors could be one example's classes, or a batch with one logit for each."""
    if x.ndim == targets.ndim == 1 and not is_known:
        raise ValueError(
            f"{call.name}: the input has the one axis {tuple(x.shape)}. If that holds the classes "
            "of one example, set class_axis=0. For one logit an example, use a sigmoid, as BCE does"
        )


def in_range(labels: Array) -> Array:
    """Labels that can index a table: an example that does not count gets class 0."""
    return ops.where(labels < 0, 0, labels)


class Targets:
    """Checked targets. An example that does not count has label −1, or a row of zeros."""

    def __init__(
        self,
        call: Call,
        targets: Array,
        n_classes: int | None,
        axis: int | None,
        ignore_index: int | None,
        probabilities: bool = True,
    ) -> None:
        """`axis` is the class axis of a distribution; None for labels."""
        self.n_classes, self.axis = n_classes, axis
        self.labels: Array | None = None
        self.distribution: Array | None = None
        self.shape = tuple(targets.shape) if axis is None else without(targets.shape, axis)
        """The shape of the examples."""
        self.counted = call.counted(self.shape)
        if axis is None:
            self._read_labels(call, targets, ignore_index)
        elif probabilities:
            self._read_distribution(call, targets, axis, ignore_index)
        else:
            self.distribution = keep(self.counted_along(axis), call.floating(targets))

    def _read_labels(self, call: Call, given: Array, ignore_index: int | None) -> None:
        if self.n_classes is not None:
            call.require_room_for(self.n_classes - 1, given, "targets")
        is_floating = ops.is_floating(given)
        labels = call.floating(given) if is_floating else ops.to_index(given)
        last = -1 if self.n_classes is None or is_floating else self.n_classes - 1
        ignores_none = ignore_index is None or ignore_index < 0
        if self.counted is None and ignores_none and ops.is_known_within(labels, 0, last):
            self.labels = labels
            return
        if ignore_index is not None:
            self.counted = both(self.counted, labels != ignore_index)
        labels = keep(self.counted, labels)
        valid = labels >= 0
        expected = "be class indices"
        if self.n_classes is not None:
            valid = valid & (labels < self.n_classes)
            expected += ", from 0 to one less than the number of classes"
            expected += f" ({self.n_classes})" if call.context.raises else ""
        if is_floating:
            valid = valid & (ops.floor(labels) == labels)
        # `torch.compile` may hold these numbers as symbols, which it cannot format.
        expected += (
            f", or ignore_index ({ignore_index})" if call.context.raises else ", or ignore_index"
        )
        call.require(valid, labels, "targets", expected)
        # A gather with a bad index wraps, clamps or aborts the process.
        self.labels = ops.cast(ops.where(valid, labels, 0), "int32")
        if self.counted is not None:
            # One small array holds both, as compiled code reads them again for every class.
            self.labels = ops.computed_once(keep(self.counted, self.labels, -1))
            self.counted = self.labels >= 0

    def _read_distribution(self, call: Call, given: Array, axis: int, ignore: int | None) -> None:
        t = call.floating(given)
        if ignore is not None and 0 <= ignore < t.shape[axis]:
            ignored_class = ops.sum(ops.slice_axis(t, axis, ignore, ignore + 1), axis)
            self.counted = both(self.counted, ~(ops.abs(ignored_class - 1) <= ROUNDING))
        t = keep(self.counted_along(axis), t)
        self.distribution = call.within(
            PROBABILITY, t, given, "targets", " where they are per class"
        )

    def counted_along(self, axis: int) -> Array | None:
        """The mask, with room for a class axis."""
        return None if self.counted is None else ops.expand_dims(self.counted, axis)

    def per_class(self, call: Call, axis: int) -> Array:
        """The targets with a class axis at `axis`."""
        if self.axis is not None:
            return ops.moveaxis(self.distribution, self.axis, axis)
        assert self.n_classes is not None
        return call.floating(ops.one_hot(self.labels, self.n_classes, axis))

    def shares(self, weights: Array | None) -> tuple[Array, Array]:
        """w·t, shaped as the targets are, and each example's sum of it. None stands for 1."""
        if self.axis is None:
            own = (
                None
                if weights is None
                else ops.take(
                    weights, self.labels if self.counted is None else in_range(self.labels)
                )
            )
            return own, own
        shares: Array = self.distribution
        if weights is not None:
            shares = shares * ops.along(weights, self.axis, shares.ndim)
        return shares, ops.sum(shares, self.axis)
