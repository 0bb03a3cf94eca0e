"""Lets specs that differ only in their numbers share torch's compiled graphs."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from dualloss.backends.torch.backend import widest_float
from dualloss.engine.torch.stages import Task
from dualloss.engine.variants import generalised, is_built_in
from dualloss.torch_runtime import costs, internals


def shared_task(task: Task, tensors: Sequence[Tensor]) -> tuple[Task, list[Tensor]]:
    """A task that also serves specs with other numbers, if the formula takes those as arrays."""
    job, numbers = generalised(task.job)
    general = task._replace(job=job, needed=task.needed + (False,) * len(numbers))
    if not numbers or (tensors[0].is_cuda and internals.is_capturing()):
        return task, []
    with torch.inference_mode(False):
        dtype, device = getattr(torch, widest_float(tensors[0])), tensors[0].device
        inputs = [torch.full((), x, dtype=dtype, device=device) for x in numbers]
    verdict = _verdicts(general)
    if not verdict:
        verdict.append(_takes_arrays(general, [*tensors, *inputs]))
    return (general, inputs) if verdict[0] else (task, [])


def _takes_arrays(task: Task, tensors: Sequence[Tensor]) -> bool:
    """Whether the formula runs without reading its numbers, and on real ones too."""
    if is_built_in(task.job.spec):
        return True
    try:
        with torch.no_grad():
            task.rehearse(tensors)
    except Exception:
        return False
    return costs.work_without_values(task.rehearse, tensors) is not None


@functools.lru_cache(maxsize=256)
def _verdicts(task: Task) -> list[bool]:
    """Room for one answer of `_takes_arrays`."""
    return []
