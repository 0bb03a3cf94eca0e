"""Launches the Triton kernels from torch."""

import contextlib
import importlib.util
from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.ops.arrays import cast
from dualloss.ops.dispatch import Shape
from dualloss.ops.product import Product, merge_logsumexp
from dualloss.ops.tiled import Operands, Tiled, odds_layout
from dualloss.ops.torch_blocks import Block, Blocks

_HAS_TRITON = importlib.util.find_spec("triton") is not None
_WIDEST_UNIT_ROW = 2**14


def runs_kernels(tensor: Tensor) -> bool:
    if tuning.current.triton is not None:
        return tuning.current.triton
    if not (_HAS_TRITON and tensor.is_cuda and torch.version.cuda):
        return False
    return bool(torch.cuda.get_device_properties(tensor.device).major >= 8)  # bfloat16 products


def scale_in_place(values: Tensor, factor: Tensor) -> Tensor:
    """`values.mul_(factor)`, at almost no cost on a GPU if `factor` is 1."""
    packed = values.permute(sorted(range(values.ndim), key=lambda axis: -values.stride()[axis]))
    if values.numel() < 2**20 or not (runs_kernels(values) and packed.is_contiguous()):
        return values.mul_(factor)
    from dualloss.kernels.passes import scale_unless_one

    with _on(values):
        scale_unless_one[(-(-values.numel() // 4096),)](values, factor, values.numel(), BLOCK=4096)
    return values


class Tiles(Blocks):
    """Blocks whose E comes from the kernel, with the inverse norms already in it."""

    @staticmethod
    def serves(product: Product) -> bool:
        too_wide = product.unit_weight and product.weight.shape[1] > _WIDEST_UNIT_ROW
        return product.rows.dtype == torch.float32 and not too_wide and runs_kernels(product.rows)

    @staticmethod
    def plan(product: Product, budget: int) -> tuple[int, bool]:
        n_rows, n_columns = product.rows.shape[0], product.weight.shape[0]
        entry_bytes = 4 if product.operand_dtype is None else 2
        fits = n_rows * n_columns * entry_bytes <= budget
        return 256 * (1 + 2**19 // n_rows), fits

    @staticmethod
    def room(product: Product, width: int) -> list[Tensor]:
        """E; then, unless the weight can be used as it is, its rounded copy and inverse norms."""
        rows, weight = product.rows, product.weight
        shape, dtype = odds_layout(rows.shape[0], weight.shape[0], product.operand_dtype)
        return [
            rows.new_empty(shape, dtype=getattr(torch, dtype)),
            *_room_for_weight(product, weight),
        ]

    def __init__(self, product: Product, *others: Any) -> None:
        super().__init__(product, *others)
        if self.kept:
            self.blocks = [slice(0, len(product.weight))]

    def forward(self) -> tuple[Tensor, Tensor]:
        if self.kept:
            tiled = self._tiled(self.blocks[0], self.kept[1:])
            return tiled.logsumexp_and_odds(self.kept[0])[:2]
        so_far = self._tiled(self.blocks[0]).logsumexp()
        for columns in self.blocks[1:]:
            pairs = zip(so_far, self._tiled(columns).logsumexp(), strict=True)
            so_far = merge_logsumexp(*map(torch.stack, pairs))
        return so_far

    def reopen(self, index: int, shift: Tensor) -> Block:
        if self.kept:
            odds, weight = self.kept[0], self.kept[1] if self.kept[1:] else self.product.weight
            inverse = self.kept[2] if self.product.unit_weight else None
        else:
            tiled = self._tiled(self.blocks[index])
            odds, weight = tiled.odds(shift), tiled.operands.weight
            inverse = tiled.operands.column_scale
        return Block(odds[:, : len(weight)], 1.0, weight, inverse)

    def times(self, a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
        """`a @ b` in E's dtype, accumulated in float32."""
        dtype = torch.float32 if self.product.operand_dtype is None else torch.bfloat16
        a, b = a.to(dtype), b.to(dtype)
        if not a.is_cuda:  # under Triton's interpreter
            a, b = a.float(), b.float()
        out = a.new_empty((len(a), b.shape[1]), dtype=torch.float32) if out is None else out
        if out.dtype == a.dtype:
            return torch.mm(a, b, out=out)
        if out.dtype == torch.float32:
            return torch.mm(a, b, out_dtype=torch.float32, out=out)
        return out.copy_(self.times(a, b))

    def write_weight_gradient(self, block: Block, weighted_rows: Tensor, out: Tensor) -> None:
        from dualloss.kernels.passes import remove_radial

        if block.inverse_norm is None:
            self.times(block.odds.T, weighted_rows, out)
            return
        gradient = self.times(block.odds.T, weighted_rows, out if out.itemsize == 4 else None)
        _over_rows(remove_radial, gradient, block.weight, block.inverse_norm)
        if gradient is not out:
            out.copy_(gradient)

    def _tiled(self, columns: slice, room: list[Tensor] | None = None) -> Tiled:
        from dualloss.kernels.passes import round_rows

        product, inverse = self.product, None
        weight = product.weight[columns]
        room = _room_for_weight(product, weight) if room is None else room
        if product.unit_weight:
            _over_rows(round_rows, weight.contiguous(), *room)
            weight, inverse = room
        elif room:
            weight = room[0].copy_(weight)
        operands = Operands(
            cast(product.rows, product.operand_dtype or "float32").contiguous(),
            weight.contiguous(),
            self.row_scale.contiguous(),
            inverse,
            None if product.bias is None else product.bias[columns].contiguous(),
            self.row_ids.int().contiguous(),
            torch.arange(columns.start, columns.stop, dtype=torch.int32, device=weight.device),
        )
        return Tiled(operands, launch, torch.backends.cuda.matmul.fp32_precision == "tf32")


def launch(
    programs: int,
    inputs: list[Any],
    outputs: list[tuple[Shape, str]],
    odds: Tensor | None,
    options: dict[str, Any],
) -> list[Tensor]:
    from dualloss.kernels.exp_product import exp_product

    def empty(shape: Shape, dtype: str) -> Any:
        return inputs[0].new_empty(shape, dtype=getattr(torch, dtype))

    results = [empty(*outputs[0]) if odds is None else odds, empty(*outputs[1]), empty(*outputs[2])]
    with _on(inputs[0]):
        exp_product[(programs,)](*inputs, results[0], *results, **options)
    return results


def _room_for_weight(product: Product, weight: Tensor) -> list[Tensor]:
    dtype = getattr(torch, product.operand_dtype or "float32")
    if weight.dtype == dtype and not product.unit_weight:
        return []
    return [weight.new_empty(weight.shape, dtype=dtype), product.rows.new_empty(weight.shape[0])]


def _over_rows(kernel: Any, matrix: Tensor, *others: Tensor) -> None:
    n_rows, dim = matrix.shape
    width = 1 << (dim - 1).bit_length()
    height = max(1, 4096 // width)
    with _on(matrix):
        kernel[(-(-n_rows // height),)](
            matrix, *others, n_rows, DIM=dim, HEIGHT=height, WIDTH=width
        )


def _on(tensor: Tensor) -> Any:
    """Triton launches on the current device, not on its arguments'."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else contextlib.nullcontext()
