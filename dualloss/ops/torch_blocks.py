"""The log-sum-exp primitive in eager torch, a cache-sized block of columns at a time.

With E = exp(logits − shift), Z its row sums and g the upstream gradient, the rows' gradient is
(g/Z)·(E W) and the weight's is Eᵀ((g/Z)·x). No softmax and no gradient of the logits is formed.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from dualloss.ops.product import Product
from dualloss.ops.reductions import inverse_norm
from dualloss.ops.torch_cpu import dot_rows, with_huge_pages


class Blocks:
    def __init__(
        self, product: Product, row_ids: Tensor, column_ids: Tensor | None, width: int, kept: Tensor
    ) -> None:
        """`kept` has room for every exponential, or is empty, and then they are recomputed."""
        self.product, self.row_ids, self.column_ids = product, row_ids, column_ids
        self.width, self.kept = width, kept
        self.row_scale: Tensor = product.row_scale  # type: ignore[assignment]
        self.scaled_rows = product.rows * self.row_scale[:, None]

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's shift and rest, and the shift of each block's exponentials if they are kept."""
        rows = self.product.rows
        n_kept = -(-len(self.product.weight) // self.width) if self.kept.numel() else 0
        kept_shifts = rows.new_empty(n_kept, len(rows))
        shift = rows.new_full((len(rows),), torch.finfo(rows.dtype).min)
        total = rows.new_zeros(len(rows))
        for index, (columns, weight, _) in enumerate(self._blocks()):
            logits = self._logits(columns, weight)
            previous, shift = shift, torch.maximum(shift, logits.amax(1))
            exponentials = _exponentiate(logits, shift, self._kept(columns))
            total.mul_((previous - shift).exp_()).add_(exponentials.sum(1))
            if n_kept:
                kept_shifts[index] = shift
        return shift, total.masked_fill_(total == 0, 1).log_(), kept_shifts

    def backward(
        self, shift: Tensor, kept_shifts: Tensor, row_factor: Tensor, wanted: list[bool]
    ) -> list[Tensor]:
        """The gradients of the rows, row scale, weight and bias, given g/Z as `row_factor`.

        `wanted` asks for the first two, the third and the fourth. The others are empty.
        """
        for_rows, for_weight, for_bias = wanted
        rows, bias = self.product.rows, self.product.bias
        nothing = [rows.new_empty(0) for _ in range(4)]
        pull = torch.zeros_like(rows, memory_format=torch.contiguous_format)
        bias_pull = rows.new_zeros(len(rows))
        weight_grad = self.product.weight.new_empty(self.product.weight.shape if for_weight else 0)
        with_huge_pages(weight_grad)
        bias_grad = rows.new_empty(len(self.product.weight) if for_bias else 0)
        for index, (columns, weight, inverse) in enumerate(self._blocks()):
            exponentials, factor = self._kept(columns), row_factor
            if exponentials is None:
                exponentials = _exponentiate(self._logits(columns, weight), shift, None)
            else:
                factor = row_factor * (kept_shifts[index] - shift).exp_()
            if for_rows:
                pull.addcmul_(factor[:, None], dot_rows(exponentials, weight.T))
                if bias is not None:
                    finite_bias = bias[columns].nan_to_num(math.nan, neginf=0)
                    bias_pull.addcmul_(factor, exponentials @ finite_bias)
            if for_weight:
                grad = dot_rows((self.scaled_rows * factor[:, None]).T, exponentials.T).T
                if inverse is not None:
                    grad = grad.contiguous()
                    radial = (grad * weight).sum(1, keepdim=True)
                    grad.addcmul_(weight, radial, value=-1).mul_(inverse)
                weight_grad[columns] = grad
            if for_bias:
                bias_grad[columns] = (factor * self.row_scale) @ exponentials
        if not for_rows:
            return [*nothing[:2], weight_grad, bias_grad]
        scale_grad = (pull * rows).sum(1) + bias_pull
        return [pull.mul_(self.row_scale[:, None]), scale_grad, weight_grad, bias_grad]

    def _blocks(self) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
        """Each block's columns, its weight, and the inverse norms that the weight was scaled by."""
        n_columns = len(self.product.weight)
        for start in range(0, n_columns, self.width):
            columns = slice(start, min(start + self.width, n_columns))
            weight = self.product.operand(self.product.weight[columns])
            inverse = inverse_norm(weight, keepdims=True) if self.product.unit_weight else None
            yield columns, weight if inverse is None else weight * inverse, inverse

    def _kept(self, columns: slice) -> Tensor | None:
        if self.kept.numel() == 0:
            return None
        n_rows = len(self.row_ids)
        return self.kept[columns.start * n_rows : columns.stop * n_rows].view(n_rows, -1)

    def _logits(self, columns: slice, weight: Tensor) -> Tensor:
        logits = dot_rows(self.scaled_rows, weight)
        if self.product.bias is not None:
            logits.addcmul_(self.row_scale[:, None], self.product.bias[columns])
        self._leave_out(logits, columns)
        return logits

    def _leave_out(self, logits: Tensor, columns: slice) -> None:
        if self.column_ids is not None:
            logits.masked_fill_(self.row_ids[:, None] == self.column_ids[columns], -math.inf)
            return
        wanted = self.row_ids[:, None].long() - columns.start
        nearest = wanted.clamp(0, logits.shape[1] - 1)
        entries = logits.gather(1, nearest).masked_fill_(wanted == nearest, -math.inf)
        logits.scatter_(1, nearest, entries)


def _exponentiate(logits: Tensor, shift: Tensor, out: Tensor | None) -> Tensor:
    """exp(logits − shift), overwriting `logits`."""
    powers = logits.sub_(shift[:, None]).mul_(1 / math.log(2))  # torch's exp2 is faster than exp
    # Subnormal operands slow a matrix product down, and add nothing that the sum can hold.
    torch.threshold_(powers, math.log2(torch.finfo(logits.dtype).tiny) + 40, -math.inf)
    return torch.exp2(powers, out=powers if out is None else out)
