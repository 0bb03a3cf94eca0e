"""Whether the log-sum-exp primitive keeps its exponentials for the backward pass."""

from dualloss import tuning
from dualloss.primitives.shared.dense import Dense


def odds_fit(product: Dense, tiled: bool, gpu_memory: int | None) -> bool:
    """On a CPU, or on a GPU with so much memory. Only the Triton kernel writes half precision."""
    budget = tuning.current.kept_bytes
    if budget is None:
        budget = 2**28 if gpu_memory is None else min(3 * 2**30, gpu_memory // 16)
    entry_bytes = 2 if tiled and product.operand_dtype else product.rows.dtype.itemsize
    return bool(product.rows.shape[0] * product.weight.shape[0] * entry_bytes <= budget)
