"""Ops that take another form for Inductor, which is slow or inexact on the plain one."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dualloss.backends import numpy as numpy_backend
from dualloss.backends.shared import log1p_series
from dualloss.frameworks import Axis, is_number
from dualloss.torch_runtime import cpu, internals
from dualloss.torch_runtime.modes import is_fusing

_LONGEST_FLOAT32_SUM = 512


def _is_compiled_for_cpu(x: Tensor) -> bool:
    return x.is_cpu and (torch.compiler.is_compiling() or is_fusing())


def _is_reverse_mode(x: Tensor) -> bool:
    """Whether `x` is being compiled, for derivatives that an autograd function can give."""
    compiled = torch.compiler.is_compiling() or is_fusing()
    return compiled and not internals.needs_plain_formula()


def expm1(x: Tensor) -> Tensor:
    if not _is_compiled_for_cpu(x):
        return x.expm1()
    small = x.abs() < 1  # Inductor computes exp(x) − 1, which has no digits near 0
    near = torch.where(small, x, 0.0)
    return torch.where(small, (near / 2).tanh() * (near.exp() + 1), x.exp() - 1)


def sum(x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    if axis == ():
        return x  # torch reads () as every axis
    if x.dtype == torch.float32 and _is_compiled_for_cpu(x) and _may_be_long(x, axis):
        # Inductor adds thousands of terms in a row, and the errors of equal terms add up.
        return x.sum(axis, keepdim=keepdims, dtype=torch.float64).float()
    return x.sum(axis, keepdim=keepdims)


def _may_be_long(x: Tensor, axis: Axis) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    axes = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
    length = math.prod([x.shape[each] for each in axes])
    return not statically_known_true(length <= _LONGEST_FLOAT32_SUM)


def round_to(x: Tensor, dtype: str) -> Any:
    """With no slope. Inductor would drop the pair of casts, but only in some of their uses."""
    return _opaque_rounding(x, dtype) if _is_reverse_mode(x) else _rounded(x, dtype)


def _rounded(x: Tensor, dtype: str) -> Tensor:
    return x.to(getattr(torch, dtype)).to(x.dtype)


_opaque_rounding = torch.library.custom_op("dualloss::round_to", _rounded, mutates_args=())
_opaque_rounding.register_fake(_rounded)


def log_sigmoid(plain: Any, x: Tensor) -> Any:
    return plain(x) if _is_compiled_for_cpu(x) else F.logsigmoid(x)


def log1p_of_fraction(x: Tensor) -> Any:
    fast = x.dtype == torch.float32 and _is_compiled_for_cpu(x) and _is_reverse_mode(x)
    return log1p_series(x) if fast else x.log1p()


def with_slopes(function: Any, slopes: Any, x: Tensor) -> Any:
    """`function(x)`, a tuple of elementwise results whose derivatives are `slopes(x)`."""
    if not _is_reverse_mode(x):
        return function(x)
    # The slopes do not read the values, so a backward pass need not keep or repeat them.
    values = function(x.detach())
    return tuple([_Sloped.apply(x, value, slopes, index) for index, value in enumerate(values)])  # type: ignore[no-untyped-call]


class _Sloped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, slopes: Any, index: int) -> Tensor:
        ctx.save_for_backward(x)
        ctx.slopes, ctx.index = slopes, index
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return upstream * ctx.slopes(*ctx.saved_tensors)[ctx.index], None, None, None


def zeroed(condition: Tensor, x: Any) -> Any:
    """`x`, or 0 under a condition that also gives it no gradient, which need not be read again."""
    chosen = torch.where(condition, 0.0, x)
    if is_number(x) or not _is_reverse_mode(x) or x.shape != chosen.shape:
        return chosen
    return _Replaced.apply(x, chosen.detach())  # type: ignore[no-untyped-call]


class _Replaced(torch.autograd.Function):
    """The second argument, with the gradient going to the first."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return upstream, None


def matmul(a: Tensor, b: Tensor, operand_dtype: str | None) -> Any:
    if a.ndim == b.ndim == 2 and is_fusing():
        return cpu.traced_product(a, b)
    return a @ b


def argsort(x: Tensor) -> Any:
    if x.is_cpu and x.dtype == torch.float32 and _is_reverse_mode(x):
        return _numpy_argsort(x)
    return x.sort(dim=-1, stable=True).indices


@torch.library.custom_op("dualloss::argsort", mutates_args=())
def _numpy_argsort(x: Tensor) -> Tensor:
    """numpy's, which is several times as fast as torch's."""
    return torch.from_numpy(numpy_backend.argsort(x.numpy(force=True))).contiguous()


_numpy_argsort.register_fake(lambda x: x.new_empty(x.shape, dtype=torch.long))


def recomputed(function: Any, *tensors: Tensor) -> Any:
    # Inductor would keep each comparison for the backward pass, and it stores booleans slowly.
    if torch.compiler.is_dynamo_compiling() and tensors[0].is_cpu and _is_reverse_mode(tensors[0]):
        return checkpoint(function, *tensors, use_reentrant=False)
    return function(*tensors)
