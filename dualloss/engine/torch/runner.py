"""torch: the gate between the plain formula and the fused path."""

from typing import Any

import torch
from torch import Tensor

from dualloss.backends.torch.backend import widest_float
from dualloss.engine.job import Context, Job
from dualloss.engine.torch import plans
from dualloss.engine.torch.stages import autocast_dtype, evaluate
from dualloss.frameworks import is_number
from dualloss.torch_runtime import internals


def run(job: Job, leaves: list[Any]) -> Any:
    like = [leaf for leaf in leaves if isinstance(leaf, Tensor)][0]  # noqa: RUF015
    if torch.compiler.is_compiling() and like.is_cpu:
        import dualloss.torch_runtime.repair as torch_repair  # noqa: F401
    tensors = [_as_tensor(job, leaves, index, like) for index in range(len(leaves))]
    wrapped = any([internals.is_wrapper(tensor) for tensor in tensors])
    if job.classes_over is None and not wrapped and internals.is_eager(tensors[0]):
        return plans.run(job, tensors)
    groups: list[Any] = []
    if job.over is not None or job.classes_over is not None or (wrapped and _has_mesh(tensors)):
        import dualloss.engine.torch.sharded as torch_sharded

        tensors, *groups = torch_sharded.localise(job, tensors)
    raises = all([internals.can_read(tensor) for tensor in tensors])
    return evaluate(job, tensors, Context(autocast_dtype(tensors[0]), raises, *groups))


def _as_tensor(job: Job, leaves: list[Any], index: int, like: Tensor) -> Any:
    """A leaf as a tensor beside `like`. A parameter that is elsewhere is the user's to move."""
    leaf, device, widest = leaves[index], like.device, getattr(torch, widest_float(like))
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
