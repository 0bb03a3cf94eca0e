"""A blur whose gradient is a blur. Autograd alone would build a padded copy for every tap."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dualloss.backends.shared import Taps, shifted_sums
from dualloss.backends.torch.pieces import Piece
from dualloss.frameworks import is_number
from dualloss.torch_runtime import internals, modes


def blur(x: Tensor, taps: Taps, axes: tuple[int, ...]) -> Any:
    if internals.needs_plain_formula():
        return shifted_sums(x, taps, axes)
    # Inductor takes half a minute to fuse blurs along axes whose size varies.
    is_fixed = modes.is_fusing() and all([is_number(x.shape[axis]) for axis in axes])
    is_fused = is_fixed or torch.compiler.is_compiling()
    return _Blur.apply(x, taps, axes, is_fused)  # type: ignore[no-untyped-call]


class _Blur(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Taps, axes: tuple[int, ...], is_fused: bool) -> Any:
        ctx.taps, ctx.axes, ctx.is_fused = taps, axes, is_fused
        return _along_each(x, taps, axes, 0, is_fused)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        is_fused = ctx.is_fused or not internals.is_plain_backward(upstream)
        padding = len(ctx.taps) - 1
        return _along_each(upstream, ctx.taps[::-1], ctx.axes, padding, is_fused), None, None, None


def _along_each(x: Tensor, taps: Taps, axes: tuple[int, ...], padding: int, is_fused: bool) -> Any:
    for axis in axes:
        x = (_along if is_fused else _apart)(x, taps, axis % x.ndim, padding)
    return x


def _along(x: Tensor, taps: Taps, axis: int, padding: int) -> Any:
    padded = F.pad(x, [0, 0] * (x.ndim - 1 - axis) + [padding] * 2) if padding else x
    return shifted_sums(padded, taps, (axis,))


def _blurred_shape(x: Tensor, taps: list[float], axis: int, padding: int) -> list[int]:
    return [*x.shape[:axis], x.shape[axis] + 2 * padding - len(taps) + 1, *x.shape[axis + 1 :]]


@torch.library.custom_op("dualloss::blur", mutates_args=())
def _apart(x: Tensor, taps: list[float], axis: int, padding: int) -> Tensor:
    """One pass as a piece of its own, whose graph serves every blur of every size."""
    fixed, inner = tuple(taps), math.prod(x.shape[axis + 1 :])
    lines = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], *([inner] if inner != 1 else []))

    def blur(lines: Tensor) -> Any:
        return _along(lines, fixed, 1, padding)

    with torch.no_grad():
        (result,) = Piece.of(blur, (False,)).run(Piece.value, [lines.contiguous()])
    return result.view(_blurred_shape(x, taps, axis, padding))  # type: ignore[no-any-return]


_apart.register_fake(lambda x, *others: x.new_empty(_blurred_shape(x, *others)))
