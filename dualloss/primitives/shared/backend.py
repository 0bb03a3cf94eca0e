"""The primitives with no fast path, as numpy runs them."""

from typing import Any

from dualloss.frameworks import Array
from dualloss.ops.arrays import take
from dualloss.primitives.shared.ctc import by_recursion
from dualloss.primitives.shared.dense import Dense

log_alignments, logsumexp = by_recursion, Dense.dense_logsumexp


def most_dense_logits() -> int:
    return 2**17


def gather(table: Array, indices: Array) -> tuple[Array, Array]:
    """Some rows, and the table to go on with."""
    return take(table, indices), table


def quick_surprise(logits: Any, labels: Array, axis: int, target: Array) -> Array | None:
    """−log p at `labels`, of `logits()` with any `target` put there. None if no quicker way."""
    return None
