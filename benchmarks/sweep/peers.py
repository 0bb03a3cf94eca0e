"""What each loss is timed against: torch's or optax's own, where there is one, else lean code."""

import functools

import jax.numpy as jnp
import optax
import torch.nn.functional as F

from benchmarks.sweep.lean import LEAN
from benchmarks.sweep.toolkits import JAX, TORCH


def _torch_ctc(logits, *others, reduction):
    return F.ctc_loss(logits.log_softmax(2).transpose(0, 1), *others, reduction=reduction)


def _optax_ctc(logits, labels, frames, lengths):
    def padding(x, counts):
        return (jnp.arange(x.shape[1]) >= counts[:, None]).astype(logits.dtype)

    return optax.ctc_loss(logits, padding(logits, frames), labels, padding(labels, lengths))


def _torch_kl(x, t, reduction):
    if reduction == "mean":  # the same, without its warning
        return F.kl_div(x.log_softmax(1), t, reduction="sum") / x.numel()
    return F.kl_div(x.log_softmax(1), t, reduction=reduction)


NATIVE = {
    "BCE": F.binary_cross_entropy_with_logits,
    "MAE": F.l1_loss,
    "MSE": F.mse_loss,
    "Huber": F.huber_loss,
    "SmoothL1": F.smooth_l1_loss,
    "PoissonNLL": F.poisson_nll_loss,
    "GaussianNLL": F.gaussian_nll_loss,
    "SoftMargin": F.soft_margin_loss,
    "MarginRanking": F.margin_ranking_loss,
    "CrossEntropy": F.cross_entropy,
    "CrossEntropy+soft": F.cross_entropy,
    "CrossEntropy+head": lambda x, y, weight, bias, reduction: F.cross_entropy(
        F.linear(x, weight, bias), y, reduction=reduction
    ),
    "MultiMargin": F.multi_margin_loss,
    "KLDivergence": _torch_kl,
    "CTC": _torch_ctc,
    "Triplet": F.triplet_margin_loss,
    "CosineEmbedding": F.cosine_embedding_loss,
}
OPTAX = {
    "SigmoidFocal": functools.partial(optax.sigmoid_focal_loss, alpha=0.25),
    "MSE": optax.squared_error,
    "Huber": optax.huber_loss,
    "LogCosh": optax.log_cosh,
    "Hinge": optax.hinge_loss,
    "CrossEntropy+soft": optax.softmax_cross_entropy,
    "Sparsemax": optax.losses.multiclass_sparsemax_loss,
    "CTC": _optax_ctc,
}


def peer(problem, xp, reduction="mean", mask=None):
    """A function of the inputs and parameters. `mask` covers the batch, as an array of `xp`'s."""
    name = problem.name
    if xp is TORCH and name in NATIVE:
        if mask is None:
            return functools.partial(NATIVE[name], reduction=reduction)
        unreduced = functools.partial(NATIVE[name], reduction="none")
    elif xp is JAX and name in OPTAX:
        unreduced = OPTAX[name]
    else:
        unreduced = functools.partial(LEAN[name], xp)
    if mask is not None and not problem.spec.is_mean():
        rows, whole = mask.nonzero()[:, 0] if xp is TORCH else mask.nonzero()[0], peer(problem, xp)
        return lambda *inputs, **params: whole(*[x[rows] for x in inputs], **params)

    def loss(*inputs, **params):
        values, counts = unreduced(*inputs, **params), None
        if isinstance(values, tuple):
            values, counts = values
        if reduction != "mean":
            return values.sum() if reduction == "sum" else values
        if name == "CTC":
            values = values / xp.float(inputs[3])
        if mask is None:
            return values.mean() if counts is None else values.sum() / counts.sum()
        weights = xp.float(mask)
        if counts is not None:
            return (weights * values).sum() / (weights * counts).sum()
        weighted = weights.reshape(-1, *[1] * (values.ndim - 1)) * values
        return weighted.mean() / weights.mean()

    return loss
