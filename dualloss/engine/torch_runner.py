"""torch: the gate between the plain formula and the fused path."""

from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.engine import torch_fused
from dualloss.engine.job import Context, Job
from dualloss.ops import torch_modes
from dualloss.ops.dispatch import is_number


def run(job: Job, leaves: list[Any], device: torch.device) -> Any:
    tensors = [
        leaf if isinstance(leaf, Tensor) else _as_tensor(job, leaves, index, device)
        for index, leaf in enumerate(leaves)
    ]
    if device.type == "meta" or not torch.is_autocast_enabled(device.type):
        return _run(job, tensors, None)
    autocast = str(torch.get_autocast_dtype(device.type))[len("torch.") :]
    with torch.autocast(device.type, enabled=False):
        return _run(job, tensors, autocast)


def _as_tensor(job: Job, leaves: list[Any], index: int, device: torch.device) -> Any:
    leaf = leaves[index]
    widest = torch.float32 if device.type == "mps" else torch.float64
    if is_number(leaf):
        # Dynamo keeps a float symbolic through a product, and would recompile for `torch.full`.
        return (
            torch.ones((), dtype=widest if type(leaf) is float else torch.long, device=device)
            * leaf
        )
    if torch.compiler.is_compiling():
        return torch.as_tensor(leaf, device=device)
    return torch.as_tensor(job.as_numpy(leaves, index).copy(), device=device)


def _run(job: Job, tensors: list[Tensor], autocast: str | None) -> Any:
    wrapped = any([torch_modes.is_wrapper(tensor) for tensor in tensors])
    groups: list[Any] = []
    if job.over is not None or job.classes_over is not None or (wrapped and _has_mesh(tensors)):
        import dualloss.engine.torch_sharded as torch_sharded

        tensors, *groups = torch_sharded.localise(job, tensors)
    elif not wrapped and torch_modes.is_eager(tensors[0]):
        task = torch_fused.Task(job, autocast, tuning.current)
        if job.method == "_update" or tuning.fuse_mode() == "never":
            return task.plain(tensors)
        return torch_fused.run(task, tensors)
    raises = bool(groups) and tensors[0].is_cpu and torch_modes.is_eager(tensors[0])
    context = Context(autocast, raises, *groups)
    result = job.evaluate(tensors, context)
    if context.ok is not None and not torch_modes.in_func_transform():
        torch_modes.assert_on_device(context.ok, "; ".join(context.requirements))
    return context.poison(result)


def _has_mesh(tensors: list[Tensor]) -> bool:
    return any([hasattr(tensor, "device_mesh") for tensor in tensors])
