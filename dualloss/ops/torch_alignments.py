"""torch's own kernel for the sum over alignments, where a first-order gradient is all it takes."""

from typing import Any

import torch
from torch import Tensor

from dualloss.ops import torch_modes
from dualloss.ops.alignments import IMPOSSIBLE, by_recursion
from dualloss.ops.torch_replay import replay_gradients


def log_alignments(logits: Tensor, *others: Any) -> Any:
    if torch_modes.is_fusing(logits):
        raise torch_modes.StaysEager
    if not torch_modes.is_eager(logits) or logits.numel() == 0 or logits.device.type == "mps":
        return by_recursion(logits, *others)
    return _Native.apply(logits, *others)  # type: ignore[no-untyped-call]


class _Native(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, *others: Any) -> Tensor:
        ctx.save_for_backward(logits)
        ctx.others, ctx.gradient = others, None
        identity_hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x)
        with torch.enable_grad(), identity_hooks:
            log_p = logits.detach().log_softmax(-1).clamp_min_(IMPOSSIBLE)
            log_p.requires_grad_(ctx.needs_input_grad[0])
            value = -torch.nn.functional.ctc_loss(log_p, *others, reduction="none")  # type: ignore[misc]
            if log_p.requires_grad:
                # The kernel's gradient is that of the logits already. Each sequence has its own.
                (gradient,) = torch.autograd.grad(value.sum(), log_p)
                ctx.gradient = gradient.masked_fill_((value < IMPOSSIBLE / 2)[:, None], 0)
        return value.detach().clamp_min(IMPOSSIBLE)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if torch_modes.is_plain_backward(upstream):
            return ctx.gradient * upstream[:, None], None, None, None, None

        def replay(inputs: list[Tensor]) -> Any:
            return by_recursion(inputs[0], *ctx.others)

        return *replay_gradients(replay, ctx.saved_tensors, [True], upstream), *[None] * 4
