"""JAX: every call goes through `jit`. Op by op, XLA would compile more and run slower."""

import contextlib
import functools
import operator
from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp

from dualloss import tuning
from dualloss.backends.jax.groups import MeshAxis
from dualloss.engine.jax import sharded
from dualloss.engine.jax.checks import reported
from dualloss.engine.job import Context, Job
from dualloss.engine.variants import generalised
from dualloss.frameworks import Array, is_number, wraps_jax_array

_MOST_PROGRAMS = 256


def run(job: Job, leaves: list[Any]) -> Any:
    leaves = [x.__jax_array__() if wraps_jax_array(x) else x for x in leaves]
    leaves = [
        leaf if isinstance(leaf, jax.Array) or is_number(leaf) else _from_host(job, leaves, index)
        for index, leaf in enumerate(leaves)
    ]
    shardings = sharded.shardings_of(leaves)
    if tuning.fuse_mode() == "never":
        result, ok = _evaluate(job, shardings, leaves)
    else:
        result, ok = _run_compiled(job, shardings, leaves)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in (ok, *leaves))
    if ok is not None and not traced and _on_cpu(ok) and not ok:
        if shardings is not None:
            raise ValueError(job.out_of_range())
        job.evaluate([jnp.asarray(leaf) for leaf in leaves], Context(raises=True))
    return result


def _from_host(job: Job, leaves: list[Any], index: int) -> Array:
    array = job.as_numpy(leaves, index)
    if (
        array.dtype.kind in "iu"
        and (array.astype(jax.dtypes.canonicalize_dtype(array.dtype)) != array).any()
    ):
        raise ValueError(
            f"{type(job.spec).__name__}: {job.name_of(index)} must fit in 32 bits unless "
            f"jax_enable_x64 is set, got {abs(array).max()}"
        )
    return array


def _run_compiled(job: Job, shardings: Any, leaves: list[Any]) -> Any:
    general, numbers = generalised(job)
    shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
    if numbers:
        layouts = shardings and (*shardings, *[None] * len(numbers))
        with contextlib.suppress(Exception):  # it needs plain numbers, or will raise again below
            return _program(general, layouts, shapes, tuning.current)([*leaves, *numbers])
    return _program(job, shardings, shapes, tuning.current)(leaves)


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _program(job: Job, shardings: Any, shapes: Any, settings: tuning.Tuning) -> Any:
    """A `jit` for each, since JAX frees a function's programs only along with the function."""

    def loss(leaves: list[Any]) -> Any:
        return _evaluate(job, shardings, leaves)

    return jax.jit(loss)


def _evaluate(job: Job, shardings: Any, leaves: list[Any]) -> Any:
    """The result, and whether every check passed."""
    # The formulas broadcast and promote on purpose, whatever the user's code is held to.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        arrays = [jnp.asarray(leaf) for leaf in leaves]
        result, ok = sharded.partitioned(_on_each_device, job, shardings, arrays)
        return result, ok if ok is None else reported(ok, job.out_of_range())


def _on_each_device(job: Job, arrays: list[Array]) -> Any:
    def checked(arrays: list[Array]) -> tuple[Any, Array | None]:
        groups = [None if name is None else MeshAxis(name) for name in (job.over, job.classes_over)]
        context = Context(None, False, *groups)
        result = job.evaluate(arrays, context)
        if context.ok is not None:
            context.ok = functools.reduce(operator.and_, starmap(reported, context.requirements))
        if context.ok is not None and job.over is not None:
            context.ok = context.group.sum((~context.ok).astype(jnp.int32)) == 0
        return context.poison(result), context.ok

    if job.method == "_loss" and job.spec.is_elementwise() and jax.default_backend() == "cpu":
        # XLA's CPU backend writes out whatever the value and the gradient share. Computing it
        # twice is quicker.
        return jax.checkpoint(checked)(arrays)
    return checked(arrays)


def _on_cpu(array: Array) -> bool:
    return array.is_fully_addressable and all(d.platform == "cpu" for d in array.devices())
