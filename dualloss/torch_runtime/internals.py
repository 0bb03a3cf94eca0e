"""What torch has no public name for. Its compiler's are in `graph` and `repair`.

Each name is tried once, on import. Without it dualloss is slower, and gives the same results.
"""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_LONGEST_MESSAGE = 240  # in bytes; CUDA refuses 255, and MPS 250


def _holds(probe: Callable[[], object]) -> bool:
    try:
        return bool(probe())
    except Exception:
        return False


def _takes(op: Callable[[], Any], arguments: str) -> bool:
    """Whether an op is there, and is content with these arguments in this order."""

    def probe() -> bool:
        known, names = op()._schema.arguments, arguments.split()
        optional = all(argument.has_default_value() for argument in known[len(names) :])
        return optional and [argument.name for argument in known[: len(names)]] == names

    return _holds(probe)


def _is_exporting() -> bool:
    # In 2.11, Dynamo takes `is_exporting()` for True.
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return torch.compiler.is_exporting() if flag is None else flag


def _modes_can_be_read() -> bool:
    answers = [
        torch._C._are_functorch_transforms_active(),
        forward_ad._current_level,
        _is_exporting(),
        torch._C._len_torch_dispatch_stack(),
        torch._C._functorch.is_legacy_batchedtensor(torch.empty(0)),
        torch._C._autograd._top_saved_tensors_default_hooks(True) is None,
    ]
    return all(isinstance(answer, int) for answer in answers)


_aten: Any = torch.ops.aten
_SEQUENCES = "log_probs targets input_lengths target_lengths"
KNOWS_MODES = _holds(_modes_can_be_read)
HAS_VERSIONS = _holds(lambda: Tensor._version)
HAS_ASSERTION = _takes(lambda: torch._assert_async and _aten._assert_async.msg, "self assert_msg")  # type: ignore[truthy-function]
HAS_ONEDNN_LINEAR = _takes(
    lambda: torch.ops.mkldnn._linear_pointwise.default, "X W B attr scalars algorithm"
)
HAS_CTC = _takes(lambda: _aten._ctc_loss.default, f"{_SEQUENCES} blank") and _takes(
    lambda: _aten._ctc_loss_backward.default,
    f"grad {_SEQUENCES} neg_log_likelihood log_alpha blank",
)
if not KNOWS_MODES:
    warnings.warn(
        f"dualloss cannot read the modes of torch {torch.__version__}. Losses run as plain "
        "formulas, and large heads build their logits",
        stacklevel=2,
    )


def in_func_transform() -> bool:
    """Under `vmap`, `grad`, `jvp` or another of `torch.func`."""
    return KNOWS_MODES and torch._C._are_functorch_transforms_active()


def needs_plain_formula() -> bool:
    """Under a transform that sees only built-in ops, or that exports them."""
    return (
        not KNOWS_MODES
        or in_func_transform()
        or forward_ad._current_level >= 0
        or _is_exporting()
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


def can_read(tensor: Tensor) -> bool:
    """Whether its values can be read at no cost. A mode that only watches is no obstacle."""
    if torch.compiler.is_compiling() or needs_plain_formula() or is_wrapper(tensor):
        return False
    if not tensor.is_cpu or torch._C._len_torch_dispatch_stack() == 0:
        return tensor.is_cpu
    return _holds(  # those that trace or fake
        lambda: (
            not any(
                mode.is_infra_mode()
                for mode in torch.utils._python_dispatch._get_current_dispatch_mode_stack()
            )
        )
    )


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured."""
    return not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing()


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
    """Under activation checkpointing or offloading. Ask only where `is_eager` holds."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def version(tensor: Tensor) -> int:
    """Counts the changes made in place."""
    return tensor._version if HAS_VERSIONS else 0


def assert_on_device(ok: Tensor, message: str) -> None:
    """Fail unless `ok`, without waiting for the device if torch can."""
    if in_func_transform():
        return
    if HAS_ASSERTION and KNOWS_MODES:
        short = message.encode()[:_LONGEST_MESSAGE].decode(errors="ignore")
        try:
            torch._assert_async(ok, short)
            return
        except NotImplementedError:  # as on MPS in torch 2.11
            pass
    failed = False
    if not torch.compiler.is_compiling():
        with contextlib.suppress(RuntimeError):  # it holds no value; the loss will be NaN
            failed = not ok
    if failed:
        raise ValueError(message)


def onednn_linear(x: Tensor, weight: Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def ctc(log_p: Tensor, *others: Any) -> tuple[Tensor, Callable[[Tensor], Any]]:
    """`ctc_loss` unreduced, and its backward pass, for use where autograd does not run."""
    *sequences, blank = others
    loss, alpha = _aten._ctc_loss(log_p, *sequences, blank)
    backward = _aten._ctc_loss_backward
    return loss, lambda upstream: backward(upstream, log_p, *sequences, loss, alpha, blank)
