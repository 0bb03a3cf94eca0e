"""Loops in JAX, whose steps are computed again for their gradients."""

from typing import Any

import jax
import jax.numpy as jnp

from dualloss.frameworks import Array


def map_blocks(function: Any, split: Any, shared: Any, height: int) -> Array:
    in_block = jax.checkpoint(lambda block: function(*block, *shared))
    whole = len(split[0]) // height * height
    stacked = jax.lax.map(in_block, [x[:whole].reshape(-1, height, *x.shape[1:]) for x in split])
    results = stacked.reshape(-1, *stacked.shape[2:])
    if whole == len(split[0]):
        return results
    return jnp.concatenate([results, in_block([x[whole:] for x in split])])


def fold(step: Any, start: Array, sequences: Any) -> Array:
    body = jax.checkpoint(lambda carry, x: (step(carry, *x), None), prevent_cse=False)
    return jax.lax.scan(body, start, tuple(sequences))[0]
