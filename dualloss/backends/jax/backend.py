"""JAX."""

import builtins
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import stop_gradient
from jax.numpy import (
    any,
    atan2,
    broadcast_to,
    concatenate,
    cos,
    cumsum,
    exp,
    exp2,
    expand_dims,
    expm1,
    floor,
    log,
    log1p,
    log2,
    max,
    maximum,
    minimum,
    moveaxis,
    searchsorted,
    sin,
    sort,
    sqrt,
    stack,
    tanh,
    where,
)
from jax.numpy import arccos as acos
from jax.random import split

from dualloss.backends.jax.filters import blur
from dualloss.backends.jax.loops import fold, map_blocks
from dualloss.backends.jax.reductions import all, at_labels, exp_sum, largest, sum
from dualloss.backends.jax.rules import gram, softmax, with_slopes
from dualloss.backends.shared import (
    defer_operator,
    is_known_within,
    log1p_series,
    run_plain,
    unchanged,
)
from dualloss.frameworks import Array, Shape, is_number

sigmoid, computed_once = jax.nn.sigmoid, unchanged
binary_cross_entropy = log_sigmoid = softplus = mean_of_all = recomputed = run_plain


def log1p_of_fraction(x: Array) -> Array:
    return log1p_series(x) if x.dtype == jnp.float32 else jnp.log1p(x)


def zeroed(condition: Array, x: Array) -> Array:
    return jnp.where(condition, 0.0, x)


def abs(x: Array) -> Array:
    return x * jnp.sign(x)  # jnp.abs has slope 1 at 0


def vecdot(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, -1)


def argmax(x: Array, axis: int) -> Array:
    # Two plain reductions: XLA's CPU backend does not vectorise the paired one of jnp.argmax.
    last, places = x.shape[axis] - 1, lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)
    return jnp.min(jnp.where(x == largest(x, axis), places, last), axis)


def dtype_name(x: Array) -> str:
    return str(x.dtype.name)


def cast(x: Array, dtype: str) -> Array:
    return x.astype(dtype)


def round_to(x: Array, dtype: str) -> Array:
    # XLA may drop a pair of casts. float16's exponent is left wide: reduce_precision would
    # flush its subnormals.
    return lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7 if dtype == "bfloat16" else 10)


def constant(values: Any, like: Array, dtype: str) -> Array:
    return jnp.asarray(values, dtype)


def arange(n: int, like: Array) -> Array:
    return jnp.arange(n)


def to_index(x: Array) -> Array:
    return x.astype(int)


def matmul(a: Array, b: Array, operand_dtype: str | None) -> Array:
    return jnp.matmul(a, b, precision=_precision(operand_dtype))


def has_ampere_or_later() -> bool:
    """Whether the devices are NVIDIA GPUs with bfloat16 products."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return major.isdigit() and int(major) >= 8


def _precision(operand_dtype: str | None) -> Any:
    if operand_dtype == "bfloat16" and has_ampere_or_later():  # XLA refuses this before Ampere
        return lax.DotAlgorithmPreset.BF16_BF16_F32
    if operand_dtype is not None:
        return lax.Precision.DEFAULT  # TF32 on a GPU, which holds either half type exactly
    users_choice = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return None if users_choice else lax.Precision.HIGHEST


def draw(key: Array, distribution: str, shape: Shape, size: float) -> Array:
    if distribution == "uniform":
        return jax.random.uniform(key, shape, jnp.float32, -size, size)
    if distribution == "normal":
        return size * jax.random.normal(key, shape, jnp.float32)
    return jnp.full(shape, jnp.asarray(size), jnp.float32)


def widest_float(like: Array) -> str:
    return str(jax.dtypes.canonicalize_dtype(float).name)


def to_numpy(x: Array) -> Array:
    if getattr(x, "is_fully_addressable", True):
        return jax.device_get(x)
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(x, tiled=True)


def works_in_blocks(like: Array) -> bool:
    return builtins.all(map(is_number, like.shape))  # `jax.export` may leave a size open


def argsort(x: Array) -> Array:
    return jnp.argsort(x, -1, stable=True)


def take_along(x: Array, indices: Array) -> Array:
    return jnp.take_along_axis(x, indices, -1)


def segment_sum(x: Array, segments: Array) -> Array:
    return jax.ops.segment_sum(x, segments, len(x))
