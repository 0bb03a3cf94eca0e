"""Remembers a plan for each kind of call: a small loss takes less time than deciding does."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from dualloss import tree, tuning
from dualloss.engine.job import Job
from dualloss.engine.torch.fused import Plan
from dualloss.engine.torch.stages import autocast_dtype
from dualloss.torch_runtime import internals

_MOST_PLANS = 512
_plans: dict[Any, Plan] = {}


def run(job: Job, tensors: list[Tensor]) -> Any:
    key = job, _describe(dict(enumerate(tensors)), [], Tensor), _modes(tensors[0])
    return (_plans.get(key) or _remember(key, job, tensors))(tensors)


def run_if_plain(spec: Any, method: str, arguments: dict[str, Any], options: Any) -> Any:
    """`run`, straight from arguments that hold only plain eager tensors. Otherwise None."""
    tensors: list[Tensor] = []
    description = _describe(arguments, tensors, ())
    if not description or not internals.is_eager(tensors[0]):
        return None
    key = spec, method, options, description, _modes(tensors[0])
    plan = _plans.get(key)
    if plan is None:
        if any(tensor.device != tensors[0].device for tensor in tensors):
            return None
        job = Job(spec, method, tree.flatten(tree.present(arguments), []), options)
        plan = _remember(key, job, tensors)
    return plan(tensors)


def _describe(arguments: dict[Any, Any], tensors: list[Tensor], subclasses: Any) -> Any:
    """All that a plan depends on, or None if there is more than tensors. Collects them too."""
    facts: tuple[Any, ...] = ()
    for name, x in arguments.items():
        if x is None:
            continue
        kind = type(x)
        if kind is dict:
            inner = _describe(x, tensors, subclasses)
            if inner is None or len(inner) < len(x):
                return None
            facts += ((name, inner),) if inner else ()
        elif kind is Tensor or kind is Parameter or isinstance(x, subclasses):
            tensors.append(x)
            gradients = x.requires_grad, x.is_inference()
            facts += ((name, kind, x.dtype, x.shape, x.stride(), x.device, gradients),)
        else:
            return None
    return facts


def _modes(like: Tensor) -> Any:
    return (
        torch.is_grad_enabled() and (True, internals.saved_tensors_are_hooked()),
        autocast_dtype(like),
        torch.get_num_threads(),
        tuning.current,
        tuning.fuse_mode(),
    )


def _remember(key: Any, job: Job, tensors: list[Tensor]) -> Plan:
    if len(_plans) >= _MOST_PLANS:
        _plans.clear()
    plan = _plans[key] = Plan(job, tensors)
    return plan
