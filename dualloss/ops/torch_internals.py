"""What torch has no public name for. Its compiler's are in `torch_kernel` and `torch_repair`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def in_func_transform() -> bool:
    """Under `vmap`, `grad`, `jvp` or another of `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def needs_plain_formula() -> bool:
    """Under a transform that sees only built-in ops, or that exports them."""
    return (
        in_func_transform()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.compiler._is_exporting_flag  # in 2.11, Dynamo takes `is_exporting()` for True
        or bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]
    )


def is_eager(tensor: Tensor) -> bool:
    """Whether `tensor` holds real values, with nothing tracing or transforming its ops."""
    return not (
        torch.compiler.is_compiling()
        or needs_plain_formula()
        or torch._C._len_torch_dispatch_stack() > 0
        or tensor.is_meta
        or is_wrapper(tensor)
    )


def is_fusing(tensor: Tensor) -> bool:
    """Whether `tensor` is a stand-in that `make_fx` is tracing."""
    if torch.compiler.is_dynamo_compiling() or needs_plain_formula():
        return False
    return isinstance(tensor, torch._subclasses.FakeTensor)


def is_wrapper(tensor: Tensor) -> bool:
    """A subclass that redefines ops, such as DTensor; not one that only carries metadata."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_plain_backward(upstream: Tensor) -> bool:
    """First-order reverse mode with one upstream gradient: all that a fast backward can serve."""
    if torch.is_grad_enabled() or needs_plain_formula():
        return False
    return torch.compiler.is_compiling() or not torch._C._functorch.is_legacy_batchedtensor(
        upstream
    )


def saved_tensors_are_hooked() -> bool:
    """Under activation checkpointing or offloading."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def version(tensor: Tensor) -> int:
    """Counts the changes made in place."""
    return tensor._version


def assert_on_device(ok: Tensor, message: str) -> None:
    torch._assert_async(ok, message)


def onednn_linear(x: Tensor, weight: Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def ctc(log_p: Tensor, *others: Any) -> tuple[Tensor, Callable[[Tensor], Any]]:
    """`ctc_loss` unreduced, and its backward pass, for use where autograd does not run."""
    *sequences, blank = others
    loss, alpha = torch.ops.aten._ctc_loss(log_p, *sequences, blank)
    backward = torch.ops.aten._ctc_loss_backward
    return loss, lambda upstream: backward(upstream, log_p, *sequences, loss, alpha, blank)
