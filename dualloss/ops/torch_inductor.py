"""Ops that take another form for Inductor, which is slow or inexact on the plain one."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dualloss.ops import torch_cpu, torch_internals
from dualloss.ops.dispatch import is_number
from dualloss.ops.elementwise import log1p_series, logistic


def _is_compiled_for_cpu(x: Tensor) -> bool:
    return x.is_cpu and (torch.compiler.is_compiling() or torch_internals.is_fusing(x))


def _is_reverse_mode(x: Tensor) -> bool:
    """Whether `x` is being compiled, for derivatives that an autograd function can give."""
    compiled = torch.compiler.is_compiling() or torch_internals.is_fusing(x)
    return compiled and not torch_internals.needs_plain_formula()


def expm1(x: Tensor) -> Tensor:
    if not _is_compiled_for_cpu(x):
        return x.expm1()
    small = x.abs() < 1  # Inductor computes exp(x) − 1, which has no digits near 0
    near = torch.where(small, x, 0.0)
    return torch.where(small, (near / 2).tanh() * (near.exp() + 1), x.exp() - 1)


def log_sigmoid(x: Tensor) -> Any:
    return logistic(x).log_p if _is_compiled_for_cpu(x) else F.logsigmoid(x)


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
    if a.ndim == b.ndim == 2 and torch_internals.is_fusing(a):
        return torch_cpu.traced_product(a, b)
    return a @ b


def argsort(x: Tensor) -> Any:
    if x.is_cpu and x.dtype == torch.float32 and _is_reverse_mode(x):
        return torch_cpu.argsort(x)
    return x.sort(dim=-1, stable=True).indices


def recomputed(function: Any, *tensors: Tensor) -> Any:
    # Inductor would keep each comparison for the backward pass, and it stores booleans slowly.
    if torch.compiler.is_dynamo_compiling() and tensors[0].is_cpu and _is_reverse_mode(tensors[0]):
        return checkpoint(function, *tensors, use_reentrant=False)
    return function(*tensors)
