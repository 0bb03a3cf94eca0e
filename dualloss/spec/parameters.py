"""Parameters are declared as data, so that every backend draws from one distribution."""

from typing import Any, Literal, NamedTuple

from dualloss.ops.dispatch import Array, Shape, framework_of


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

    def draw(self, backend: Any, generator: Any) -> Array:
        return backend.draw(generator, self.distribution, self.shape, self.size)


class Sampler:
    """Draws one parameter after another from a seed, a JAX key or a torch generator."""

    def __init__(self, seed: Any) -> None:
        self.backend: Any
        self.generator = seed
        if framework_of(seed) == "jax":
            import dualloss.ops.jax_backend as jax_backend

            self.backend = jax_backend
        elif type(seed).__module__.startswith("torch"):
            import dualloss.ops.torch_backend as torch_backend

            self.backend = torch_backend
        else:
            import numpy as np

            import dualloss.ops.numpy_backend as numpy_backend

            self.backend, self.generator = numpy_backend, np.random.default_rng(seed)

    def draw(self, parameter: Parameter) -> Array:
        generator = self.generator
        if framework_of(generator) == "jax":
            self.generator, generator = self.backend.split(generator)
        return parameter.draw(self.backend, generator)
