"""JAX: every call goes through `jit`. Op by op, XLA would compile more and run slower."""

from typing import Any

import jax
import jax.numpy as jnp

from dualloss import tuning
from dualloss.engine.job import Context, Job
from dualloss.ops.dispatch import Array, is_number


def run(job: Job, leaves: list[Any]) -> Any:
    leaves = [
        leaf if isinstance(leaf, jax.Array) or is_number(leaf) else job.as_numpy(leaves, index)
        for index, leaf in enumerate(leaves)
    ]
    evaluate = _evaluate if tuning.fuse_mode() == "never" else _evaluate_jitted
    result, ok = evaluate(job, tuning.current, leaves)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in (ok, *leaves))
    if ok is not None and not traced and _on_cpu(ok) and not ok:
        job.evaluate([jnp.asarray(leaf) for leaf in leaves], Context(raises=True))
    return result


def _evaluate(job: Job, settings: tuning.Tuning, leaves: list[Any]) -> tuple[Any, Array | None]:
    """`settings` is here for the cache of `jit`, which must tell them apart."""

    def checked(arrays: list[Array]) -> tuple[Any, Array | None]:
        context = Context()
        return context.poison(job.evaluate(arrays, context)), context.ok

    if job.method == "_loss" and job.spec.is_elementwise() and jax.default_backend() == "cpu":
        # XLA's CPU backend writes out whatever the value and the gradient share. Computing it
        # twice is quicker.
        checked = jax.checkpoint(checked)
    # The formulas broadcast and promote on purpose, whatever the user's code is held to.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return checked([jnp.asarray(leaf) for leaf in leaves])


_evaluate_jitted = jax.jit(_evaluate, static_argnums=(0, 1))


def _on_cpu(array: Array) -> bool:
    return array.is_fully_addressable and all(d.platform == "cpu" for d in array.devices())
