"""What a runner runs: one method of one spec, as a pure function of a list of arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dualloss import ops, tree
from dualloss.backends.groups import Group
from dualloss.ops import Array


class Context:
    """What one evaluation takes from its framework, and the verdict on its inputs' values."""

    def __init__(
        self,
        autocast: str | None = None,
        raises: bool = False,
        group: Any = None,
        classes: Any = None,
    ) -> None:
        self.classes = Group() if classes is None else classes
        """The devices that share a head's classes."""
        self.group = Group() if group is None else group
        """The devices that share the batch."""
        self.autocast = autocast
        """The half-precision dtype that autocast asks for, if any."""
        self.raises = raises
        """Whether values can be read here and now, at no cost."""
        self.forgives_rounding = True
        """Finite differences must know when a small step has left the domain."""
        self.ok: Array | None = None
        self.requirements: list[tuple[Array, str]] = []
        """Whether each was met, and what it says."""
        self._widened: list[tuple[Array, Array]] = []

    def widened(self, x: Array) -> Array:
        """`x` in float32. All readers share one cast, so their gradients add up in float32."""
        for narrow, wide in self._widened:
            if narrow is x:
                return wide
        self._widened.append((x, ops.cast(x, "float32")))
        return self._widened[-1][1]

    def require(self, valid: Array, values: Array | None, requirement: str) -> None:
        """Demand that `valid` holds at each of `values`."""
        ok = ops.all(valid)
        if self.raises:
            if not ok and values is None:
                raise ValueError(requirement)
            if not ok and values is not None:
                culprit = values.reshape(-1)[~valid.reshape(-1)][0].item()
                raise ValueError(f"{requirement}, got {culprit!r}")
            return
        self.ok = ok if self.ok is None else self.ok & ok
        self.requirements.append((ok, requirement))

    def poison(self, result: Array) -> Array:
        """`result`, or NaN with NaN gradients if a requirement failed."""
        if self.ok is None:
            return result
        # A NaN constant would stop `jax_debug_nans` on valid input.
        return result * ops.where(self.ok, ops.constant(1.0, result), -1.0) ** 0.5


class Job(NamedTuple):
    spec: Any
    method: str
    structure: tree.Structure
    options: tuple[Any, ...]
    over: Any = None
    """The process group or mesh axis that shares the batch."""
    classes_over: Any = None
    """The one that shares a head's classes."""

    def evaluate(self, leaves: Sequence[Array], context: Context) -> Any:
        arguments = tree.unflatten(self.structure, leaves)
        fields = arguments.pop("fields", None)
        spec = self.spec if fields is None else self.spec.with_numbers(fields)
        return getattr(spec, self.method)(arguments, context, *self.options)

    def as_numpy(self, leaves: Sequence[Any], index: int) -> Array:
        """A leaf that is no array of the running framework, as a numpy array of numbers."""
        import numpy as np

        if np.ma.is_masked(leaves[index]):
            raise TypeError(
                f"{type(self.spec).__name__}: {self.name_of(index)} is a masked array; pass its "
                "data, and mask= with True where an example counts"
            )
        array = np.asarray(leaves[index])
        if array.dtype.kind not in "biuf" and "float" not in array.dtype.name:
            raise TypeError(
                f"{type(self.spec).__name__}: {self.name_of(index)} must be an array of real "
                f"numbers, got {leaves[index]!r:.60}"
            )
        return array

    def name_of(self, index: int) -> str:
        return tree.paths(self.structure)[index].removeprefix("inputs.").removeprefix("scheduled.")

    def out_of_range(self) -> str:
        """The message where the value at fault cannot be read."""
        return f"{type(self.spec).__name__}: a label, probability or field is out of range"
