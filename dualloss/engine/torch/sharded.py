"""torch on many devices: process groups, and DTensors whose rows are classes."""

import math
from itertools import groupby

from torch import Tensor
from torch.distributed.tensor import DTensor

from dualloss import tree
from dualloss.backends.groups import Group
from dualloss.backends.torch.groups import ProcessGroup
from dualloss.engine.job import Job


def localise(job: Job, tensors: list[Tensor]) -> tuple[list[Tensor], Group, Group]:
    """Plain tensors, the group that shares the batch, and the one that shares the classes."""
    batch = Group() if job.over is None else ProcessGroup(job.over)
    named = dict(zip(tree.paths(job.structure), tensors, strict=True))
    classes, shards = _class_shards(job, named)
    local = []
    for path, tensor in named.items():
        if not isinstance(tensor, DTensor):
            local.append(tensor)
        elif path.startswith("params."):
            value = tensor.to_local() if path in shards else tensor.full_tensor()
            # No DDP wraps a DTensor parameter, so its gradient is averaged over the batch here.
            for group in _replicas(tensor, batch, classes if path in shards else Group()):
                value = group.averaged(value)
            local.append(value)
        elif path.startswith("inputs.") and any(x.overlaps(batch) for x in _groups(tensor)):
            raise ValueError(
                f"{type(job.spec).__name__}: {path[7:]} is a DTensor, and so the whole batch of "
                "ranks that over= would count again; pass its to_local(), or leave over= out"
            )
        else:
            local.append(tensor.full_tensor())
    if isinstance(classes, ProcessGroup):
        classes.has_one_batch = isinstance(tensors[0], DTensor) and any(
            classes.ranks <= x.ranks for x in _groups(tensors[0])
        )
    return local, batch, classes


def _groups(tensor: DTensor) -> list[ProcessGroup]:
    return [ProcessGroup(group) for group in tensor.device_mesh.get_all_groups()]


def _splits_rows(tensor: Tensor | None) -> ProcessGroup | None:
    """The group that splits `tensor`, if there is just one and it splits the rows."""
    if not isinstance(tensor, DTensor):
        return None
    split = [axis for axis, place in enumerate(tensor.placements) if not place.is_replicate()]
    by_rows = len(split) == 1 and tensor.placements[split[0]].is_shard(0)
    return _groups(tensor)[split[0]] if by_rows else None


def _class_shards(job: Job, named: dict[str, Tensor]) -> tuple[Group, list[str]]:
    """The one group that shares classes, and its parameters. Heads split otherwise are gathered."""
    classes = None if job.classes_over is None else ProcessGroup(job.classes_over)
    shards: list[str] = []
    heads = groupby(job.spec.class_parameters("params."), lambda path: path.rpartition(".")[0])
    for paths in (list(head) for _, head in heads):
        groups = [_splits_rows(named.get(path)) for path in paths]
        shared = classes or groups[0]
        if shared and all(group and group.ranks == shared.ranks for group in groups):
            classes, shards = shared, shards + paths
    return classes or Group(), shards


def _replicas(parameter: DTensor, batch: Group, classes: Group) -> list[ProcessGroup]:
    """Groups of the ranks that hold this part of `parameter`, each for other examples."""
    if not isinstance(batch, ProcessGroup):
        return []
    if not (isinstance(classes, ProcessGroup) and classes.overlaps(batch)):
        return [batch]
    others = [x for x in _groups(parameter) if x.ranks != classes.ranks and x.ranks <= batch.ranks]
    if len(classes.ranks & batch.ranks) * math.prod(x.size for x in others) != batch.size:
        raise ValueError(
            "over= holds ranks that are not in the head's mesh; give shard_classes the whole mesh "
            "and the name of the classes' axis"
        )
    return others
