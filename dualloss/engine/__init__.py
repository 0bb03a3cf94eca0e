"""Runs a spec's maths on the framework that its arrays belong to, plain or fused."""

import sys
from typing import Any

from dualloss.engine import tree
from dualloss.engine.job import Context, Job
from dualloss.ops.dispatch import framework_of

__all__ = ["Context", "is_compiling", "run", "tree"]


def run(
    spec: Any,
    method: str,
    arguments: dict[str, Any],
    options: tuple[Any, ...],
    over: Any,
    classes_over: Any,
) -> Any:
    """`spec.method(arguments, context, *options)`, less absent arguments, on one framework."""
    if over is None and classes_over is None and not is_compiling():
        plans = sys.modules.get("dualloss.engine.torch_plans")
        result = plans and plans.run_if_plain(spec, method, arguments, options)
        if result is not None:
            return result
    leaves: list[Any] = []
    structure = tree.flatten(tree.present(arguments), leaves)
    job = Job(spec, method, structure, options, over, classes_over)
    frameworks = [framework_of(leaf) for leaf in leaves]
    if "torch" in frameworks:
        if "jax" in frameworks:
            raise TypeError(
                f"{type(spec).__name__}: {job.name_of(frameworks.index('torch'))} is a torch "
                f"tensor and {job.name_of(frameworks.index('jax'))} a JAX array; "
                "expected arrays of one framework"
            )
        import dualloss.engine.torch_runner as torch_runner

        return torch_runner.run(job, leaves, leaves[frameworks.index("torch")].device)
    if "jax" in frameworks:
        import dualloss.engine.jax_runner as jax_runner

        return jax_runner.run(job, leaves)
    if over is not None or classes_over is not None:
        raise TypeError(
            f"{type(spec).__name__}: numpy arrays live on one device, and take no over="
        )
    import numpy as np

    arrays = [job.as_numpy(leaves, index) for index in range(len(leaves))]
    with np.errstate(all="ignore"):  # formulas pass through infinities on purpose
        result = job.evaluate(arrays, Context(raises=True))
    # `ops.where` may hand back one of its choices, and so an input.
    unreduced = method == "_loss" and not spec.is_reduced()
    shared = unreduced and any([np.may_share_memory(result, x) for x in arrays])
    return result.copy() if shared else result


def is_compiling() -> bool:
    """Under `torch.compile`, where looking at a Python number would compile for that value."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()
