"""Faster memory, matrix products and sorting than torch's defaults on a CPU."""

import ctypes
import mmap
import sys
from typing import Any

import torch
from torch import Tensor

from dualloss.torch_runtime import internals

_HAS_ONEDNN = internals.HAS_ONEDNN_LINEAR and (
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_MADV_HUGEPAGE = 14


def dot_rows(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`. On AMD processors oneDNN is twice as fast as MKL, which `@` calls."""
    if _HAS_ONEDNN and a.is_cpu and a.dtype == torch.float32 and torch.backends.mkldnn.enabled:
        b = b if b.T.is_contiguous() else b.contiguous()
        return internals.onednn_linear(a, b)  # type: ignore[no-any-return]
    return a @ b.T


def traced_product(a: Tensor, b: Tensor) -> Any:
    """`a @ b` in a graph for Inductor, which would hand it to MKL."""
    if _HAS_ONEDNN and a.is_cpu and a.shape[0] * b.numel() >= 2**24:
        return _dot_rows(a, b.T)
    return a @ b


def _dot_rows_backward(ctx: Any, upstream: Tensor) -> tuple[Any, Any]:
    (a, b), (for_a, for_b) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _dot_rows(upstream, b.T) if for_a else None,
        _dot_rows(a.T, upstream.T).T if for_b else None,
    )


_dot_rows = torch.library.custom_op("dualloss::dot_rows", dot_rows, mutates_args=())
_dot_rows.register_fake(lambda a, b: a.new_empty(a.shape[0], b.shape[0]))
_dot_rows.register_autograd(
    _dot_rows_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def with_huge_pages(fresh: Tensor) -> Tensor:
    """Ask Linux to back an untouched tensor with huge pages, as numpy does for its arrays.

    Faulting small pages in takes longer than most losses take to fill them.
    """
    if _LIBC is not None and fresh.is_cpu and fresh.nbytes >= 2**22:
        skipped = -fresh.data_ptr() % mmap.PAGESIZE
        start, length = fresh.data_ptr() + skipped, fresh.nbytes - skipped
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_HUGEPAGE)
    return fresh
