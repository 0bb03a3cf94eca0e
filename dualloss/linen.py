"""A spec as a `flax.linen.Module`."""

import functools
from typing import Any

from dualloss.extras import needs
from dualloss.lowered import Lowered, check_spec
from dualloss.spec.base import Spec
from dualloss.spec.parameters import Parameter

with needs("jax", "jax", "flax"):
    import jax
    import jax.numpy as jnp
    from flax import linen


__all__ = ["Loss"]


class Loss(Lowered, linen.Module):
    """Holds the spec's parameters in "params" and its state in "batch_stats".

    It is called as the spec is. A call advances the state when "batch_stats" is mutable, unless
    `use_running_average` is set or the call brings its own `state=`.
    """

    spec: Spec
    param_dtype: Any = jnp.float32
    use_running_average: bool = False

    def setup(self) -> None:
        check_spec(self.spec, type(self))
        for name, parameter in self.spec.parameter_layout.items():
            setattr(self, name, self.param(name, functools.partial(self._draw, parameter)))
        for name in self.spec.state_layout:
            first = self.spec.init_state()[name]
            setattr(self, name, self.variable("batch_stats", name, jnp.asarray, first))
        for name, child in self.spec.children().items():
            setattr(self, name, Loss(child, self.param_dtype, self.use_running_average))

    def __call__(self, *inputs: Any, **options: Any) -> jax.Array:
        return self._evaluate(inputs, options)  # type: ignore[no-any-return]

    @linen.nowrap
    def restore(self, params: dict[str, Any], state: dict[str, Any]) -> None:
        raise TypeError("a Linen module holds no arrays; apply load_checkpoint(path).variables")

    @linen.nowrap
    def _draw(self, parameter: Parameter, key: jax.Array) -> Any:
        return parameter.draw(key).astype(self.param_dtype)

    def _read(self, name: str) -> Any:
        stored = getattr(self, name)
        return stored.value if name in self.spec.state_layout else stored

    def _write(self, name: str, value: Any) -> None:
        getattr(self, name).value = value

    def _advances_state(self) -> bool:
        held = self.use_running_average or self.is_initializing()
        return not held and self.is_mutable_collection("batch_stats")
