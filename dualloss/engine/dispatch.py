"""Picks the runner for a call's arrays."""

import sys
from collections.abc import Callable
from typing import Any

from dualloss import tree
from dualloss.engine.job import Job
from dualloss.frameworks import framework_of, is_compiling

Runner = Callable[[Job, list[Any]], Any]


def run(
    spec: Any,
    method: str,
    arguments: dict[str, Any],
    options: tuple[Any, ...],
    over: Any,
    classes_over: Any,
) -> Any:
    """`spec.method(arguments, context, *options)`, less absent arguments, on one framework."""
    if spec.holds_arrays:  # as a pytree's leaves
        spec, arguments = spec.skeleton()[0], {**arguments, "fields": spec.numbers()}
    if over is None and classes_over is None and not is_compiling():
        plans = sys.modules.get("dualloss.engine.torch.plans")
        result = plans and plans.run_if_plain(spec, method, arguments, options)
        if result is not None:
            return result
    leaves: list[Any] = []
    structure = tree.flatten(tree.present(arguments), leaves)
    job = Job(spec, method, structure, options, over, classes_over)
    return runner_of(job, leaves)(job, leaves)


def runner_of(job: Job, leaves: list[Any]) -> Runner:
    frameworks = [framework_of(leaf) for leaf in leaves]
    if "torch" in frameworks and "jax" in frameworks:
        raise TypeError(
            f"{type(job.spec).__name__}: {job.name_of(frameworks.index('torch'))} is a torch "
            f"tensor and {job.name_of(frameworks.index('jax'))} a JAX array; "
            "expected arrays of one framework"
        )
    if "torch" in frameworks:
        import dualloss.engine.torch.runner as torch_runner

        return torch_runner.run
    if "jax" in frameworks:
        import dualloss.engine.jax.runner as jax_runner

        return jax_runner.run
    import dualloss.engine.numpy as numpy_runner

    return numpy_runner.run
