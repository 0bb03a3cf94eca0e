"""torch's own op for the sum over alignments, where a first-order gradient is all it takes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dualloss.primitives.shared.ctc import IMPOSSIBLE, by_recursion
from dualloss.torch_runtime import internals
from dualloss.torch_runtime.graph import COSTLY_OPS
from dualloss.torch_runtime.replay import replay_gradients


def log_alignments(logits: Tensor, *others: Any) -> Any:
    has_op = internals.HAS_CTC and logits.device.type in ("cpu", "cuda")
    # The op reads the lengths on the host, which a CUDA graph cannot.
    has_op = has_op and not (logits.is_cuda and internals.is_capturing())
    if internals.needs_plain_formula() or logits.numel() == 0 or not has_op:
        return by_recursion(logits, *others)
    labels, frames, lengths, blank = others
    trains = logits.requires_grad and torch.is_grad_enabled()
    return _native(logits, labels, frames, lengths, blank, trains)[0]


@torch.library.custom_op("dualloss::log_alignments", mutates_args=())
def _native(
    logits: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int, trains: bool
) -> tuple[Tensor, Tensor]:
    """The value and, if it `trains`, each sequence's gradient."""
    log_p = logits.log_softmax(-1).clamp_min_(IMPOSSIBLE)
    # torch's gradient takes an exp for each class, one at a time: show it only those in use.
    narrows = trains and 2 * (labels.shape[1] + 1) < logits.shape[2]
    shown = log_p
    if narrows:
        classes = F.pad(labels, (1, 0), value=blank)
        labels, blank = (labels[..., None] == classes[:, None]).byte().argmax(2), 0
        classes = classes.expand(len(logits), -1, -1)
        shown = log_p.gather(2, classes)
    loss, backward = internals.ctc(shown, labels, frames.tolist(), lengths.tolist(), blank)
    value = loss.neg().clamp_min_(IMPOSSIBLE)
    if not trains:
        return value, logits.new_empty(0)
    # This is the gradient of the logits already: the alignments' share of a class, less its p.
    gradient = backward(loss.new_full(loss.shape, -1))
    running = torch.arange(len(logits), device=logits.device)[:, None] < frames
    if narrows:
        shares = gradient.add_(shown.exp_())
        gradient = log_p.exp_().neg_().scatter_add_(2, classes, shares)
    unused = ~running | (value < IMPOSSIBLE / 2)
    return value, gradient.masked_fill_(unused[..., None], 0).contiguous()


@_native.register_fake
def _(logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return logits.new_empty(logits.shape[1]), logits.new_empty(logits.shape if others[-1] else 0)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.blank = inputs[4]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:4], output[1])


def _gradients(ctx: Any, upstream: Tensor | None, _: None) -> tuple[Any, ...]:
    if upstream is None:
        return (None,) * 6
    logits, *others, gradient = ctx.saved_tensors
    if internals.is_plain_backward(upstream):
        return gradient * upstream[:, None], *[None] * 5

    def replay(inputs: list[Tensor]) -> Any:
        return by_recursion(inputs[0], *others, ctx.blank)  # type: ignore[call-arg]

    return *replay_gradients(replay, [logits], [True], upstream), *[None] * 5


_native.register_autograd(_gradients, setup_context=_save)
COSTLY_OPS.add(torch.ops.dualloss.log_alignments.default)
