"""The family of losses that compare like-shaped arrays entry by entry."""

from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.ops.loops import recomputed
from dualloss.spec.base import Spec
from dualloss.spec.call import Call
from dualloss.spec.fields import Domain, is_vector
from dualloss.spec.logits.targets import find_axis

if TYPE_CHECKING:
    import numpy as np


class Pointwise(Spec):
    """`formula` takes floating arrays of one shape and returns one of that shape."""

    domains: ClassVar[dict[str, Domain]] = {}
    """The values that an input may hold, by its name in `formula`."""
    shared_inputs: ClassVar[tuple[str, ...]] = ()
    """The inputs that may be one number, or have size 1 along any axis."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.example_priority = len(cls.domains)
        for name in set(cls.domains) - set(cls.input_names or cls.domains):
            raise TypeError(
                f"{cls.__name__}: formula must have an input named {name!r}, as domains has"
            )

    def domain_of(self, name: str) -> Domain | None:
        return self.domains.get(name)

    def read_inputs(self, call: Call) -> list[Array]:
        inputs = tuple([call.floating(x) for x in call.inputs])
        shape = inputs[0].shape
        inputs = tuple(
            [self._stretched(name, x, shape) for name, x in zip(call.names, inputs, strict=True)]
        )
        call.require_same_shape(inputs)
        kept = []
        for name, x, given in zip(call.names, inputs, call.inputs, strict=True):
            domain = self.domain_of(name)
            x = call.without_uncounted(x, 0.5 if domain is None or domain.holds(0.5) else 1.0)
            kept.append(x if domain is None else call.within(domain, x, given, name))
        return kept

    def _values(self, inputs: list[Array]) -> Array:
        return recomputed(self.formula, *inputs)

    def _stretched(self, name: str, x: Array, shape: tuple[int, ...]) -> Array:
        if name not in self.shared_inputs or x.ndim not in (0, len(shape)):
            return x
        fits = all([size == 1 or size == full for size, full in zip(x.shape, shape, strict=False)])
        return ops.broadcast_to(x, shape) if fits else x

    def per_class(self, field: str, like: Array, class_axis: int | None) -> Array:
        """A field that holds one number or one for each class, shaped to broadcast with `like`."""
        values = getattr(self, field)
        if not is_vector(values):
            return values
        if len(values) == 1:
            return values[0]
        axis = find_axis(
            type(self).__name__,
            ("class_axis", class_axis),
            like.shape,
            lambda axis: like.shape[axis] == len(values),
            lambda: f"{field} has {len(values)} entries",
        )
        return ops.along(ops.constant(values, like), axis, like.ndim)

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        lists = [value for value in self.fields().values() if isinstance(value, tuple)]
        shape = (6, len(lists[0]) if lists else 5)
        domains = [self.domain_of(name) for name in self.input_names]
        return tuple(
            rng.normal(0, 2, shape) if x is None else x.sample(rng, shape) for x in domains
        )
