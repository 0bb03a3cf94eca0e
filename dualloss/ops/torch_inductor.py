"""Ops that take another form for Inductor, which is slow or inexact on the plain one."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dualloss.ops import torch_cpu, torch_modes
from dualloss.ops.elementwise import log1p_series, plain_logistic


def _is_compiled_for_cpu(x: Tensor) -> bool:
    return x.is_cpu and (torch.compiler.is_compiling() or torch_modes.is_fusing(x))


def expm1(x: Tensor) -> Tensor:
    if not _is_compiled_for_cpu(x):
        return x.expm1()
    small = x.abs() < 1  # Inductor computes exp(x) − 1, which has no digits near 0
    near = torch.where(small, x, 0.0)
    return torch.where(small, (near / 2).tanh() * (near.exp() + 1), x.exp() - 1)


def log_sigmoid(x: Tensor) -> Any:
    return plain_logistic(x).log_p if _is_compiled_for_cpu(x) else F.logsigmoid(x)


def log1p_of_fraction(x: Tensor) -> Any:
    if x.dtype != torch.float32 or not _is_compiled_for_cpu(x) or torch_modes.needs_plain_formula():
        return x.log1p()
    return _Log1pSeries.apply(x)


class _Log1pSeries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Any:
        ctx.save_for_backward(x)
        return log1p_series(x)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return upstream / (1 + ctx.saved_tensors[0])


def matmul(a: Tensor, b: Tensor, operand_dtype: str | None) -> Any:
    if a.ndim == b.ndim == 2 and torch_modes.is_fusing(a):
        return torch_cpu.traced_product(a, b)
    return a @ b


def computed_once(x: Tensor) -> Any:
    return _Stored.apply(x) if torch_modes.is_fusing(x) else x


class _Stored(torch.autograd.Function):
    """Inductor must store what `as_strided` reads. Its own derivative would copy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        packed = x.contiguous()
        return packed.as_strided(packed.shape, packed.stride())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return _Stored.apply(upstream)
