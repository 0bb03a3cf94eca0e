"""Launches the Triton kernels from torch."""

from typing import Any

import torch
from torch import Tensor

from dualloss.frameworks import Shape
from dualloss.ops.arrays import cast
from dualloss.primitives.shared.dense import Dense
from dualloss.primitives.shared.tiled import Operands, Tiled, odds_layout
from dualloss.primitives.torch.blocks import Block, Blocks
from dualloss.torch_runtime.launch import on_device_of, runs_kernels

_WIDEST_UNIT_ROW = 2**14


class Tiles(Blocks):
    """Blocks whose E comes from the kernel, with the inverse norms already in it."""

    @staticmethod
    def serves(product: Dense) -> bool:
        too_wide = product.unit_weight and product.weight.shape[1] > _WIDEST_UNIT_ROW
        return product.rows.dtype == torch.float32 and not too_wide and runs_kernels(product.rows)

    @staticmethod
    def width_for(rows: Tensor) -> int:
        return 256 * (1 + 2**19 // (rows.shape[0] + rows.shape[1]))

    @staticmethod
    def room(product: Dense, width: int) -> list[Tensor]:
        """E; then, unless the weight can be used as it is, its rounded copy and inverse norms."""
        rows, weight = product.rows, product.weight
        shape, dtype = odds_layout(rows.shape[0], weight.shape[0], product.operand_dtype)
        return [
            rows.new_empty(shape, dtype=getattr(torch, dtype)),
            *_room_for_weight(product, weight),
        ]

    def __init__(self, product: Dense, *others: Any) -> None:
        super().__init__(product, *others)
        self.whole = slice(0, len(product.weight))
        if self.kept and product.weight.itemsize == 4:  # any other's gradient needs a wider copy
            self.blocks = [self.whole]

    def forward(self) -> tuple[Tensor, Tensor]:
        if self.kept:
            tiled = self._tiled(self.whole, self.kept[1:])
            return tiled.logsumexp_and_odds(self.kept[0])[:2]
        return super().forward()

    def reduce(self, index: int, least_shift: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._tiled(self.blocks[index]).logsumexp()

    def reopen(self, index: int, shift: Tensor) -> Block:
        columns = self.blocks[index]
        if self.kept:
            odds = self.kept[0][:, columns]
            weight = (self.kept[1] if self.kept[1:] else self.product.weight)[columns]
            inverse = self.kept[2][columns] if self.product.unit_weight else None
        else:
            tiled = self._tiled(columns)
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
        return torch.mm(a, b, out_dtype=torch.float32, out=out)

    def weight_gradient(self, block: Block, weighted_rows: Tensor, out: Tensor) -> Tensor:
        from dualloss.kernels.passes import remove_radial

        gradient = self.times(block.odds.T, weighted_rows, out if out.itemsize == 4 else None)
        if block.inverse_norm is not None:
            _over_rows(remove_radial, gradient, block.weight, block.inverse_norm)
        return gradient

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
    with on_device_of(inputs[0]):
        exp_product[(programs,)](*inputs, results[0], *results, **options)
    return results


def _room_for_weight(product: Dense, weight: Tensor) -> list[Tensor]:
    dtype = getattr(torch, product.operand_dtype or "float32")
    if weight.dtype == dtype and not product.unit_weight:
        return []
    return [weight.new_empty(weight.shape, dtype=dtype), product.rows.new_empty(weight.shape[0])]


def _over_rows(kernel: Any, matrix: Tensor, *others: Tensor) -> None:
    n_rows, dim = matrix.shape
    width = 1 << (dim - 1).bit_length()
    height = max(1, 4096 // width)
    with on_device_of(matrix):
        kernel[(-(-n_rows // height),)](
            matrix, *others, n_rows, DIM=dim, HEIGHT=height, WIDTH=width
        )
