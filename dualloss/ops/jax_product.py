"""The log-sum-exp primitive on XLA: a scan over blocks of columns, recomputed for the gradient.

It has a `custom_jvp`, which JAX transposes for the backward pass; `custom_vjp` lacks forward mode.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dualloss import tuning
from dualloss.ops import jax_backend
from dualloss.ops.arrays import limits
from dualloss.ops.dispatch import Array
from dualloss.ops.product import Product, merge_logsumexp
from dualloss.ops.reductions import inverse_norm

Parts = tuple[Array, Array, Array | None, Array]
"""A product's rows, weight, bias and row scale."""


class Plan(NamedTuple):
    unit_weight: bool
    operand_dtype: str | None
    width: int


def logsumexp(product: Product, row_ids: Array, column_ids: Array | None) -> tuple[Array, Array]:
    n_rows, n_columns = product.rows.shape[0], product.weight.shape[0]
    block_size = 2**20 if jax.default_backend() == "cpu" else 2**28
    width = tuning.current.block_columns or _even_width(n_columns, max(256, block_size // n_rows))
    plan = Plan(product.unit_weight, product.operand_dtype, min(width, n_columns))
    ids = jnp.arange(n_columns) if column_ids is None else column_ids
    return _logsumexp(plan, product[:4], row_ids, ids)


def _even_width(n_columns: int, width: int) -> int:
    """A width near `width` that leaves no remainder, if any does: a remainder costs two copies."""
    fewest = -(-n_columns // width)
    counts = [count for count in range(fewest, 2 * fewest + 1) if n_columns % count == 0]
    return n_columns // counts[0] if counts else width


def _over_blocks(step: Callable[[Any, Any], Any], start: Any, columns: Any, width: int) -> Any:
    """Folds `step` over blocks of `columns`, a tree of arrays with one entry for each column."""
    n_columns = len(jax.tree.leaves(columns)[0])
    whole = n_columns - n_columns % width
    blocks = jax.tree.map(lambda x: x[:whole].reshape(-1, width, *x.shape[1:]), columns)
    total, _ = jax.lax.scan(lambda total, block: (step(total, block), None), start, blocks)
    return step(total, jax.tree.map(lambda x: x[whole:], columns)) if whole < n_columns else total


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _logsumexp(plan: Plan, parts: Parts, row_ids: Array, column_ids: Array) -> tuple[Array, Array]:
    rows, weight, bias, row_scale = parts

    def merged(so_far: tuple[Array, Array], block: Any) -> tuple[Array, Array]:
        weight, bias, ids = block
        product = Product(rows, weight, bias, row_scale, *plan[:2])
        pairs = zip(so_far, product.dense_logsumexp(row_ids, ids), strict=True)
        return merge_logsumexp(*map(jnp.stack, pairs))

    nothing = jnp.full_like(row_scale, -limits(rows).largest), jnp.zeros_like(row_scale)
    return _over_blocks(merged, nothing, (weight, bias, column_ids), plan.width)  # type: ignore[no-any-return]


@_logsumexp.defjvp
def _tangent(plan: Plan, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (rows, weight, bias, row_scale), row_ids, column_ids = primals
    d_rows, d_weight, d_bias, d_scale = tangents[0]
    shift, rest = _logsumexp(plan, *primals)
    scaled_rows, d_scaled_rows = jax.jvp(
        lambda x, scale: x * scale[:, None], (rows, row_scale), (d_rows, d_scale)
    )

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def change(block: Any) -> Array:
        """Σ E·d(logit) over one block, in two products of the size of the logits' own."""
        weight, d_weight, bias, d_bias, ids = block
        product = Product(rows, weight, bias, row_scale, *plan[:2])
        odds = jnp.exp(
            jnp.where(row_ids[:, None] == ids, -jnp.inf, product.matrix() - shift[:, None])
        )

        def effective(weight: Array) -> Array:
            weight = product.operand(weight)
            return weight * inverse_norm(weight, keepdims=True) if plan.unit_weight else weight

        pull, d_pull = (
            jax_backend.matmul(odds, each, plan.operand_dtype)
            for each in jax.jvp(effective, (weight,), (d_weight,))
        )
        total = jnp.sum(d_scaled_rows * pull + scaled_rows * d_pull, 1)
        if bias is None:
            return total
        finite_bias = jnp.where(bias == -jnp.inf, 0, bias)
        total += d_scale * jax_backend.matmul(odds, finite_bias, None)
        return total + row_scale * jax_backend.matmul(odds, d_bias, None)

    columns = (weight, d_weight, bias, d_bias, column_ids)
    start = jnp.zeros_like(rest)
    total = _over_blocks(lambda total, block: total + change(block), start, columns, plan.width)
    return (shift, rest), (jnp.zeros_like(shift), total * jnp.exp(-rest))
