"""The reference: numpy in float64, and its finite differences."""

from typing import Any, NamedTuple

import numpy as np

from dualloss import tree
from dualloss.backends import numpy as numpy_backend
from dualloss.engine import Context
from dualloss.ops import Array
from dualloss.spec import Spec
from dualloss.testing.cases import Case, is_floating

_STEP = 1e-6
_MOST_ENTRIES = 32


class Slopes(NamedTuple):
    """Finite differences at some entries of one flattened array."""

    entries: Array
    values: Array


def upstream_for(shape: tuple[int, ...]) -> Array:
    """The gradient that flows into the loss: never 1, and not the same for all examples."""
    return (0.75 + np.arange(np.prod(shape, dtype=int)) % 3 / 2).reshape(shape)


class HeldLoss:
    """A loss near one point, with each stop-gradient value held at what it is there."""

    def __init__(self, spec: Spec, arguments: dict[str, Any]) -> None:
        self._spec = spec
        self._held: list[Array] = []
        self.value = self._evaluate(arguments, self._record)

    def __call__(self, arguments: dict[str, Any]) -> Array:
        replay = iter(self._held)
        return self._evaluate(arguments, lambda _: next(replay))

    def _record(self, value: Array) -> Array:
        self._held.append(np.array(value))
        return value

    def _evaluate(self, arguments: dict[str, Any], on_stop_gradient: Any) -> Array:
        token = numpy_backend.on_stop_gradient.set(on_stop_gradient)
        context = Context(raises=True)
        context.forgives_rounding = False
        try:
            with np.errstate(all="ignore"):
                return self._spec._loss(arguments, context)
        finally:
            numpy_backend.on_stop_gradient.reset(token)


def finite_differences(spec: Spec, case: Case, state: dict[str, Any]) -> dict[str, Slopes]:
    """Central differences, which at a kink give the mean of its sides, as the ops do."""
    varied = tree.map_leaves(np.array, case.differentiable(spec))
    arguments = {**varied, **case.options, "state": state}
    loss = HeldLoss(spec, arguments)
    upstream = upstream_for(np.shape(loss.value))

    def slope(flat: Array, entry: int) -> float | None:
        original, sides = flat[entry], []
        try:
            for step in (_STEP, -_STEP):
                flat[entry] = original + step
                sides.append(loss(arguments))
        except ValueError:
            return None  # the step left the domain, as one past a probability of 1 does
        finally:
            flat[entry] = original
        return float(np.sum((sides[0] - sides[1]) * upstream)) / (2 * _STEP)

    slopes = {}
    for path, array in tree.by_path(varied).items():
        if not is_floating(array):
            continue
        # A zero vector has no direction: its slope is a convention, which no step can find.
        directed = (array != 0) | (array.any(-1, keepdims=True) if array.ndim > 1 else True)
        entries = np.random.default_rng(0).permutation(np.flatnonzero(directed))[:_MOST_ENTRIES]
        found = {i: value for i in entries if (value := slope(array.flat, i)) is not None}
        slopes[path] = Slopes(np.array(list(found), int), np.array(list(found.values())))
    return slopes
