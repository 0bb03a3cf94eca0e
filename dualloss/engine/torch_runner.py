"""torch: the gate between the plain formula and the fused path."""

from typing import Any

import torch
from torch import Tensor

from dualloss.engine import torch_plans
from dualloss.engine.job import Context, Job
from dualloss.engine.torch_stages import autocast_dtype, evaluate
from dualloss.ops import torch_internals
from dualloss.ops.dispatch import is_number


def run(job: Job, leaves: list[Any], device: torch.device) -> Any:
    if torch.compiler.is_compiling() and device.type == "cpu":
        import dualloss.ops.torch_repair as torch_repair  # noqa: F401
    tensors = [_as_tensor(job, leaves, index, device) for index in range(len(leaves))]
    wrapped = any([torch_internals.is_wrapper(tensor) for tensor in tensors])
    groups: list[Any] = []
    if job.over is not None or job.classes_over is not None or (wrapped and _has_mesh(tensors)):
        import dualloss.engine.torch_sharded as torch_sharded

        tensors, *groups = torch_sharded.localise(job, tensors)
    elif not wrapped and torch_internals.is_eager(tensors[0]):
        return torch_plans.run(job, tensors)
    raises = bool(groups) and tensors[0].is_cpu and torch_internals.is_eager(tensors[0])
    return evaluate(job, tensors, Context(autocast_dtype(tensors[0]), raises, *groups))


def _as_tensor(job: Job, leaves: list[Any], index: int, device: torch.device) -> Any:
    """A leaf as a tensor on `device`. A parameter that is elsewhere is the user's to move."""
    leaf = leaves[index]
    widest = torch.float32 if device.type == "mps" else torch.float64
    if is_number(leaf):
        # Dynamo keeps a float symbolic through a product, and would recompile for `torch.full`.
        return (
            torch.ones((), dtype=widest if type(leaf) is float else torch.long, device=device)
            * leaf
        )
    if not isinstance(leaf, Tensor):
        compiling = torch.compiler.is_compiling()
        leaf = torch.as_tensor(
            leaf if compiling else job.as_numpy(leaves, index).copy(), device="cpu"
        )
    if device.type == "cpu" or not leaf.is_cpu or isinstance(leaf, torch.nn.Parameter):
        return leaf
    return leaf.to(device, widest if leaf.dtype == torch.float64 else leaf.dtype)


def _has_mesh(tensors: list[Tensor]) -> bool:
    return any([hasattr(tensor, "device_mesh") for tensor in tensors])
