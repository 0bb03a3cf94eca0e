"""A blur whose gradient is a blur. Autograd alone would build a padded copy for every tap."""

from typing import Any

import torch
from torch import Tensor

from dualloss.backends.shared import Taps, shifted_sums
from dualloss.torch_runtime import internals


def blur(x: Tensor, taps: Taps, axes: tuple[int, ...]) -> Any:
    if internals.needs_plain_formula():
        return shifted_sums(x, taps, axes)
    return _Blur.apply(x, taps, axes)  # type: ignore[no-untyped-call]


class _Blur(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Taps, axes: tuple[int, ...]) -> Any:
        ctx.taps, ctx.axes = taps, axes
        return shifted_sums(x, taps, axes)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        for axis in ctx.axes:
            later_axes = upstream.ndim - 1 - axis % upstream.ndim
            padding = [0, 0] * later_axes + [len(ctx.taps) - 1] * 2
            padded = torch.nn.functional.pad(upstream, padding)
            upstream = shifted_sums(padded, ctx.taps[::-1], (axis,))
        return upstream, None, None
