"""torch on many devices: process groups, and DTensors whose rows are classes."""

from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor

from dualloss.engine import tree
from dualloss.engine.job import Job
from dualloss.ops.groups import Group
from dualloss.ops.torch_groups import ProcessGroup


def localise(job: Job, tensors: list[Tensor]) -> tuple[list[Tensor], Group, Group]:
    """Plain tensors, the group that shares the batch, and the one that shares the classes."""
    batch = Group() if job.over is None else ProcessGroup(job.over)
    classes: Group = Group() if job.classes_over is None else ProcessGroup(job.classes_over)
    local = []
    for path, tensor in zip(tree.paths(job.structure), tensors, strict=True):
        if not isinstance(tensor, DTensor):
            local.append(tensor)
            continue
        split = [axis for axis, place in enumerate(tensor.placements) if not place.is_replicate()]
        by_class = len(split) == 1 and tensor.placements[split[0]].is_shard(0) and len(tensor) > 1
        value: Any
        if by_class and path.startswith("params."):
            shards = ProcessGroup(tensor.device_mesh.get_group(split[0]))
            classes, value, by_class = shards, tensor.to_local(), shards.is_same(batch)
        else:
            by_class, value = False, tensor.full_tensor()
        # No DDP wraps a DTensor parameter, so its gradient is averaged over the batch here.
        averages = isinstance(batch, ProcessGroup) and path.startswith("params.") and not by_class
        local.append(batch.averaged(value) if averages else value)  # type: ignore[attr-defined]
    if isinstance(classes, ProcessGroup):
        classes.has_one_batch = isinstance(tensors[0], DTensor)  # made whole above
    return local, batch, classes
