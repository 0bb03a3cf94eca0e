"""Parameters are declared as data, so that every backend draws from one distribution."""

from typing import Any, Literal, NamedTuple

from dualloss.backends.dispatch import backend_of
from dualloss.frameworks import Array, Shape


class Parameter(NamedTuple):
    shape: Shape
    distribution: Literal["uniform", "normal", "full"]
    size: Any
    """The uniform's bound, the normal's standard deviation, or the constant or constants."""

    @classmethod
    def uniform(cls, shape: Shape, bound: float) -> "Parameter":
        return cls(shape, "uniform", bound)

    @classmethod
    def normal(cls, shape: Shape, std: float) -> "Parameter":
        return cls(shape, "normal", std)

    @classmethod
    def full(cls, shape: Shape, value: float | tuple[float, ...]) -> "Parameter":
        return cls(shape, "full", value)

    def draw(self, generator: Any) -> Array:
        return backend_of(generator).draw(generator, self.distribution, self.shape, self.size)


class Sampler:
    """Draws one parameter after another from a seed, a JAX key or a torch generator."""

    def __init__(self, seed: Any) -> None:
        self.seed = seed

    def draw(self, parameter: Parameter) -> Array:
        self.seed, generator = backend_of(self.seed).split(self.seed)
        return parameter.draw(generator)
