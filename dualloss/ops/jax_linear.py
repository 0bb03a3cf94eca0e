"""Linear maps whose transposes XLA compiles better than those that JAX derives."""

from typing import Any

import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from dualloss.ops.dispatch import Array


def linear_primitive(name: str, apply: Any, shape_of: Any, transpose: Any) -> Primitive:
    """A linear map with a transpose of its own. Only a primitive keeps forward mode and `vmap`.

    Its options count axes from the end, so that they stay put under `vmap`.
    """
    primitive = Primitive(f"dualloss_{name}")

    def batched(arrays: list[Array], axes: list[int], **options: Any) -> tuple[Array, int]:
        return primitive.bind(jnp.moveaxis(arrays[0], axes[0], 0), **options), 0

    primitive.def_impl(apply)
    primitive.def_abstract_eval(
        lambda x, **options: x.update(shape=shape_of(x.shape, **options), weak_type=False)
    )
    ad.deflinear2(primitive, lambda upstream, _, **options: [transpose(upstream, **options)])
    batching.primitive_batchers[primitive] = batched
    mlir.register_lowering(primitive, mlir.lower_fun(apply, multiple_results=False))
    return primitive
