"""The log-sum-exp primitive in eager torch, a cache-sized block of columns at a time.

With E = exp(logits − shift), Z its row sums and g the upstream gradient, the rows' gradient is
(g/Z)·(E W) and the weight's is Eᵀ((g/Z)·x). No softmax and no gradient of the logits is formed.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dualloss.ops.reductions import merge_logsumexp
from dualloss.ops.vectors import inverse_norm
from dualloss.primitives.shared.dense import Dense
from dualloss.torch_runtime.cpu import dot_rows, with_huge_pages

_MERGED_AT_ONCE = 64  # each merge rounds, and each block that waits takes memory


class Block(NamedTuple):
    odds: Tensor
    correction: Tensor | float
    """What takes `odds` to the final shift, for each row."""
    weight: Tensor
    inverse_norm: Tensor | None


class Blocks:
    def __init__(self, product: Dense, row_ids: Tensor, width: int, kept: list[Tensor]) -> None:
        """`kept` comes from `room`; if it is empty, the backward pass recomputes E."""
        self.product, self.row_ids = product, row_ids
        self.kept, n_columns = kept, len(product.weight)
        self.blocks = [slice(i, min(i + width, n_columns)) for i in range(0, n_columns, width)]
        self.row_scale: Tensor = product.row_scale  # type: ignore[assignment]
        self.scaled_rows = product.rows * self.row_scale[:, None]

    @staticmethod
    def width_for(rows: Tensor) -> int:
        return 256 * (1 + (2**12 if rows.is_cpu else 2**18) // rows.shape[0])

    @staticmethod
    def room(product: Dense, width: int) -> list[Tensor]:
        """Buffers for what is kept: E, block after block, and each block's shift."""
        rows, n_columns = product.rows, product.weight.shape[0]
        n_blocks = (n_columns + width - 1) // width
        return [rows.new_empty(rows.shape[0] * n_columns), rows.new_empty(n_blocks, rows.shape[0])]

    def forward(self) -> tuple[Tensor, Tensor]:
        parts: list[tuple[Tensor, Tensor]] = []
        for index in range(len(self.blocks)):
            parts.append(self.reduce(index, parts[-1][0] if parts else None))
            if len(parts) == _MERGED_AT_ONCE or index == len(self.blocks) - 1:
                parts = [merge_logsumexp(*map(torch.stack, zip(*parts, strict=True)))]
        return parts[0]

    def reduce(self, index: int, least_shift: Tensor | None) -> tuple[Tensor, Tensor]:
        """One block's split log-sum-exp. Its shift is no lower than the last block's."""
        columns = self.blocks[index]
        logits = self._logits(columns, self._weight(columns)[0])
        lowest: Any = torch.finfo(logits.dtype).min if least_shift is None else least_shift
        shift = logits.amax(1).clamp_min_(lowest)
        odds = _exponentiate(logits, shift, self._kept_odds(columns) if self.kept else logits)
        if self.kept:
            self.kept[1][index] = shift
        return shift, odds.sum(1).log_()

    def backward(self, shift: Tensor, row_factor: Tensor, wanted: list[bool]) -> list[Tensor]:
        """The gradients of the rows, weight, bias, row scale and picked rows, given g/Z.

        Those that are not `wanted` are empty.
        """
        rows, weight, bias = self.product[:3]
        for_rows, for_weight, for_bias, for_scale, for_picked = wanted
        pull, bias_pull = rows.new_zeros(rows.shape), rows.new_zeros(len(rows))
        weight_grad = with_huge_pages(weight.new_empty(weight.shape if for_weight else 0))
        bias_grad = rows.new_empty(len(weight) if for_bias else 0)
        # Its last row takes the columns that were not picked, whose slot is −1.
        picked_grad = rows.new_zeros(len(rows) + 1 if for_picked else 1, rows.shape[1])
        for index, columns in enumerate(self.blocks):
            block = self.reopen(index, shift)
            factor = (row_factor * block.correction)[:, None]
            if for_rows or for_scale:
                pull.addcmul_(factor, self.times(block.odds, block.weight))
            if for_scale and bias is not None and not self.product.unit_weight:
                finite_bias = bias[columns, None].nan_to_num(math.nan, neginf=0)
                bias_pull += (factor * self.times(block.odds, finite_bias))[:, 0]
            if for_weight:
                out = weight_grad[columns]
                gradient = self.weight_gradient(block, factor * self.scaled_rows, out)
                if for_picked:
                    slots = self.product.slots[columns]  # type: ignore[index]
                    picked_grad[slots] = gradient
                    gradient.masked_fill_(slots[:, None] >= 0, 0)
                if gradient is not out:
                    out.copy_(gradient)
            if for_bias:
                bias_grad[columns] = self.times((factor * self.row_scale[:, None]).T, block.odds)[0]
            del block  # or two would be alive at once
        scale_grad = (pull * rows).sum(1) + bias_pull if for_scale else rows.new_empty(0)
        rows_grad = pull.mul_(self.row_scale[:, None]) if for_rows else rows.new_empty(0)
        return [rows_grad, weight_grad, bias_grad, scale_grad, picked_grad[:-1]]

    def reopen(self, index: int, shift: Tensor) -> Block:
        columns = self.blocks[index]
        weight, inverse = self._weight(columns)
        if self.kept:
            correction = (self.kept[1][index] - shift).exp_()
            return Block(self._kept_odds(columns), correction, weight, inverse)
        logits = self._logits(columns, weight)
        return Block(_exponentiate(logits, shift, logits), 1.0, weight, inverse)

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return dot_rows(a, b.T) if min(len(a), b.shape[1]) > 1 else a @ b

    def weight_gradient(self, block: Block, weighted_rows: Tensor, out: Tensor) -> Tensor:
        """A block's gradient, not yet rounded. `out` may be used for it."""
        gradient = self.times(weighted_rows.T, block.odds).T
        if block.inverse_norm is not None:
            gradient = gradient.contiguous()
            radial = (gradient * block.weight).sum(1, keepdim=True)
            gradient.addcmul_(block.weight, radial, value=-1).mul_(block.inverse_norm)
        return gradient

    def _weight(self, columns: slice) -> tuple[Tensor, Tensor | None]:
        """A block of the weight as the product takes it, and the inverse norms that scaled it."""
        weight = self.product.operand(self.product.weight[columns])
        inverse = inverse_norm(weight, keepdims=True) if self.product.unit_weight else None
        return weight if inverse is None else weight * inverse, inverse

    def _kept_odds(self, columns: slice) -> Tensor:
        n_rows = len(self.row_ids)
        return self.kept[0][columns.start * n_rows : columns.stop * n_rows].view(n_rows, -1)

    def _logits(self, columns: slice, weight: Tensor) -> Tensor:
        logits = dot_rows(self.scaled_rows, weight)
        if self.product.bias is not None:
            logits.addcmul_(self.row_scale[:, None], self.product.bias[columns])
        self._leave_out(logits, columns)
        return logits

    def _leave_out(self, logits: Tensor, columns: slice) -> None:
        wanted = self.row_ids[:, None].long() - columns.start
        nearest = wanted.clamp(0, logits.shape[1] - 1)
        entries = logits.gather(1, nearest).masked_fill_(wanted == nearest, -math.inf)
        logits.scatter_(1, nearest, entries)


def _exponentiate(logits: Tensor, shift: Tensor, out: Tensor) -> Tensor:
    """exp(logits − shift), overwriting `logits`."""
    powers = logits.sub_(shift[:, None]).mul_(1 / math.log(2))  # torch's exp2 is faster than exp
    # Subnormal operands slow a matrix product down, and add nothing that the sum can hold.
    torch.threshold_(powers, math.log2(torch.finfo(logits.dtype).tiny) + 40, -math.inf)
    return torch.exp2(powers, out=out)
