"""The log-sum-exp primitive as torch custom ops, with their gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.ops.arrays import take
from dualloss.primitives.shared.blocking import odds_fit
from dualloss.primitives.shared.dense import Dense
from dualloss.primitives.torch.blocks import Blocks
from dualloss.primitives.torch.tiles import Tiles
from dualloss.torch_runtime import internals
from dualloss.torch_runtime import launch as torch_triton
from dualloss.torch_runtime.cpu import with_huge_pages
from dualloss.torch_runtime.graph import COSTLY_OPS
from dualloss.torch_runtime.replay import replay_gradients

_PRODUCT = (
    "Tensor rows, Tensor weight, Tensor? bias, Tensor row_scale, bool unit_weight, "
    "str? operand_dtype, Tensor? picked, Tensor? slots, Tensor row_ids, SymInt width, bool tiled"
)


def logsumexp(product: Dense, row_ids: Tensor) -> tuple[Any, Any]:
    tiled = Tiles.serves(product)
    device = product.rows.device
    memory = (
        torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
    )
    trains = any([part is not None and part.requires_grad for part in product[:4]])
    keep = bool(trains and torch.is_grad_enabled() and odds_fit(product, tiled, memory))
    width = tuning.current.block_columns or (Tiles if tiled else Blocks).width_for(product.rows)
    shift, rest, *_ = _forward(*product, row_ids, width, tiled, keep)
    return shift, rest


def _room(arguments: tuple[Any, ...]) -> list[Tensor]:
    *parts, _, width, tiled, keep = arguments
    return (Tiles if tiled else Blocks).room(Dense(*parts), width) if keep else []


def _run(arguments: Sequence[Any], kept: list[Tensor], work: Callable[[Blocks], Any]) -> Any:
    *parts, row_ids, width, tiled = arguments
    product = Dense(*parts)
    with torch.autocast(row_ids.device.type, enabled=False):
        if tiled and not torch_triton.has_failed:
            with torch_triton.attempt():
                return work(Tiles(product, row_ids, width, kept))
        return work(Blocks(product, row_ids, width, [] if tiled else kept))


@torch.library.custom_op(
    "dualloss::logsumexp", mutates_args=(), schema=f"({_PRODUCT}, bool keep) -> Tensor[]"
)
def _forward(*arguments: Any) -> list[Tensor]:
    """The shift, the rest, and whatever is kept for the backward pass."""
    kept = [with_huge_pages(buffer) for buffer in _room(arguments)]
    return [*_run(arguments[:-1], kept, lambda blocks: blocks.forward()), *kept]


@_forward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    rows = arguments[0]
    return [rows.new_empty(rows.shape[0]), rows.new_empty(rows.shape[0]), *_room(arguments)]


@torch.library.custom_op(
    "dualloss::logsumexp_backward",
    mutates_args=(),
    schema=f"({_PRODUCT}, Tensor[] kept, Tensor shift, Tensor factor, bool[] wanted) -> Tensor[]",
)
def _backward(*arguments: Any) -> list[Tensor]:
    return _run(arguments[:-4], arguments[-4], lambda blocks: blocks.backward(*arguments[-3:]))  # type: ignore[no-any-return]


@_backward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    rows, (*wanted, for_picked) = arguments[0], arguments[-1]
    gradients = [
        part.new_empty(part.shape) if want else (rows if index != 1 else part).new_empty(0)
        for index, (part, want) in enumerate(zip(arguments[:4], wanted, strict=True))
    ]
    return [*gradients, rows.new_empty(rows.shape[0] if for_picked else 0, rows.shape[1])]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.options, ctx.blocking = inputs[4:6], inputs[9:11]
    ctx.mark_non_differentiable(output[0], *output[2:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:4], *inputs[6:9], *output)


def _gradients(ctx: Any, upstreams: list[Tensor | None]) -> tuple[Any, ...]:
    upstream, saved = upstreams[1], ctx.saved_tensors
    if upstream is None:
        return (None,) * 12
    parts, slots, ids, (shift, rest, *kept) = saved[:5], saved[5], saved[6], saved[7:]
    needed = [*ctx.needs_input_grad[:4], ctx.needs_input_grad[6]]

    def product_of(parts: Sequence[Any]) -> Dense:
        rows, weight, bias, row_scale, picked = parts
        unit_weight, operand_dtype = ctx.options
        return Dense(rows, weight, bias, row_scale, unit_weight, operand_dtype, picked, slots)

    if internals.is_plain_backward(upstream):
        row_factor = upstream * torch.exp(-rest)
        grads = _backward(*product_of(parts), ids, *ctx.blocking, kept, shift, row_factor, needed)
    else:
        grads = replay_gradients(
            lambda parts: product_of(parts).dense_logsumexp(ids)[1], parts, needed, upstream
        )
    grads = [grad if need else None for grad, need in zip(grads, needed, strict=True)]
    return *grads[:4], None, None, grads[4], *[None] * 5


_forward.register_autograd(_gradients, setup_context=_save)
COSTLY_OPS.add(torch.ops.dualloss.logsumexp.default)


def gather(weight: Tensor, columns: Tensor) -> tuple[Any, Any]:
    if torch.compiler.is_dynamo_compiling():
        return take(weight, columns), weight
    return _Gather.apply(weight, columns)  # type: ignore[no-any-return, no-untyped-call]


class _Gather(torch.autograd.Function):
    """Passes the weight through, to meet its gradient on the way back and add the rows' to it."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(columns)
        ctx.shape = weight.shape
        return take(weight, columns), weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, rows_grad: Tensor | None, weight_grad: Tensor | None) -> Any:
        if rows_grad is None:
            return weight_grad, None
        columns = ctx.saved_tensors[0].reshape(-1)
        plain = internals.is_plain_backward(rows_grad)
        rows_grad = rows_grad.reshape(-1, ctx.shape[1])
        if weight_grad is None:
            weight_grad = rows_grad.new_zeros(ctx.shape)
        if not plain:
            return weight_grad.index_add(0, columns, rows_grad), None
        _add_rows(weight_grad, columns, rows_grad)
        return weight_grad, None


@torch.library.custom_op("dualloss::add_rows_", mutates_args=("table",))
def _add_rows(table: Tensor, indices: Tensor, rows: Tensor) -> None:
    """An op of its own, as Inductor would use atomics and give other bits on each run."""
    if table.is_cpu:
        table.index_add_(0, indices, rows)
    else:
        table.index_put_((indices,), rows, accumulate=True)
