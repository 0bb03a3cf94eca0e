"""The log-sum-exp primitive in JAX: a scan over blocks of columns, recomputed for the gradient.

It has a `custom_jvp`, which JAX transposes for the backward pass; `custom_vjp` lacks forward mode.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dualloss import tuning
from dualloss.backends.jax import backend as jax_backend
from dualloss.backends.jax.groups import may_be_sharded
from dualloss.frameworks import Array
from dualloss.ops.arrays import limits
from dualloss.ops.reductions import merge_logsumexp
from dualloss.ops.vectors import inverse_norm
from dualloss.primitives.jax import tiles
from dualloss.primitives.shared.blocking import odds_fit
from dualloss.primitives.shared.dense import Dense, with_picked

Parts = tuple[Array, Array, Array | None, Array]
"""A product's rows, weight, bias and row scale."""
Picks = tuple[Array | None, Array | None]
"""Its picked rows and their slots."""


class Blocking(NamedTuple):
    unit_weight: bool
    operand_dtype: str | None
    width: int
    tiled: bool
    """Whether the Triton kernel computes the exponentials."""
    keep: bool
    """Whether all of them are kept for the backward pass."""


def logsumexp(product: Dense, row_ids: Array) -> tuple[Array, Array]:
    n_rows, n_columns = product.rows.shape[0], product.weight.shape[0]
    block_size = 2**20 if jax.default_backend() == "cpu" else 2**27
    shards = math.gcd(n_columns, jax.device_count()) if may_be_sharded() else 1
    even = shards * _even_width(n_columns // shards, max(256, block_size // n_rows // shards))
    width = tuning.current.block_columns or even
    operands = product[:4], row_ids, jnp.arange(n_columns), (product.picked, product.slots)
    how = Blocking(product.unit_weight, product.operand_dtype, min(width, n_columns), False, False)
    in_xla = functools.partial(_logsumexp, how)
    if not tiles.serves(product):
        return in_xla(*operands)
    keep = odds_fit(product, True, (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"))
    in_triton = functools.partial(_logsumexp, how._replace(tiled=True, keep=keep))
    # Only the compiler knows where a traced array lives.
    elsewhere = in_triton if tuning.current.triton else in_xla
    return jax.lax.platform_dependent(*operands, cuda=in_triton, default=elsewhere)  # type: ignore[no-any-return]


def _even_width(n_columns: int, width: int) -> int:
    """A width near `width` that leaves no remainder, if any does: a remainder costs two copies."""
    fewest = -(-n_columns // width)
    counts = [count for count in range(fewest, 2 * fewest + 1) if n_columns % count == 0]
    return n_columns // counts[0] if counts else width


def _zeros_for(parts: Parts, *ids: Array) -> Array:
    """One zero a row. Under `shard_map`, a scan's carry must vary wherever any input does."""
    firsts = [
        jnp.zeros_like(x[(0,) * x.ndim], parts[0].dtype) for x in jax.tree.leaves((parts, ids))
    ]
    return sum(firsts, jnp.zeros_like(parts[3]))


def _over_blocks(step: Callable[[Any, Any], Any], start: Any, columns: Any, width: int) -> Any:
    """Folds `step` over blocks of `columns`, a tree of arrays with one entry for each column."""
    n_columns = len(jax.tree.leaves(columns)[0])
    whole = n_columns - n_columns % width

    def in_blocks(x: Array) -> Array:
        if may_be_sharded():  # each block takes columns from every shard, so none has to move
            return x[:whole].reshape(width, -1, *x.shape[1:]).swapaxes(0, 1)
        return x[:whole].reshape(-1, width, *x.shape[1:])

    blocks = jax.tree.map(in_blocks, columns)
    total, _ = jax.lax.scan(lambda total, block: (step(total, block), None), start, blocks)
    return step(total, jax.tree.map(lambda x: x[whole:], columns)) if whole < n_columns else total


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _logsumexp(
    how: Blocking, parts: Parts, row_ids: Array, column_ids: Array, picks: Picks
) -> tuple[Array, Array]:
    rows, weight, bias, row_scale = parts

    def merged(so_far: tuple[Array, Array], block: Any) -> tuple[Array, Array]:
        weight, bias, ids = block
        product = Dense(rows, weight, bias, row_scale, *how[:2])
        if how.tiled:
            new = tiles.tiled(product, row_ids, ids).logsumexp()
        else:
            new = product.dense_logsumexp(row_ids, ids)
        return merge_logsumexp(*map(jnp.stack, zip(so_far, new, strict=True)))

    zeros = _zeros_for(parts, row_ids, column_ids)
    nothing = zeros - limits(rows).largest, zeros
    return _over_blocks(merged, nothing, (weight, bias, column_ids), how.width)  # type: ignore[no-any-return]


@_logsumexp.defjvp
def _tangent(how: Blocking, primals: Any, tangents: Any) -> tuple[Any, Any]:
    parts, row_ids, column_ids, (_, slots) = primals
    (rows, weight, bias, row_scale), (d_rows, d_weight, d_bias, d_scale) = parts, tangents[0]
    d_picked = tangents[3][0]
    if how.keep:
        shift, rest, odds = _kernel(how, parts, row_ids, column_ids, None)
        d_weight = with_picked(d_weight, d_picked, slots)
        total = _change(how, odds, parts, (d_rows, d_weight, d_bias, d_scale))
    else:
        shift, rest = _logsumexp(how, *primals)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def in_block(columns: Any) -> Any:
            weight, bias, d_weight, d_bias, ids, slots = columns
            parts = (rows, weight, bias, row_scale)
            if how.tiled:
                odds = _kernel(how, parts, row_ids, ids, shift)[2]
            else:
                odds = _plain_odds(how, parts, row_ids, ids, shift)
            d_weight = with_picked(d_weight, d_picked, slots)
            return _change(how, odds, parts, (d_rows, d_weight, d_bias, d_scale))

        columns, start = (weight, bias, d_weight, d_bias, column_ids, slots), jnp.zeros_like(rest)
        total = _over_blocks(lambda total, x: total + in_block(x), start, columns, how.width)
    return (shift, rest), (jnp.zeros_like(shift), total * jnp.exp(-rest))


def _change(how: Blocking, odds: Array, parts: Parts, tangents: Parts) -> Array:
    """Σ E·d(logit) for each row, in two products of the size of the logits' own."""
    (rows, weight, bias, row_scale), (d_rows, d_weight, d_bias, d_scale) = parts, tangents
    weight = Dense(*parts, *how[:2]).operand(weight)
    d_weight = d_weight.astype(weight.dtype)
    if how.unit_weight:
        inverse = inverse_norm(weight, keepdims=True)
        unit = weight * inverse
        d_weight -= unit * jnp.sum(unit * d_weight, 1, keepdims=True)
        if not how.tiled:  # the kernel's odds hold the inverse norms already
            weight, d_weight = unit, d_weight * inverse
    dtype = "bfloat16" if odds.dtype == jnp.bfloat16 else how.operand_dtype

    def times_odds(x: Array) -> Array:
        # The kernel pads its odds. Slicing them would copy far more than padding `x` does.
        padding = [(0, odds.shape[1] - len(x))] + [(0, 0)] * (x.ndim - 1)
        return jax_backend.matmul(odds, jnp.pad(x, padding), dtype)

    scaled_rows = rows * row_scale[:, None]
    d_scaled_rows = d_rows * row_scale[:, None] + rows * d_scale[:, None]
    total = jnp.sum(d_scaled_rows * times_odds(weight) + scaled_rows * times_odds(d_weight), 1)
    if bias is None or how.unit_weight:  # there it only switches columns off
        return total
    finite_bias = jnp.where(bias == -jnp.inf, 0, bias)
    return total + d_scale * times_odds(finite_bias) + row_scale * times_odds(d_bias)


def _plain_odds(how: Blocking, parts: Parts, row_ids: Array, ids: Array, shift: Array) -> Array:
    logits = Dense(*parts, *how[:2]).matrix()
    return jnp.exp(jnp.where(row_ids[:, None] == ids, -jnp.inf, logits - shift[:, None]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _kernel(how: Blocking, parts: Parts, row_ids: Array, ids: Array, shift: Array | None) -> Any:
    """The shift, the rest and the odds; given a shift, only the odds are computed."""
    tiled = tiles.tiled(Dense(*parts, *how[:2]), row_ids, ids)
    shift, rest, odds = (
        tiled.logsumexp_and_odds() if shift is None else (shift, shift, tiled.odds(shift))
    )
    return shift, rest, odds


@_kernel.defjvp
def _kernel_tangent(how: Blocking, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Only a second derivative gets here, and it takes the plain formula's."""
    shift, rest, kernel_odds = _kernel(how, *primals)

    def plain(parts: Parts) -> tuple[Array, Array]:
        odds = _plain_odds(how, parts, primals[1], primals[2], shift)
        total = jnp.sum(odds, 1)
        if how.unit_weight:
            odds *= inverse_norm(Dense(*parts, *how[:2]).operand(parts[1]))
        odds = jnp.pad(odds, [(0, 0), (0, kernel_odds.shape[1] - odds.shape[1])])
        return jnp.log(jnp.where(total == 0, 1, total)), odds.astype(kernel_odds.dtype)

    _, changes = jax.jvp(plain, primals[:1], tangents[:1])
    return (shift, rest, kernel_odds), (jnp.zeros_like(shift), *changes)
