"""The log-sum-exp primitive on XLA: a scan over blocks of columns, recomputed for the gradient."""

import jax
import jax.numpy as jnp

from dualloss import tuning
from dualloss.ops.dispatch import Array
from dualloss.ops.product import Product, merge_logsumexp


def logsumexp(product: Product, row_ids: Array, column_ids: Array | None) -> tuple[Array, Array]:
    n_rows, n_columns = product.rows.shape[0], product.weight.shape[0]
    on_cpu = jax.default_backend() == "cpu"
    width = tuning.current.block_columns or max(256, (2**25 if on_cpu else 2**28) // n_rows)
    if n_columns <= width:
        return product.dense_logsumexp(row_ids, column_ids)

    @jax.checkpoint  # type: ignore[attr-defined]
    def over_block(block: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        weight, bias, ids = block
        return product._replace(weight=weight, bias=bias).dense_logsumexp(row_ids, ids)

    ids = jnp.arange(n_columns) if column_ids is None else column_ids
    columns = (product.weight, product.bias, ids)
    whole = n_columns - n_columns % width
    blocks = jax.tree.map(lambda x: x[:whole].reshape(-1, width, *x.shape[1:]), columns)
    shifts, rests = jax.lax.map(over_block, blocks)
    if whole < n_columns:
        shift, rest = over_block(jax.tree.map(lambda x: x[whole:], columns))
        shifts, rests = jnp.vstack([shifts, shift]), jnp.vstack([rests, rest])
    return merge_logsumexp(shifts, rests)
