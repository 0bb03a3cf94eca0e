"""Splits a head's parameters by class over the devices of a mesh."""

import math
from typing import Any

from dualloss import tree
from dualloss.frameworks import Array
from dualloss.lowered import Lowered
from dualloss.spec import Spec


def shard_classes(loss: Any, mesh: Any, axis: Any = None, *, params: Any = None) -> Any:
    """Split each head's weight and bias by class over one axis of `mesh`.

    Given a torch or NNX module, this replaces its parameters, so call it before you make the
    optimizer. Given a spec and its `params`, it returns them as JAX arrays. `axis` may be left out
    if the mesh has only one. In JAX it may be a tuple of axes.

    JAX splits only evenly, so there the classes are padded with rows that the loss ignores and
    that `save_checkpoint` drops.
    """
    if isinstance(loss, Lowered) and params is None:
        for path in loss.spec.class_parameters():
            *terms, name = path.split(".")
            owner = getattr(loss, terms[0]) if terms else loss
            owner._shard(name, mesh, axis)
        return loss
    spec = loss if isinstance(loss, Spec) else loss.spec
    leaves: list[Array] = []
    structure = tree.flatten(params, leaves)
    named = zip(tree.paths(structure), leaves, strict=True)
    heads = spec.class_parameters()
    return tree.unflatten(
        structure, [on_jax_mesh(x, mesh, axis) if path in heads else x for path, x in named]
    )


def on_jax_mesh(x: Array, mesh: Any, axis: Any) -> Array:
    import jax
    import numpy as np

    names = mesh.axis_names if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if (axis is None and len(names) > 1) or not set(names) <= set(mesh.axis_names):
        raise ValueError(f"axis must be one of the mesh's {mesh.axis_names}, got {axis!r}")
    padding = [(0, -len(x) % math.prod(mesh.shape[name] for name in names))]
    # On the host, so that no one device has to hold a padded copy.
    pad: Any = jax.numpy.pad if isinstance(x, jax.core.Tracer) else np.pad
    layout = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(axis or names[0]))
    return jax.device_put(pad(x, padding + [(0, 0)] * (x.ndim - 1)), layout)
