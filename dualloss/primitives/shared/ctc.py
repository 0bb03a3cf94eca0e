"""CTC's sum over alignments, in portable ops."""

from dualloss.frameworks import Array
from dualloss.ops.arrays import arange, cast_like, constant, matmul, moveaxis, one_hot, pad, stack
from dualloss.ops.elementwise import exp, log, maximum, stop_gradient, where
from dualloss.ops.loops import fold
from dualloss.ops.reductions import log_softmax, logsumexp

IMPOSSIBLE = -1e30
"""Stands for log 0, so that no slope is 0 × ∞."""


def by_recursion(logits: Array, labels: Array, frames: Array, lengths: Array, blank: int) -> Array:
    """The forward recursion of Graves et al., over the labels with a blank around each."""
    time, (batch, longest) = logits.shape[0], labels.shape
    states = pad(
        stack([0 * labels + blank, labels], -1).reshape(batch, 2 * longest), 1, 0, 1, blank
    )
    may_skip = (states != blank) & (states != pad(states, 1, 2, 0, blank)[:, :-2])
    log_p = moveaxis(log_softmax(logits), 0, 1)
    # A product with one-hot columns: the gradient of a gather is a scatter, which XLA runs slowly.
    columns = cast_like(one_hot(states, logits.shape[2], 1), logits)
    emissions = moveaxis(matmul(where(log_p < IMPOSSIBLE, IMPOSSIBLE, log_p), columns), 0, 1)

    def step(alpha: Array, emission: Array, running: Array) -> Array:
        earlier = pad(alpha, 1, 2, 0, IMPOSSIBLE)
        stay, move, skip = alpha, earlier[:, 1:-1], where(may_skip, earlier[:, :-2], IMPOSSIBLE)
        top = stop_gradient(maximum(maximum(stay, move), skip))
        total = top + log(exp(stay - top) + exp(move - top) + exp(skip - top))
        return where(running[:, None], total + emission, alpha)

    position = arange(2 * longest + 1, labels)
    nothing = 0 * cast_like(states, logits) + 0 * emissions[:1].sum(0)
    start = nothing + where(position == 0, constant(0.0, logits), IMPOSSIBLE)
    alpha = fold(step, start, [emissions, arange(time, labels)[:, None] < frames])
    to_end = 2 * lengths[:, None] - position
    return logsumexp(where((to_end == 0) | (to_end == 1), alpha, IMPOSSIBLE))
