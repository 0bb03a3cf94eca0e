"""Derivative rules that XLA compiles far better than what autodiff derives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from dualloss.ops.dispatch import Array
from dualloss.ops.jax_reductions import is_large_on_one_cpu, spread
from dualloss.ops.reductions import plain_softmax
from dualloss.ops.vectors import Gram, are_moderate, inner_products, rescaled_gram


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_slopes(function: Any, slopes: Any, x: Array) -> Any:
    return function(x)


@with_slopes.defjvp
def _slopes_jvp(function: Any, slopes: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    changes = tuple([slope * tangents[0] for slope in slopes(*primals)])
    return with_slopes(function, slopes, *primals), changes


softmax = jax.custom_jvp(plain_softmax, nondiff_argnums=(1,))


@softmax.defjvp
def _softmax_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, counted), dx = primals, tangents[0]
    p, dx = softmax(x, axis, counted), dx if counted is None else jnp.where(counted, dx, 0)
    return p, p * (dx - spread(jnp.sum(p * dx, axis, keepdims=True), axis, x.shape[axis]))


def gram(vectors: list[Array]) -> Gram:
    return _gram(vectors) if is_large_on_one_cpu(vectors[0].shape) else rescaled_gram(vectors)


@jax.custom_jvp
def _gram(vectors: list[Array]) -> Gram:
    products = inner_products(vectors)
    squares = products[: len(vectors)]
    plain = [jnp.ones_like(square) for square in squares], products
    return jax.lax.cond(are_moderate(squares), lambda _: plain, rescaled_gram, vectors)  # type: ignore[no-any-return]


@_gram.defjvp
def _gram_jvp(primals: tuple[list[Array]], tangents: tuple[list[Array]]) -> tuple[Gram, Any]:
    units, products = _gram(*primals)

    def in_units(vectors: list[Array]) -> list[Array]:
        return inner_products([x / u[..., None] for x, u in zip(vectors, units, strict=True)])

    changes = jax.jvp(in_units, primals, tangents)[1]
    return (units, products), ([jnp.zeros_like(unit) for unit in units], changes)
