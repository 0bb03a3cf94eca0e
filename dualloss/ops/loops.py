"""Loops that a framework can differentiate without holding every step's temporaries."""

from collections.abc import Callable, Sequence

from dualloss import tuning
from dualloss.backends.dispatch import backend_of
from dualloss.frameworks import Array

_BLOCK_ENTRIES = 2**21
_FEWEST_BLOCKS = 4
"""Up to so many, the memory that a loop saves is not worth computing everything twice."""


def map_blocks(
    function: Callable[..., Array], split: Sequence[Array], shared: Sequence[Array], row_cost: int
) -> Array:
    """`function(*split, *shared)` on blocks of `split`'s rows, with the results concatenated.

    `row_cost` is the number of entries that the function builds for one row. It runs again in the
    backward pass, and must take every array that needs a gradient as an argument.
    """
    like = split[0]
    if not backend_of(like).works_in_blocks(like):
        return function(*split, *shared)
    height = tuning.current.block_columns or 32 + _BLOCK_ENTRIES // (row_cost + 1)
    if like.shape[0] <= height * (1 if tuning.current.block_columns else _FEWEST_BLOCKS):
        return function(*split, *shared)
    return backend_of(like).map_blocks(function, split, shared, height)


def fold(step: Callable[..., Array], start: Array, sequences: Sequence[Array]) -> Array:
    """`carry = step(carry, *entries)` along the first axis of `sequences`."""
    return backend_of(start).fold(step, start, sequences)


def recomputed(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, which is so cheap that `torch.compile` should not store its parts."""
    return backend_of(arrays[0]).recomputed(function, *arrays)
