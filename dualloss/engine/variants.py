"""Lets specs that differ only in their numbers share one compiled program.

The first spec of its kind keeps its numbers as constants, which compilers can make use of. In later
ones, the numbers that have been seen to change become inputs.
"""

import functools
from typing import Any

from dualloss.engine.job import Job


class _Kind:
    def __init__(self) -> None:
        self.first: dict[str, Any] | None = None
        self.changing: set[str] = set()


@functools.lru_cache(maxsize=256)
def _kind(skeleton: Any) -> _Kind:
    return _Kind()


@functools.lru_cache(maxsize=256)
def _split(spec: Any) -> tuple[Any, dict[str, float]]:
    numbers, kind = spec.numbers(), _kind(spec.skeleton())
    first = kind.first = kind.first or numbers
    kind.changing |= {path for path, value in numbers.items() if value != first[path]}
    # A 0 lets a formula skip a term, and float32 may not hold a very small or large number.
    inputs = {
        path: value
        for path, value in numbers.items()
        if path in kind.changing and numbers != first and 1e-30 < abs(value) < 1e30
    }
    return spec.with_numbers(dict.fromkeys(inputs, ...)) if inputs else spec, inputs


def generalised(job: Job) -> tuple[Job, list[float]]:
    """A job that serves other specs too, and the further leaves that make it this one."""
    keys, children = job.structure
    spec, inputs = (job.spec, {}) if "fields" in keys else _split(job.spec)
    if not inputs:
        return job, []
    structure = (*keys, "fields"), (*children, (tuple(inputs), (None,) * len(inputs)))
    return job._replace(spec=spec, structure=structure), list(inputs.values())
