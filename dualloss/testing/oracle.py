"""The reference: numpy in float64, and its finite differences."""

from typing import Any, NamedTuple

import numpy as np

from dualloss.engine import Context, tree
from dualloss.ops import Array, numpy_backend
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


def finite_differences(spec: Spec, case: Case, state: dict[str, Any]) -> dict[str, Slopes]:
    """Central differences, which at a kink give the mean of its sides, as the ops do."""
    arguments = tree.map_leaves(np.array, case.differentiable(spec))
    held: list[Array] = []

    def evaluate(on_stop_gradient: Any) -> float:
        token = numpy_backend.on_stop_gradient.set(on_stop_gradient)
        try:
            loss = spec._loss({**arguments, **case.options, "state": state}, Context(raises=True))
        finally:
            numpy_backend.on_stop_gradient.reset(token)
        return float(np.sum(loss * upstream_for(np.shape(loss))))

    def record(value: Array) -> Array:
        held.append(np.array(value))
        return value

    def shifted(flat: Array, entry: int, step: float) -> float | None:
        replay, original = iter(held), flat[entry]
        flat[entry] = original + step
        try:
            return evaluate(lambda _: next(replay))
        except ValueError:
            return None  # the step left the domain, as one past a probability of 1 does
        finally:
            flat[entry] = original

    slopes = {}
    with np.errstate(all="ignore"):
        evaluate(record)
        for path, array in tree.by_path(arguments).items():
            if not is_floating(array):
                continue
            # A zero vector has no direction: its slope is a convention, which no step can find.
            directed = (array != 0) | (array.any(-1, keepdims=True) if array.ndim > 1 else True)
            entries = np.random.default_rng(0).permutation(np.flatnonzero(directed))[:_MOST_ENTRIES]
            pairs = {i: [shifted(array.flat, i, step) for step in (_STEP, -_STEP)] for i in entries}
            inside = {i: pair for i, pair in pairs.items() if None not in pair}
            ahead, behind = np.reshape(list(inside.values()), (-1, 2)).T
            slopes[path] = Slopes(np.array(list(inside), int), (ahead - behind) / (2 * _STEP))
    return slopes
