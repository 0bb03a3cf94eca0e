"""Lets specs that differ only in their numbers share one compiled program.

The first spec of its kind keeps its numbers as constants, which compilers can make use of. In later
ones, the numbers that have been seen to change become inputs.
"""

import functools
import logging
from typing import Any

from dualloss import tree
from dualloss.engine.job import Job

_TRIALS = 2
logger = logging.getLogger("dualloss")


class _Kind:
    """What is known of the specs that share one skeleton."""

    def __init__(self) -> None:
        self.first: dict[str, Any] | None = None
        self.changing: set[str] = set()
        self.trials, self.takes_arrays = 0, True


@functools.lru_cache(maxsize=256)
def _kind(skeleton: Any) -> _Kind:
    return _Kind()


@functools.lru_cache(maxsize=256)
def _split(spec: Any) -> tuple[Any, dict[str, float]]:
    numbers, kind = spec.numbers(), _kind(spec.skeleton())
    first = kind.first = kind.first or numbers
    kind.changing |= {path for path, value in numbers.items() if value != first[path]}
    inputs = {path: x for path, x in numbers.items() if path in kind.changing and _may_round(x)}
    if numbers == first or not inputs:
        return spec, {}
    if kind.takes_arrays and kind.trials < _TRIALS and not is_built_in(spec):
        kind.trials, kind.takes_arrays = kind.trials + 1, _is_the_same_with_arrays(spec, inputs)
    if not kind.takes_arrays:
        logger.info("%s needs plain numbers, and compiles for each", type(spec).__name__)
        return spec, {}
    return spec.with_numbers(dict.fromkeys(inputs, ...)), inputs


def _may_round(value: float) -> bool:
    """To float32, which loses the digits of 1 − x near 1. A 0 lets a formula skip a term."""
    return 1e-30 < abs(value) < 1e30 and not 0 < abs(1 - value) < 4e-3


def is_built_in(spec: Any) -> bool:
    terms = spec.children().values() or [spec]
    return all(type(term).__module__.startswith("dualloss.losses.") for term in terms)


def _is_the_same_with_arrays(spec: Any, inputs: dict[str, float]) -> bool:
    """A user's formula may treat a float and an array differently. Try it on its own examples."""
    import numpy as np

    def narrow(x: Any) -> Any:
        return x.astype(np.float32) if x.dtype == np.float64 else x

    twin = spec.with_numbers({path: np.asarray(x, np.float32) for path, x in inputs.items()})
    try:
        examples = tree.map_leaves(narrow, dict(enumerate(spec.examples(np.random.default_rng(0)))))
        params = spec.init(0)
        values = [each(*examples.values(), params=params) for each in (twin, spec)]
    except Exception:
        return False
    return bool(np.sum(np.abs(values[0] - values[1])) <= 1e-5 * np.sum(np.abs(values[1])))


def generalised(job: Job) -> tuple[Job, list[float]]:
    """A job that serves other specs too, and the further leaves that make it this one."""
    keys, children = job.structure
    spec, inputs = (job.spec, {}) if "fields" in keys else _split(job.spec)
    if not inputs:
        return job, []
    structure = (*keys, "fields"), (*children, (tuple(inputs), (None,) * len(inputs)))
    return job._replace(spec=spec, structure=structure), list(inputs.values())
