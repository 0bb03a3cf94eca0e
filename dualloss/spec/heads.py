"""Heads: the trainable maps from embeddings to logits."""

import math

from dualloss import ops
from dualloss.ops import Array, Product
from dualloss.spec.parameters import Parameter
from dualloss.spec.variables import Variables

__all__ = ["Cosine", "Head", "Linear"]


class Head:
    def __init__(self, embedding_dim: int | None, n_outputs: int | None) -> None:
        if embedding_dim is None or n_outputs is None:
            raise ValueError("embedding_dim must be set for a loss with a head, got None")
        self.embedding_dim, self.n_outputs = embedding_dim, n_outputs

    def parameters(self) -> dict[str, Parameter]:
        raise NotImplementedError

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Product:
        """The logits, not yet built."""
        raise NotImplementedError


class Linear(Head):
    """x·Wᵀ + b, initialised as `torch.nn.Linear` is."""

    def __init__(
        self, embedding_dim: int | None, n_outputs: int | None, use_bias: bool = True
    ) -> None:
        super().__init__(embedding_dim, n_outputs)
        self.use_bias = use_bias

    def parameters(self) -> dict[str, Parameter]:
        bound = 1 / math.sqrt(self.embedding_dim)
        weight = {"weight": Parameter.uniform((self.n_outputs, self.embedding_dim), bound)}
        bias = {"bias": Parameter.uniform((self.n_outputs,), bound)}
        return {**weight, **bias} if self.use_bias else weight

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Product:
        return Product(
            rows=ops.as_operand(embeddings, embeddings, operand_dtype),
            weight=params.raw("weight"),
            bias=params["bias"] if self.use_bias else None,
            operand_dtype=operand_dtype,
        )


class Cosine(Head):
    """The cosine between an embedding and each row of the weight, which is Xavier uniform."""

    def parameters(self) -> dict[str, Parameter]:
        bound = math.sqrt(6 / (self.embedding_dim + self.n_outputs))
        return {"weight": Parameter.uniform((self.n_outputs, self.embedding_dim), bound)}

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Product:
        rows = ops.as_operand(embeddings / ops.magnitude(embeddings), embeddings, operand_dtype)
        return Product(
            rows=rows,
            weight=params.raw("weight"),
            row_scale=ops.inverse_norm(rows),
            unit_weight=True,
            operand_dtype=operand_dtype,
        )
