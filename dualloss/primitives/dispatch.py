"""Picks a framework's forms of the primitives."""

from typing import Any, Protocol

from dualloss.frameworks import Array, framework_of
from dualloss.primitives.shared import backend as plain
from dualloss.primitives.shared.dense import Dense


class Primitives(Protocol):
    def most_dense_logits(self) -> int: ...
    def gather(self, table: Array, indices: Array, /) -> tuple[Array, Array]: ...
    def logsumexp(self, product: Dense, row_ids: Array, /) -> tuple[Array, Array]: ...
    def quick_surprise(self, logits: Any, labels: Array, axis: int, target: Array, /) -> Array: ...
    def log_alignments(
        self, logits: Array, labels: Array, frames: Array, lengths: Array, blank: int, /
    ) -> Array: ...


def primitives_of(x: Array) -> Primitives:
    framework = framework_of(x)
    if framework == "torch":
        import dualloss.primitives.torch.backend as torch_primitives

        return torch_primitives
    if framework == "jax":
        import dualloss.primitives.jax.backend as jax_primitives

        return jax_primitives
    return plain
