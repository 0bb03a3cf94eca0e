"""JAX's forms of the primitives."""

import jax

from dualloss.primitives.jax.product import logsumexp
from dualloss.primitives.shared.backend import gather, log_alignments, quick_surprise


def most_dense_logits() -> int:
    # XLA's blocks take a fourth matrix product. Several devices are there to save memory.
    return 2**22 if jax.device_count() == 1 else 2**17
