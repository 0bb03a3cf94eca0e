"""Linear maps whose transposes XLA compiles better than those that JAX derives."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from dualloss.frameworks import Array


def linear_map(name: str, apply: Any, shape_of: Any, transpose: Any) -> Callable[..., Array]:
    """`apply`, with a transpose of its own. Only a primitive keeps forward mode and `vmap`.

    Its options count axes from the end, so that they stay put under `vmap`.
    """
    try:
        return _primitive(name, apply, shape_of, transpose)
    except (ImportError, AttributeError, TypeError):  # JAX does not promise to keep these names
        return apply  # type: ignore[no-any-return]


def _primitive(name: str, apply: Any, shape_of: Any, transpose: Any) -> Callable[..., Array]:
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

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
    return primitive.bind
