"""A call's parameters or state, as a formula reads them."""

from dualloss import ops
from dualloss.backends.groups import Group
from dualloss.ops import Array
from dualloss.spec.call import Call
from dualloss.spec.parameters import Parameter


class Variables:
    """Checked against the spec's declaration, and cast to the computing dtype only when read."""

    def __init__(self, call: Call, values: dict[str, Array]) -> None:
        self._call, self._values, self._keeps_integers = call, values, False
        self.are_shards = False
        """Whether the head's parameters hold only this device's classes."""

    @classmethod
    def of_parameters(
        cls, call: Call, layout: dict[str, Parameter], by_class: list[str]
    ) -> "Variables":
        if not call.params:
            return cls(call, {})
        if set(call.params) != set(layout):
            raise call.error("params", f"have the keys {list(layout)}", list(call.params))
        variables, classes = cls(call, dict(call.params)), call.context.classes
        whole = all([tuple(call.params[name].shape) == layout[name].shape for name in by_class])
        variables.are_shards = classes.size > 1 and not whole
        for name, value in call.params.items():
            shapes, hint = [layout[name].shape], ""
            if shapes[0] == (1,):
                shapes.append(())
            elif variables.are_shards and name in by_class:
                shapes, hint = _shard_shapes(layout[name].shape, classes), " of this device's shard"
            elif name in by_class and value.ndim and value.shape[0] > shapes[0][0]:
                hint = " (if it is padded for a mesh, pass classes_over=)"
            if tuple(value.shape) not in shapes:
                raise call.error(
                    f"params[{name!r}]", f"have the shape{hint} {shapes[0]}", tuple(value.shape)
                )
            if value.ndim and value.shape[0] == 0:  # a rank with no class takes part with a dummy
                variables._values[name] = ops.pad(value, 0, 0, shapes[0][0])
            if name not in by_class:  # now, since a formula may first read it inside a loop
                variables._values[name] = variables[name]
        return variables

    @classmethod
    def of_state(
        cls, call: Call, layout: dict[str, float], state: dict[str, Array] | None
    ) -> "Variables":
        if not (layout or state):
            return cls(call, {})
        if state is None:
            state = {
                name: ops.to_index(call.constant(x)) if isinstance(x, int) else call.constant(x)
                for name, x in layout.items()
            }
        if set(state) != set(layout):
            raise call.error("state", f"have the keys {list(layout)}", list(state))
        return cls(call, state)

    def keep_integers(self) -> None:
        """Counters are read as they are stored: in float32 they would stop at 2²⁴."""
        self._keeps_integers = True

    def raw(self, name: str) -> Array:
        if name not in self._values:
            raise ValueError(
                f"{self._call.name} needs its parameter {name!r}: pass params=spec.init(seed), or "
                "wrap the spec in dualloss.torch.Loss, dualloss.nnx.Loss or dualloss.linen.Loss"
            )
        return self._values[name]

    def __getitem__(self, name: str) -> Array:
        value = self.raw(name)
        integer = self._keeps_integers and not ops.is_floating(value)
        return value if integer else self._call.floating(value)


def _shard_shapes(shape: tuple[int, ...], classes: Group) -> list[tuple[int, ...]]:
    """A full shard, which JAX pads; and for torch, what is left for this rank."""
    rows = -(-shape[0] // classes.size)
    left = shape[0] - classes.rank * rows if isinstance(classes.rank, int) else rows
    return [(rows, *shape[1:]), (max(0, min(rows, left)), *shape[1:])]
