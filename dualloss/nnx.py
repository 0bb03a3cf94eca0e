"""A spec as a `flax.nnx.Module`."""

from typing import Any

from dualloss.checkpoint import load_checkpoint
from dualloss.extras import needs
from dualloss.lowered import Lowered, check_spec
from dualloss.sharding import on_jax_mesh
from dualloss.spec.base import Spec

with needs("jax", "jax", "flax"):
    import jax
    import jax.numpy as jnp
    from flax import nnx


__all__ = ["Loss"]


class Loss(Lowered, nnx.Module):
    """Holds the spec's parameters as `nnx.Param` and its state as `nnx.BatchStat`.

    It is called as the spec is. Until `eval()`, each call advances the state, unless the call
    brings its own `state=`. Only a spec with parameters needs `rngs`.
    """

    def __init__(
        self, spec: Spec, *, rngs: nnx.Rngs | None = None, param_dtype: Any = jnp.float32
    ) -> None:
        check_spec(spec, type(self))
        self.spec = spec
        self.use_running_average = False  # the switch that `train()` and `eval()` set
        for name, parameter in spec.parameter_layout.items():
            if rngs is None:
                raise ValueError(f"{type(spec).__name__} has parameters; pass rngs=nnx.Rngs(seed)")
            value = parameter.draw(rngs.params())
            setattr(self, name, nnx.Param(value.astype(param_dtype)))
        for name in spec.state_layout:
            setattr(self, name, nnx.BatchStat(jnp.asarray(spec.init_state()[name])))
        for name, child in spec.children().items():
            setattr(self, name, Loss(child, rngs=rngs, param_dtype=param_dtype))

    @staticmethod
    def from_checkpoint(path: Any, *, param_dtype: Any = jnp.float32) -> "Loss":
        """The loss that `dualloss.save_checkpoint` wrote, from any framework."""
        spec, params, state = load_checkpoint(path)
        loss = Loss(spec, rngs=nnx.Rngs(0), param_dtype=param_dtype)
        loss.restore(params, state)
        return loss

    def __call__(self, *inputs: Any, **options: Any) -> jax.Array:
        return self._evaluate(inputs, options)  # type: ignore[no-any-return]

    def set_view(self, use_running_average: bool | None = None) -> None:
        """Used by `nnx.view`.

        Args:
          use_running_average: if True, calls leave the state as it is.
        """
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _read(self, name: str) -> Any:
        return getattr(self, name).get_value()

    def _write(self, name: str, value: Any) -> None:
        stored = getattr(self, name)
        layout = (
            None if isinstance(self._read(name), jax.core.Tracer) else self._read(name).sharding
        )
        if isinstance(layout, jax.sharding.NamedSharding) and any(layout.spec[:1]):
            stored.set_value(on_jax_mesh(value.astype(stored.dtype), layout.mesh, layout.spec[0]))
        else:
            stored[...] = jnp.asarray(value, stored.dtype)

    def _shard(self, name: str, mesh: Any, axis: str | None) -> None:
        setattr(self, name, nnx.Param(on_jax_mesh(self._read(name), mesh, axis)))

    def _advances_state(self) -> bool:
        return not self.use_running_average
