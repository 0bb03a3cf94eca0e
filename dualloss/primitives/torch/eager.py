"""−log p for logits at hand, in a few of torch's own ops, where nothing will compile them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dualloss import ops
from dualloss.torch_runtime import internals
from dualloss.torch_runtime.modes import is_fusing, is_reading
from dualloss.torch_runtime.replay import replay_gradients


def quick_surprise(logits: Callable[[], Tensor], labels: Tensor, axis: int, target: Any) -> Any:
    if is_fusing() or torch.compiler.is_compiling() or internals.needs_plain_formula():
        return None
    x, places = logits(), labels.long().unsqueeze(axis)
    if target is not None:
        x = x.scatter(axis, places, target.to(x.dtype).expand(labels.shape).unsqueeze(axis))
    # An infinite logit makes NaN of `log_softmax`, though the loss is 0 if it is the target's.
    if not is_reading():
        x = x.scatter(axis, places, x.gather(axis, places).clamp_max(torch.finfo(x.dtype).max))
    value = _Surprise.apply(x, places, axis)  # type: ignore[no-untyped-call]
    return None if is_reading() and math.isnan(value.detach().sum().item()) else value


def _value_and_slopes(x: Tensor, places: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The other classes' probability is summed apart: 1 − p would round it away."""
    log_p = x.log_softmax(axis)
    own, others = log_p.gather(axis, places), log_p.exp_().scatter_(axis, places, 0)
    miss = others.sum(axis, keepdim=True)
    slopes = others.scatter_(axis, places, miss.neg())
    return torch.nn.functional.softplus(miss.log_().sub_(own).squeeze(axis), 1, 40), slopes


class _Surprise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, places: Tensor, axis: int) -> Tensor:
        ctx.save_for_backward(x, places)
        ctx.axis, (value, ctx.slopes) = axis, _value_and_slopes(x, places, axis)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        axis, slopes, ctx.slopes = ctx.axis, ctx.slopes, None  # they are changed in place
        if internals.is_plain_backward(upstream):
            slopes = _value_and_slopes(*ctx.saved_tensors, axis)[1] if slopes is None else slopes  # type: ignore[call-arg]
            return slopes.mul_(upstream.unsqueeze(axis)), None, None
        x, places = ctx.saved_tensors

        def replay(inputs: list[Tensor]) -> Any:
            gaps = ops.shifted(inputs[0], axis)[1]
            others = ops.logsumexp(gaps.scatter(axis, places, -math.inf), axis)
            return ops.softplus(others - gaps.gather(axis, places).squeeze(axis))

        return *replay_gradients(replay, [x], [True], upstream), None, None
