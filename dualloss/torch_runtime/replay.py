"""Differentiates a formula afresh, for the backward passes that a fast path cannot serve."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def replay_gradients(
    formula: Callable[[list[Any]], Tensor],
    inputs: Sequence[Any],
    needed: Sequence[bool],
    upstream: Tensor | None,
) -> list[Any]:
    """The gradient of `formula(inputs)` for each input, or None. In grad mode it has a graph."""
    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases make these partial derivatives, even where one input was computed from another.
        aliases = [
            (x.view_as(x) if x.requires_grad else x.detach().requires_grad_()) if need else x
            for x, need in zip(inputs, needed, strict=True)
        ]
        value = formula(aliases)
    wanted = [alias for alias, need in zip(aliases, needed, strict=True) if need]
    if not value.requires_grad:
        return [None] * len(inputs)
    grads = iter(
        torch.autograd.grad(value, wanted, upstream, create_graph=higher_order, allow_unused=True)
    )
    return [next(grads) if need else None for need in needed]
