"""A spec as a `torch.nn.Module`."""

from typing import Any, Self

from dualloss import tree
from dualloss.checkpoint import load_checkpoint
from dualloss.extras import needs
from dualloss.lowered import Lowered, check_spec
from dualloss.spec.base import Spec

with needs("torch", "torch"):
    import torch
    from torch.utils.module_tracker import ModuleTracker

from dualloss.backends.torch import backend as torch_backend
from dualloss.torch_runtime import internals

__all__ = ["Loss"]


class Loss(Lowered, torch.nn.Module):
    """Holds the spec's parameters as its own, and its state as buffers.

    It is called as the spec is. In training mode each call advances the state, unless the call
    brings its own `state=`.
    """

    def __init__(self, spec: Spec, *, device: Any = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        check_spec(spec, type(self))
        self.spec = spec
        for name, parameter in spec.parameter_layout.items():
            empty = torch.empty(parameter.shape, device=device, dtype=dtype)
            self.register_parameter(name, torch.nn.Parameter(empty))
        for name, value in spec.state_layout.items():
            kind = torch.long if isinstance(value, int) else torch.float32
            self.register_buffer(name, torch.empty((), device=device, dtype=kind))
        self._reset_own()
        for name, child in spec.children().items():
            self.add_module(name, Loss(child, device=device, dtype=dtype))

    @staticmethod
    def from_checkpoint(path: Any, *, device: Any = None, dtype: Any = None) -> "Loss":
        """The loss that `dualloss.save_checkpoint` wrote, from any framework."""
        spec, params, state = load_checkpoint(path)
        if dtype is None and any(x.itemsize == 8 for x in tree.by_path(params).values()):
            dtype = torch.float64
        loss = Loss(spec, device=device, dtype=dtype)
        loss.restore(params, state)
        return loss

    def forward(self, *inputs: Any, **options: Any) -> torch.Tensor:
        return self._evaluate(inputs, options)  # type: ignore[no-any-return]

    def reset_parameters(self) -> None:
        """Draw fresh parameters and restart the state, as after `to_empty`."""
        self._reset_own()
        for name in self.spec.children():
            getattr(self, name).reset_parameters()

    def register_buffer(self, name: str, *arguments: Any, **options: Any) -> None:
        self._refuse_setting(name)
        super().register_buffer(name, *arguments, **options)

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        self._refuse_setting(name)
        super().register_parameter(name, param)

    def extra_repr(self) -> str:
        return "" if self.spec.children() else repr(self.spec)

    @torch.no_grad()
    def _reset_own(self) -> None:
        for name, parameter in self.spec.parameter_layout.items():
            torch_backend.INITIALISERS[parameter.distribution](
                self._stored(name), parameter.size, None
            )
        for name, value in self.spec.state_layout.items():
            getattr(self, name).fill_(value)

    def _stored(self, name: str) -> Any:
        return getattr(self, name)

    def _read(self, name: str) -> Any:
        value = self._stored(name)
        if name not in self.spec.state_layout:
            return value
        # The buffer is overwritten before the backward pass, which must not read it again.
        compiling = torch.compiler.is_compiling() and not internals.needs_plain_formula()
        return _opaque_copy(value) if compiling else value.clone()

    def _write(self, name: str, value: Any) -> None:
        stored = self._stored(name)
        if stored.is_meta and not getattr(value, "is_meta", False):
            raise ValueError(f"{name} is on the meta device and holds nothing; call to_empty first")
        with torch.no_grad():
            torch_backend.assign(stored, value)

    def _shard(self, name: str, mesh: Any, axis: str | None) -> None:
        from torch.distributed.tensor import Replicate, Shard, distribute_tensor

        axes = mesh.mesh_dim_names or (None,) * mesh.ndim
        if (axis not in axes and not (axis is None and mesh.ndim == 1)) or axes.count(axis) > 1:
            raise ValueError(f"axis must be one of the mesh's {mesh.mesh_dim_names}, got {axis!r}")
        placements = [Shard(0) if axis in (each, None) else Replicate() for each in axes]
        whole = getattr(self, name)
        shard = distribute_tensor(whole.detach(), mesh, placements)
        setattr(self, name, torch.nn.Parameter(shard, whole.requires_grad))

    def _advances_state(self) -> bool:
        if not self.training:
            return False
        recomputing = not torch.compiler.is_compiling() and ModuleTracker().is_bw
        if recomputing or internals.in_func_transform():
            raise RuntimeError(
                f"{type(self.spec).__name__} cannot advance its state under activation "
                "checkpointing or torch.func. Advance it outside, with "
                "`state = loss.spec.update(state, x, y)`, pass `state=state`, and keep it with "
                "`loss.restore({}, state)`"
            )
        return True

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        before = {name: getattr(self, name) for name in self.spec.state_layout}
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        for name, old in before.items():
            new = getattr(self, name)
            if new.itemsize < 4:  # a running mean in half precision never moves
                setattr(self, name, old.to(new.device))
        return self


@torch.library.custom_op("dualloss::opaque_copy", mutates_args=())
def _opaque_copy(x: torch.Tensor) -> torch.Tensor:
    """`torch.compile` would drop a plain clone, or repeat it in the backward pass."""
    return x.clone()


_opaque_copy.register_fake(lambda x: torch.empty_like(x))
