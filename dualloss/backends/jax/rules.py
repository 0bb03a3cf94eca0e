"""Derivative rules that XLA compiles far better than what autodiff derives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from dualloss.backends.jax.reductions import all, is_large_on_one_cpu, spread
from dualloss.backends.shared import Gram, GramForms
from dualloss.frameworks import Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_slopes(function: Any, slopes: Any, x: Array) -> Any:
    return function(x)


@with_slopes.defjvp
def _slopes_jvp(function: Any, slopes: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    changes = tuple([slope * tangents[0] for slope in slopes(*primals)])
    return with_slopes(function, slopes, *primals), changes


softmax = jax.custom_jvp(lambda plain, x, axis, counted: plain(x, axis, counted), (0, 2))


@softmax.defjvp
def _softmax_jvp(plain: Any, axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, counted), dx = primals, tangents[0]
    p, dx = softmax(plain, x, axis, counted), dx if counted is None else jnp.where(counted, dx, 0)
    return p, p * (dx - spread(jnp.sum(p * dx, axis, keepdims=True), axis, x.shape[axis]))


def gram(plain: GramForms, vectors: list[Array]) -> Gram:
    """Where a branch is cheaper than a pass over the vectors, moderate ones are not rescaled."""
    branches = is_large_on_one_cpu(vectors[0].shape)
    return _gram(plain, vectors) if branches else plain.rescaled(vectors)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gram(plain: GramForms, vectors: list[Array]) -> Gram:
    products = plain.unscaled(vectors)
    squares = products[: len(vectors)]
    quick = [jnp.ones_like(square) for square in squares], products
    low, high = plain.moderate
    are_moderate = jnp.stack([all((x > low) & (x < high), None) for x in squares]).all()
    return jax.lax.cond(are_moderate, lambda _: quick, plain.rescaled, vectors)  # type: ignore[no-any-return]


@_gram.defjvp
def _gram_jvp(plain: GramForms, primals: Any, tangents: Any) -> tuple[Gram, Any]:
    units, products = _gram(plain, *primals)

    def in_units(vectors: list[Array]) -> list[Array]:
        return plain.unscaled([x / u[..., None] for x, u in zip(vectors, units, strict=True)])

    changes = jax.jvp(in_units, primals, tangents)[1]
    return (units, products), ([jnp.zeros_like(unit) for unit in units], changes)
