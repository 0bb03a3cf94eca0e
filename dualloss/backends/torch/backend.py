"""torch."""

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import (
    Tensor,
    abs,
    acos,
    argmax,
    atan2,
    broadcast_to,
    cos,
    cumsum,
    exp,
    exp2,
    floor,
    log,
    log1p,
    log2,
    searchsorted,
    sigmoid,
    sin,
    sqrt,
    stack,
    tanh,
)

from dualloss.backends.shared import fold, run_plain
from dualloss.backends.torch.eager import (
    binary_cross_entropy,
    gram,
    is_known_within,
    mean_of_all,
    softplus,
)
from dualloss.backends.torch.filters import blur
from dualloss.backends.torch.inductor import (
    argsort,
    expm1,
    log1p_of_fraction,
    log_sigmoid,
    matmul,
    recomputed,
    round_to,
    sum,
    with_slopes,
    zeroed,
)
from dualloss.backends.torch.loops import map_blocks
from dualloss.frameworks import Axis, Shape, is_number
from dualloss.torch_runtime import internals
from dualloss.torch_runtime.modes import is_fusing
from dualloss.torch_runtime.stored import computed_once

_COMMON_DTYPES = {torch.float32: "float32", torch.int64: "int64"}
softmax = run_plain
stop_gradient = Tensor.detach
concatenate, expand_dims = torch.cat, torch.unsqueeze
moveaxis = torch.movedim  # its alias `moveaxis` has no vmap rule


def where(condition: Tensor | bool, chosen: Any, otherwise: Any) -> Any:
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    if _needs_float64(chosen, otherwise) and condition.device.type != "mps":
        chosen = condition.new_full((), chosen, dtype=torch.float64)
    return torch.where(condition, chosen, otherwise)


def _needs_float64(*choices: Any) -> bool:
    """torch rounds a choice between two numbers to float32, even in a float64 formula."""
    if not builtins.all([is_number(choice) for choice in choices]):
        return False
    return builtins.any([x * 1024 % 1 != 0 or not -16384 < x < 16384 for x in choices])


def _pair(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    if is_number(a):
        a, b = b, a
    return a, a.new_full((), b) if is_number(b) else b


def maximum(a: Any, b: Any) -> Tensor:
    return torch.maximum(*_pair(a, b))  # clamp has slope 1 at its bound


def minimum(a: Any, b: Any) -> Tensor:
    return torch.minimum(*_pair(a, b))


def max(x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    return x if axis == () else x.amax(() if axis is None else axis, keepdims)


def vecdot(a: Tensor, b: Tensor) -> Tensor:
    return sum(a * b, -1, False)


def largest(x: Tensor, axis: int, is_stored: bool = False) -> Tensor:
    return x.detach().amax(axis, keepdim=True)


def exp_sum(x: Tensor, left_out: Tensor | None, axis: int) -> Tensor:
    # Left out after the exp, which a compiler can then share with a softmax of `x`.
    return sum(x.exp() if left_out is None else torch.where(left_out, 0.0, x.exp()), axis, False)


def at_labels(x: Tensor, labels: Tensor, axis: int) -> Tensor:
    if not (torch.compiler.is_compiling() or is_fusing()):
        return x.gather(axis, to_index(labels).unsqueeze(axis)).squeeze(axis)
    # A compiler fuses this and its gradient with the other passes over `x`; a gather it cannot.
    classes = arange(x.shape[axis], x).int().reshape((-1,) + (1,) * (x.ndim - 1 - axis))
    return torch.where(labels.int().unsqueeze(axis) == classes, x, 0.0).sum(axis)


def any(x: Tensor, axis: Axis) -> Tensor:
    return x.any() if axis is None else x.any(axis)


def all(x: Tensor, axis: Axis) -> Tensor:
    return x.all() if axis is None else x.all(axis)


def dtype_name(x: Tensor) -> str:
    return _COMMON_DTYPES.get(x.dtype) or str(x.dtype).removeprefix("torch.")


def cast(x: Tensor, dtype: str) -> Tensor:
    wanted = getattr(torch, dtype)
    return x if x.dtype == wanted else x.to(wanted)


def constant(values: Any, like: Tensor, dtype: str) -> Tensor:
    if is_number(values):
        return like.new_full((), values, dtype=getattr(torch, dtype))
    if isinstance(values, tuple) and internals.is_eager(like):
        table = _cached_constant(values, dtype, like.device)
        if like.is_cuda and torch.cuda.is_current_stream_capturing():
            _captured[id(table)] = table
        return table
    return torch.tensor(values, dtype=getattr(torch, dtype), device=like.device)


_captured: dict[int, Tensor] = {}
"""The constants that CUDA graphs read, which must outlive their place in the cache."""


@functools.lru_cache(maxsize=64)
def _cached_constant(values: tuple[float, ...], dtype: str, device: torch.device) -> Tensor:
    """A copy to the device on every call would block, and could not join a CUDA graph."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=getattr(torch, dtype), device=device)


def arange(n: int, like: Tensor) -> Tensor:
    return torch.arange(n, device=like.device)


def to_index(x: Tensor) -> Tensor:
    return x.long()


def assign(x: Tensor, value: Any) -> Tensor:
    """Overwrite `x`, which may be a DTensor, with a whole array."""
    value = value if torch.is_tensor(value) else torch.tensor(value, dtype=x.dtype, device="cpu")
    if hasattr(x, "device_mesh"):
        from torch.distributed.tensor import distribute_tensor

        value = distribute_tensor(value, x.device_mesh, x.placements, src_data_rank=None)  # type: ignore[attr-defined]
    return x.copy_(value)


INITIALISERS: dict[str, Callable[[Tensor, float, torch.Generator | None], Tensor]] = {
    "uniform": lambda x, bound, generator: x.uniform_(-bound, bound, generator=generator),
    "normal": lambda x, std, generator: x.normal_(0, std, generator=generator),
    "full": lambda x, value, generator: x.fill_(value) if is_number(value) else assign(x, value),
}


def split(generator: torch.Generator) -> Any:
    return generator, generator


def draw(generator: torch.Generator, distribution: str, shape: Shape, size: float) -> Tensor:
    return INITIALISERS[distribution](torch.empty(shape, device=generator.device), size, generator)


def widest_float(like: Tensor) -> str:
    return "float32" if like.device.type == "mps" else "float64"


def defer_operator(method: Any, tensor: Tensor, other: Any) -> Any:
    """`method(tensor, other)`, computed by `other`'s own `*` and `+`."""
    if method is Tensor.mul or method is Tensor.__rmul__:
        return other.__mul__(tensor)
    if method is Tensor.__rtruediv__:
        return other.__mul__(1 / tensor)
    if method is Tensor.add or method is Tensor.__radd__:
        return other.__add__(tensor)
    if method is Tensor.__rsub__:
        return other.__add__(-tensor)
    return NotImplemented


def to_numpy(x: Tensor) -> Any:
    whole: Any = x.full_tensor() if hasattr(x, "full_tensor") else x  # a DTensor
    return whole.numpy(force=True)


def works_in_blocks(like: Tensor) -> bool:
    return not internals.needs_plain_formula()


def sort(x: Tensor) -> Tensor:
    return x.sort(dim=-1, stable=True).values


def take_along(x: Tensor, indices: Tensor) -> Tensor:
    return x.gather(-1, indices.long())


def segment_sum(x: Tensor, segments: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add(0, segments, x)
