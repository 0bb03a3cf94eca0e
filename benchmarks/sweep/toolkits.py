"""What someone who writes a loss by hand would call, in each framework, under one set of names."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
import torch.nn.functional as F


def _conv_blur(x, taps):
    channels = x.shape[1]
    kernel = torch.tensor(taps).expand(channels, 1, len(taps))
    return F.conv2d(
        F.conv2d(x, kernel[..., None], groups=channels), kernel[:, :, None], groups=channels
    )


def _sliced_blur(x, taps):
    height, width = (side - len(taps) + 1 for side in x.shape[2:])
    x = sum(tap * x[:, :, i : i + height] for i, tap in enumerate(taps))
    return sum(tap * x[..., i : i + width] for i, tap in enumerate(taps))


def _jax_blur(x, taps):
    flat, kernel = x.reshape(-1, 1, *x.shape[2:]), jnp.array(taps)
    for shape in ((1, 1, -1, 1), (1, 1, 1, -1)):
        flat = jax.lax.conv(flat, kernel.reshape(shape), (1, 1), "VALID")
    return flat.reshape(*x.shape[:2], *flat.shape[2:])


def _softmax(x, axis):
    odds = np.exp(x - x.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)


def _logsumexp(x, axis):
    top = x.max(axis, keepdims=True)
    return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)


def _softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def _numpy_like(xp):
    names = ("exp", "log", "log1p", "sqrt", "where", "cos", "arccos", "floor", "clip", "arange")
    return {name: getattr(xp, name) for name in (*names, "concatenate", "amax", "zeros_like")} | {
        "float": lambda x: x.astype(np.float32),
        "relu": lambda x: xp.maximum(x, 0),
        "norm": lambda x: xp.linalg.norm(x, axis=-1),
        "normalize": lambda x: x / xp.linalg.norm(x, axis=-1, keepdims=True),
        "gather": lambda x, indices: xp.take_along_axis(x, indices, -1),
        "descending": lambda x: xp.argsort(-x, -1),
        "pad_front": lambda x, rows, columns: xp.pad(x, [(0, 0), (0, 0), (rows, 0), (columns, 0)]),
    }


TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in _numpy_like(np) if hasattr(torch, name)}
    | {
        "float": torch.Tensor.float,
        "norm": lambda x: torch.linalg.vector_norm(x, dim=-1),
        "normalize": F.normalize,
        "gather": lambda x, indices: x.gather(-1, indices),
        "descending": lambda x: x.argsort(-1, descending=True),
        "pad_front": lambda x, rows, columns: F.pad(x, (columns, 0, rows, 0)),
    },
    constant=torch.Tensor.detach,
    sigmoid=torch.sigmoid,
    softplus=F.softplus,
    softmax=torch.softmax,
    log_softmax=torch.log_softmax,
    logsumexp=torch.logsumexp,
    bce=lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none"),
    cross_entropy=lambda x, y: F.cross_entropy(x, y, reduction="none"),
    blur=_conv_blur,
)
JAX = SimpleNamespace(
    **_numpy_like(jnp),
    constant=jax.lax.stop_gradient,
    sigmoid=jax.nn.sigmoid,
    softplus=jax.nn.softplus,
    softmax=jax.nn.softmax,
    log_softmax=jax.nn.log_softmax,
    logsumexp=jax.nn.logsumexp,
    bce=optax.sigmoid_binary_cross_entropy,
    cross_entropy=optax.softmax_cross_entropy_with_integer_labels,
    blur=_jax_blur,
)
NUMPY = SimpleNamespace(
    **_numpy_like(np),
    constant=lambda x: x,
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    softplus=_softplus,
    softmax=_softmax,
    log_softmax=lambda x, axis: x - np.expand_dims(_logsumexp(x, axis), axis),
    logsumexp=_logsumexp,
    bce=lambda x, t: _softplus(x) - x * t,
    cross_entropy=lambda x, y: _logsumexp(x, 1) - x[np.arange(len(y)), y],
    logaddexp=np.logaddexp,
    blur=_sliced_blur,
)
