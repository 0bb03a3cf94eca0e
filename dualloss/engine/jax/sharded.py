"""JAX on many devices: runs a job under `shard_map` when its arrays show how they are split."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from dualloss import tree
from dualloss.backends.jax.groups import may_be_sharded
from dualloss.engine.job import Job
from dualloss.frameworks import Array

_PER_EXAMPLE = ("inputs.", "mask", "sample_weight", "logits")
Evaluate = Callable[[Job, list[Array]], Any]


def shardings_of(leaves: list[Any]) -> tuple[NamedSharding | None, ...] | None:
    """What is known of each leaf's layout; None if no leaf is known to be split."""
    if not may_be_sharded():
        return None

    def split(leaf: Any) -> NamedSharding | None:
        traced = isinstance(leaf, jax.core.Tracer)
        sharding = getattr(jax.typeof(leaf) if traced else leaf, "sharding", None)
        return sharding if isinstance(sharding, NamedSharding) and any(sharding.spec) else None

    shardings = tuple(split(leaf) for leaf in leaves)
    return shardings if any(shardings) else None


def partitioned(evaluate: Evaluate, job: Job, shardings: Any, leaves: list[Array]) -> Any:
    """`evaluate(job, leaves)`, on each device's own part where that avoids gathering anything."""
    manual = jax.sharding.get_abstract_mesh().manual_axes
    if manual or (shardings is None and job.classes_over is None):
        return evaluate(job, leaves)
    shardings = shardings or [None] * len(leaves)
    mesh = next((each.mesh for each in shardings if each), jax.sharding.get_abstract_mesh())
    if mesh.empty:
        raise ValueError("classes_over= needs a mesh: call inside shard_map or jax.set_mesh")
    paths = tree.paths(job.structure)
    firsts = [each.spec[0] if each else None for each in shardings]
    per_example = [
        path.startswith(_PER_EXAMPLE) and x.ndim > 0 for path, x in zip(paths, leaves, strict=True)
    ]
    in_head = [path in job.spec.class_parameters("params.") for path in paths]
    classes = job.classes_over or next(
        (a for a, own in zip(firsts, in_head, strict=True) if a and own), None
    )
    aligned = all(
        len(x) == len(leaves[0]) for x, own in zip(leaves, per_example, strict=True) if own
    )
    batch = firsts[0] if aligned and job.spec.leads_with_examples(leaves[0].ndim) else None
    pooled = job.method in ("_count", "_updated_leaves") or (
        job.method == "_loss" and not job.spec.gives_each_example()
    )
    if not (classes or (batch and job.spec.works_in_blocks())):
        if not mesh.explicit_axes:
            return evaluate(job, leaves)
        # The formulas leave the layout of their temporaries to the compiler.
        layout = NamedSharding(mesh, P() if pooled or not job.spec.works_in_blocks() else P(batch))
        return jax.sharding.auto_axes(lambda x: evaluate(job, x), out_sharding=layout)(leaves)
    specs = [
        P(classes if head else batch if own else None) if x.ndim else P()
        for x, head, own in zip(leaves, in_head, per_example, strict=True)
    ]
    if mesh.explicit_axes:
        leaves = [
            jax.sharding.reshard(x, NamedSharding(mesh, spec))
            for x, spec in zip(leaves, specs, strict=True)
        ]
    local = job._replace(over=batch, classes_over=classes)
    return jax.shard_map(
        lambda *x: evaluate(local, list(x)),
        mesh=mesh,
        in_specs=tuple(specs),
        out_specs=(P() if pooled else P(batch), P()),
    )(*leaves)
