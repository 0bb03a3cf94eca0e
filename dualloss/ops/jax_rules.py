"""Derivative rules that XLA compiles far better than what autodiff derives."""

from typing import Any

import jax
import jax.numpy as jnp

from dualloss.ops.dispatch import Array
from dualloss.ops.elementwise import Logistic, plain_log_cosh, plain_logistic
from dualloss.ops.jax_reductions import on_one_cpu, spread
from dualloss.ops.reductions import plain_softmax
from dualloss.ops.vectors import Gram, are_moderate, inner_products, rescaled_gram

logistic = jax.custom_jvp(plain_logistic)
log_cosh = jax.custom_jvp(plain_log_cosh)
softmax = jax.custom_jvp(plain_softmax, nondiff_argnums=(1,))
RULES: dict[Any, Any] = {plain_logistic: logistic, plain_log_cosh: log_cosh, plain_softmax: softmax}

log_cosh.defjvps(lambda dx, _, x: jnp.tanh(x) * dx)


@logistic.defjvp
def _logistic_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Logistic, Logistic]:
    odds, (dx,) = logistic(*primals), tangents
    dp = odds.p * odds.q * dx
    return odds, Logistic(p=dp, q=-dp, log_p=odds.q * dx, log_q=-odds.p * dx)


@softmax.defjvp
def _softmax_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, counted), dx = primals, tangents[0]
    p, dx = softmax(x, axis, counted), dx if counted is None else jnp.where(counted, dx, 0)
    return p, p * (dx - spread(jnp.sum(p * dx, axis, keepdims=True), axis, x.shape[axis]))


def gram(vectors: list[Array]) -> Gram:
    large = vectors[0].size >= 2**16
    return _gram(vectors) if large and on_one_cpu() else rescaled_gram(vectors)


@jax.custom_jvp
def _gram(vectors: list[Array]) -> Gram:
    products = inner_products(vectors)
    plain = [jnp.ones_like(products[0])] * len(vectors), products
    moderate = are_moderate(products[: len(vectors)])
    return jax.lax.cond(moderate, lambda _: plain, rescaled_gram, vectors)  # type: ignore[no-any-return]


@_gram.defjvp
def _gram_jvp(primals: tuple[list[Array]], tangents: tuple[list[Array]]) -> tuple[Gram, Any]:
    units, products = _gram(*primals)

    def in_units(vectors: list[Array]) -> list[Array]:
        return inner_products([x / u[..., None] for x, u in zip(vectors, units, strict=True)])

    changes = jax.jvp(in_units, primals, tangents)[1]
    return (units, products), ([jnp.zeros_like(unit) for unit in units], changes)
