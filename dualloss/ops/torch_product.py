"""The log-sum-exp primitive as torch custom ops, with their gradients."""

from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.ops import torch_modes
from dualloss.ops.arrays import take
from dualloss.ops.product import Product
from dualloss.ops.torch_blocks import Blocks
from dualloss.ops.torch_cpu import with_huge_pages
from dualloss.ops.torch_replay import replay_gradients


def logsumexp(product: Product, row_ids: Tensor, column_ids: Tensor | None) -> tuple[Any, Any]:
    if torch_modes.needs_plain_formula():
        return product.dense_logsumexp(row_ids, column_ids)
    rows, weight, bias, row_scale, unit_weight, operand_dtype = product
    budget = tuning.current.kept_bytes
    if budget is None:
        budget = 2**28 if rows.is_cpu else 2**32
    trains = torch.is_grad_enabled() and any(
        [part is not None and part.requires_grad for part in (rows, weight, bias, row_scale)]
    )
    keep = bool(trains and rows.shape[0] * weight.shape[0] * rows.itemsize <= budget)
    width = tuning.current.block_columns or torch.sym_max(
        256, (2**20 if rows.is_cpu else 2**26) // rows.shape[0] // 64 * 64
    )
    shift, rest, _, _ = _forward(
        rows, weight, bias, row_scale, unit_weight, operand_dtype, row_ids, column_ids, width, keep
    )
    return shift, rest


@torch.library.custom_op("dualloss::logsumexp", mutates_args=())
def _forward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    row_scale: Tensor,
    unit_weight: bool,
    operand_dtype: str | None,
    row_ids: Tensor,
    column_ids: Tensor | None,
    width: int,
    keep: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    product = Product(rows, weight, bias, row_scale, unit_weight, operand_dtype)
    kept = with_huge_pages(rows.new_empty(len(rows) * len(weight) if keep else 0))
    with torch.autocast(rows.device.type, enabled=False):
        return *Blocks(product, row_ids, column_ids, width, kept).forward(), kept


@_forward.register_fake
def _(rows: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    *_, width, keep = others
    n_rows, n_columns = rows.shape[0], weight.shape[0]
    return (
        rows.new_empty(n_rows),
        rows.new_empty(n_rows),
        rows.new_empty((n_columns + width - 1) // width if keep else 0, n_rows),
        rows.new_empty(n_rows * n_columns if keep else 0),
    )


@torch.library.custom_op("dualloss::logsumexp_backward", mutates_args=())
def _backward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    row_scale: Tensor,
    unit_weight: bool,
    operand_dtype: str | None,
    row_ids: Tensor,
    column_ids: Tensor | None,
    width: int,
    kept: Tensor,
    shift: Tensor,
    kept_shifts: Tensor,
    row_factor: Tensor,
    wanted: list[bool],
) -> list[Tensor]:
    product = Product(rows, weight, bias, row_scale, unit_weight, operand_dtype)
    with torch.autocast(rows.device.type, enabled=False):
        blocks = Blocks(product, row_ids, column_ids, width, kept)
        return blocks.backward(shift, kept_shifts, row_factor, wanted)


@_backward.register_fake
def _(rows: Tensor, weight: Tensor, *others: Any) -> list[Tensor]:
    for_rows, for_weight, for_bias = others[-1]
    return [
        rows.new_empty(rows.shape if for_rows else 0),
        rows.new_empty(rows.shape[0] if for_rows else 0),
        weight.new_empty(weight.shape if for_weight else 0),
        rows.new_empty(weight.shape[0] if for_bias else 0),
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    rows, weight, bias, row_scale, *ctx.options, row_ids, column_ids, ctx.width, _ = inputs
    shift, _, kept_shifts, kept = output
    ctx.mark_non_differentiable(shift, kept_shifts, kept)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(rows, weight, bias, row_scale, row_ids, column_ids, *output)


def _gradients(ctx: Any, _: None, upstream: Tensor | None, *unused: None) -> tuple[Any, ...]:
    if upstream is None:
        return (None,) * 10
    *parts, row_ids, column_ids, shift, rest, kept_shifts, kept = ctx.saved_tensors
    needed = ctx.needs_input_grad[:4]
    if torch_modes.is_plain_backward(upstream):
        saved = (kept, shift, kept_shifts, upstream * torch.exp(-rest))
        wanted = [needed[0] or needed[3], needed[1], needed[2]]
        rows, row_scale, weight, bias = _backward(
            *parts, *ctx.options, row_ids, column_ids, ctx.width, *saved, wanted
        )
        grads = [rows, weight, bias, row_scale]
    else:

        def replay(parts: list[Tensor]) -> Any:
            return Product(*parts, *ctx.options).dense_logsumexp(row_ids, column_ids)[1]  # type: ignore[arg-type]

        grads = replay_gradients(replay, parts, needed, upstream)
    return *[grad if need else None for grad, need in zip(grads, needed, strict=True)], *[None] * 6


_forward.register_autograd(_gradients, setup_context=_save)


def gather(weight: Tensor, columns: Tensor) -> tuple[Any, Any]:
    if torch_modes.needs_plain_formula() or torch.compiler.is_dynamo_compiling():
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
        plain = torch_modes.is_plain_backward(rows_grad)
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
