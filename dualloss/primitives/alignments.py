"""The sum over all alignments of a label sequence with a sequence of frames."""

from dualloss.frameworks import Array
from dualloss.primitives.dispatch import primitives_of


def log_alignments(
    logits: Array, labels: Array, frames: Array, lengths: Array, blank: int
) -> Array:
    """log P(labels) for each sequence, or at most `IMPOSSIBLE / 2` if no alignment exists.

    `logits` is [time, batch, classes] and `labels` is [batch, longest]; `frames` and `lengths` say
    how much of each counts.
    """
    return primitives_of(logits).log_alignments(logits, labels, frames, lengths, blank)
