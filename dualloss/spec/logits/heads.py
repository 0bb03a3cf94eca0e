"""Heads: the trainable maps from embeddings to logits."""

import math
from typing import Any

from dualloss import ops
from dualloss.ops import Array
from dualloss.primitives.product import Product
from dualloss.primitives.shared.dense import as_operand
from dualloss.primitives.sub_centres import SubCentres
from dualloss.spec.parameters import Parameter
from dualloss.spec.variables import Variables

__all__ = ["Centres", "Cosine", "Head", "Linear", "SharedRow"]


class Head:
    def __init__(self, embedding_dim: int | None, n_outputs: int | None) -> None:
        if embedding_dim is None or n_outputs is None:
            raise ValueError("embedding_dim must be set for a loss with a head, got None")
        self.embedding_dim, self.n_outputs = embedding_dim, n_outputs

    def parameters(self) -> dict[str, Parameter]:
        raise NotImplementedError

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Any:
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

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Any:
        return Product(
            rows=as_operand(embeddings, embeddings, operand_dtype),
            weight=params.raw("weight"),
            bias=params["bias"] if self.use_bias else None,
            operand_dtype=operand_dtype,
        )


class SharedRow(Linear):
    """x·w + bₖ: one row for all outputs, so that they differ only by their biases.

    Those start as the log-odds of exceeding each rank, were all ranks equally likely.
    """

    def parameters(self) -> dict[str, Parameter]:
        weight = Parameter.uniform((1, self.embedding_dim), 1 / math.sqrt(self.embedding_dim))
        odds = [(self.n_outputs - k) / (k + 1) for k in range(self.n_outputs)]
        bias = Parameter.full((self.n_outputs,), tuple([math.log(each) for each in odds]))
        return {"weight": weight, "bias": bias}

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Any:
        weight = ops.broadcast_to(params["weight"], (self.n_outputs, self.embedding_dim))
        return super().project(embeddings, params, operand_dtype)._replace(weight=weight)


class Centres(Head):
    """x·c − ‖c‖²/2, which is largest for the nearest centre c. They start standard normal."""

    def parameters(self) -> dict[str, Parameter]:
        return {"weight": Parameter.normal((self.n_outputs, self.embedding_dim), 1.0)}

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Any:
        centres = params["weight"]
        return Product(embeddings, centres, -ops.sum(centres**2, -1) / 2)


class Cosine(Head):
    """The cosine between an embedding and each row of the weight, which is Xavier uniform.

    With several `centres`, a class has that many rows in a run, and takes the largest cosine.
    """

    def __init__(self, embedding_dim: int | None, n_outputs: int | None, centres: int = 1) -> None:
        super().__init__(embedding_dim, n_outputs)
        self.centres = centres

    def parameters(self) -> dict[str, Parameter]:
        shape = (self.n_outputs * self.centres, self.embedding_dim)
        return {"weight": Parameter.uniform(shape, math.sqrt(6 / sum(shape)))}

    def project(self, embeddings: Array, params: Variables, operand_dtype: str | None) -> Any:
        product = cosines(embeddings, params.raw("weight"), operand_dtype)
        if self.centres > 1 and params.are_shards:
            raise ValueError("a head with several centres for each class cannot be sharded")
        return product if self.centres == 1 else SubCentres(product, self.centres)


def cosines(embeddings: Array, columns: Array, operand_dtype: str | None) -> Product:
    if operand_dtype is None:
        ones = ops.broadcast_to(ops.constant(1.0, embeddings), embeddings.shape[:-1])
        return Product(ops.normalize(embeddings), columns, None, ones, True)
    rows = as_operand(embeddings / ops.magnitude(embeddings), embeddings, operand_dtype)
    return Product(rows, columns, None, ops.inverse_norm(rows), True, operand_dtype)
