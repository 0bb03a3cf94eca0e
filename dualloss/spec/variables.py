"""A call's parameters or state, as a formula reads them."""

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.call import Call
from dualloss.spec.parameters import Parameter


class Variables:
    """Checked against the spec's declaration, and cast to the computing dtype only when read."""

    def __init__(self, call: Call, values: dict[str, Array]) -> None:
        self._call, self._values, self._keeps_integers = call, values, False

    @classmethod
    def of_parameters(cls, call: Call, layout: dict[str, Parameter]) -> "Variables":
        if call.params and set(call.params) != set(layout):
            raise call.error("params", f"have the keys {list(layout)}", list(call.params))
        for name, value in call.params.items():
            if tuple(value.shape) != layout[name].shape:
                expected = f"have the shape {layout[name].shape}"
                raise call.error(f"params[{name!r}]", expected, tuple(value.shape))
        return cls(call, call.params)

    @classmethod
    def of_state(
        cls, call: Call, layout: dict[str, float], state: dict[str, Array] | None
    ) -> "Variables":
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
