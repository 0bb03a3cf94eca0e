"""Derivative rules that XLA compiles far better than what autodiff derives."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from dualloss.ops.dispatch import Array
from dualloss.ops.elementwise import Logistic, plain_logistic
from dualloss.ops.filters import Taps, shifted_sums

logistic = jax.custom_jvp(plain_logistic)


@logistic.defjvp
def _logistic_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Logistic, Logistic]:
    odds, (dx,) = logistic(*primals), tangents
    dp = odds.p * odds.q * dx
    return odds, Logistic(p=dp, q=-dp, log_p=odds.q * dx, log_q=-odds.p * dx)


# A blur's transpose is a blur. Only a primitive can say so and keep forward mode and `vmap`.
_blur = Primitive("dualloss_blur")


def blur(x: Array, taps: Taps, axes: tuple[int, ...]) -> Array:
    for axis in axes:
        # Counted from the end, an axis stays put under `vmap`.
        x = _blur.bind(x, taps=taps, axis=axis % x.ndim - x.ndim, padding=0)
    return x


def _blur_along(x: Array, *, taps: Taps, axis: int, padding: int) -> Array:
    widths = [(padding, padding) if each == axis else (0, 0) for each in range(-x.ndim, 0)]
    padded = _apart(lambda x: jnp.pad(x, widths), x) if padding else x
    return _apart(lambda x: shifted_sums(x, taps, (axis,)), padded)


def _apart(function: Any, x: Array) -> Array:
    """`function(x)`, fused with nothing before or after it.

    XLA would inline one pass in the next, and compute it again for each tap. Its CPU backend drops
    a barrier before it fuses, but never fuses across a branch.
    """
    barrier: Any = jax.lax.optimization_barrier
    if jax.default_backend() != "cpu":
        return barrier(function(barrier(x)))
    return jax.lax.cond(barrier(True), function, lambda x: function(x) * 0, x)


def _blur_type(x: Any, *, taps: Taps, axis: int, padding: int) -> Any:
    shape = list(x.shape)
    shape[axis] += 2 * padding - len(taps) + 1
    return x.update(shape=tuple(shape), weak_type=False)


def _blur_transpose(upstream: Array, _: Any, *, taps: Taps, axis: int, padding: int) -> list[Array]:
    return [_blur.bind(upstream, taps=taps[::-1], axis=axis, padding=len(taps) - 1 - padding)]


def _blur_batch(arrays: list[Array], axes: list[int], **options: Any) -> tuple[Array, int]:
    return _blur.bind(jnp.moveaxis(arrays[0], axes[0], 0), **options), 0


_blur.def_impl(_blur_along)
_blur.def_abstract_eval(_blur_type)
ad.deflinear2(_blur, _blur_transpose)
batching.primitive_batchers[_blur] = _blur_batch
mlir.register_lowering(_blur, mlir.lower_fun(_blur_along, multiple_results=False))


def map_blocks(function: Any, split: Any, shared: Any, height: int) -> Array:
    in_block = jax.checkpoint(lambda block: function(*block, *shared))
    whole = len(split[0]) // height * height
    stacked = jax.lax.map(in_block, [x[:whole].reshape(-1, height, *x.shape[1:]) for x in split])
    results = stacked.reshape(-1, *stacked.shape[2:])
    if whole == len(split[0]):
        return results
    return jnp.concatenate([results, in_block([x[whole:] for x in split])])
