"""Faster memory and matrix products than torch's defaults on a CPU."""

import sys

import numpy as np
import torch
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and (  # type: ignore[no-untyped-call]
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)


def dot_rows(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`. On AMD processors oneDNN is twice as fast as MKL, which `@` calls."""
    if _HAS_ONEDNN and a.is_cpu and a.dtype == torch.float32 and torch.backends.mkldnn.enabled:
        b = b if b.T.is_contiguous() else b.contiguous()
        return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")  # type: ignore[no-any-return]
    return a @ b.T


def scratch(size: int, like: Tensor) -> Tensor:
    """An uninitialised vector. numpy asks Linux for huge pages, which fault in 8 times faster."""
    if like.is_cpu and sys.platform == "linux" and size >= 2**20:
        raw = torch.from_numpy(np.empty(size * like.itemsize + 64, np.uint8))
        start = -raw.data_ptr() % 64
        aligned = raw.numpy()[start : start + size * like.itemsize]
        return torch.frombuffer(aligned, dtype=like.dtype)
    return like.new_empty(size)
