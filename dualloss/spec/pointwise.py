"""The family of losses that compare like-shaped arrays entry by entry."""

from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, keep
from dualloss.spec.fields import Range
from dualloss.spec.targets import find_axis

if TYPE_CHECKING:
    import numpy as np


class Pointwise(Spec):
    """`formula` takes floating arrays of one shape and returns one of that shape."""

    domains: ClassVar[dict[str, Range]] = {}
    """The values that an input may hold, by its name in `formula`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.example_priority = len(cls.domains)
        for name in set(cls.domains) - set(cls.input_names or cls.domains):
            raise TypeError(
                f"{cls.__name__}: formula must have an input named {name!r}, as domains has"
            )

    def read_inputs(self, call: Call) -> list[Array]:
        inputs = tuple([call.floating(x) for x in call.inputs])
        call.require_same_shape(inputs)
        counted = call.counted(inputs[0].shape)
        kept = [keep(counted, x, 1.0) for x in inputs]
        for name, x in zip(call.names, kept, strict=True):
            if name in self.domains:
                call.require_within(self.domains[name], x, name)
        return kept

    def per_class(self, field: str, like: Array, class_axis: int | None) -> Array:
        """A field that holds one number or one for each class, shaped to broadcast with `like`."""
        values = getattr(self, field)
        if not isinstance(values, tuple):
            return values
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
        return tuple(
            self.domains[name].sample(rng, shape)
            if name in self.domains
            else rng.normal(0, 2, shape)
            for name in self.input_names
        )
