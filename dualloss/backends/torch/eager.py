"""Ops that take fewer of torch's own when nothing compiles them: each costs microseconds."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dualloss.backends.shared import Gram, GramForms
from dualloss.frameworks import is_number
from dualloss.torch_runtime.modes import is_fusing, is_reading

_LINEAR_PAST = 40  # softplus(x) is x from there on, to float64's last digit


def is_known_within(x: Tensor, low: float, high: float) -> bool:
    if not is_reading() or x.numel() == 0:
        return False
    least, most = torch.aminmax(x.detach() if x.requires_grad else x)
    return low <= least.item() and most.item() <= high


def binary_cross_entropy(plain: Any, x: Tensor, positive: Any, negative: Any) -> Any:
    if not (is_reading() and math.isfinite(x.detach().sum().item())):
        return plain(x, positive, negative)
    log_p, minus_log_q = [F.softplus(x, sign, _LINEAR_PAST) for sign in (-1, 1)]
    loss = negative * minus_log_q
    return (
        loss - positive * log_p if is_number(positive) else loss.addcmul(positive, log_p, value=-1)
    )


def softplus(plain: Any, x: Tensor) -> Any:
    return (
        plain(x) if torch.compiler.is_compiling() or is_fusing() else F.softplus(x, 1, _LINEAR_PAST)
    )


def mean_of_all(plain: Any, x: Tensor) -> Any:
    if is_reading() and math.isfinite((mean := x.mean()).item()):
        return mean
    return plain(x)


def gram(plain: GramForms, vectors: list[Tensor]) -> Gram:
    if is_reading():
        products = plain.unscaled(vectors)
        if all(is_known_within(square, *plain.moderate) for square in products[: len(vectors)]):
            return [1.0] * len(vectors), products
    return plain.rescaled(vectors)
