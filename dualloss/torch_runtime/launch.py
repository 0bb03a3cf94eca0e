"""Whether Triton serves a device, and what happens when it fails."""

import contextlib
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dualloss import tuning

has_failed = False


def give_up(reason: object) -> None:
    """Do without Triton from now on."""
    global has_failed
    if not has_failed:
        has_failed = True
        cause = str(reason).strip().partition("\n")[0]
        message = f"dualloss cannot use Triton ({cause}), and runs on torch's own ops"
        warnings.warn(message, stacklevel=2)


def is_usable() -> bool:
    if not has_failed and importlib.util.find_spec("triton") is None:
        give_up("it is not installed")
    return not has_failed


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """Leaves the block if Triton is absent or cannot compile. The slower way must follow it."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        give_up(f"{type(error).__name__}: {error}")


def runs_kernels(tensor: Tensor) -> bool:
    if tuning.current.triton is not None:
        return tuning.current.triton and not has_failed
    if has_failed or not (tensor.is_cuda and torch.version.cuda):
        return False
    return bool(torch.cuda.get_device_properties(tensor.device).major >= 8)  # bfloat16 products


def on_device_of(tensor: Tensor) -> Any:
    """Triton launches on the current device, not on its arguments'."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else contextlib.nullcontext()


def scale_in_place(values: Tensor, factor: Tensor) -> Tensor:
    """`values.mul_(factor)`, at almost no cost on a GPU if `factor` is 1."""
    packed = values.permute(sorted(range(values.ndim), key=lambda axis: -values.stride()[axis]))
    if values.numel() >= 2**20 and runs_kernels(values) and packed.is_contiguous():
        with attempt(), on_device_of(values):
            from dualloss.kernels.passes import scale_unless_one

            programs = -(-values.numel() // 4096)
            scale_unless_one[(programs,)](values, factor, values.numel(), BLOCK=4096)
            return values
    return values.mul_(factor)
