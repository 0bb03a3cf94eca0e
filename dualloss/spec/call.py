"""One call's arrays, with the rules for dtypes, masks, weights and reduction."""

import math
from typing import Any

from dualloss import ops, tree
from dualloss.backends.groups import Group
from dualloss.engine import Context
from dualloss.frameworks import HALF_DTYPES, Array, Shape, is_compiling
from dualloss.ops.reductions import mean_of_all
from dualloss.spec.fields import NON_NEGATIVE, Domain, Range

ROUNDING = 2.0**-17
"""How far interpolating or summing in float32 may take a number from where it should be."""
_HALF_ROUNDING = {"bfloat16": 2.0**-7, "float16": 2.0**-9}
_LARGEST_EXACT = {
    "bool": 1,
    "int8": 2**7 - 1,
    "uint8": 2**8 - 1,
    "int16": 2**15 - 1,
    "uint16": 2**16 - 1,
    "bfloat16": 2**8,
    "float16": 2**11,
    "float32": 2**24,
}


class Call:
    def __init__(
        self, name: str, arguments: dict[str, Any], context: Context, dtype: str | None = None
    ) -> None:
        self.name, self.context, self.group = name, context, context.group
        self.names: tuple[str, ...] = tuple(arguments["inputs"])
        self.inputs: tuple[Array, ...] = tuple(arguments["inputs"].values())
        self.mask: Array | None = arguments.get("mask")
        self.sample_weight: Array | None = arguments.get("sample_weight")
        self.normalizer: Array | None = arguments.get("normalizer")
        self.logits: Array | None = arguments.get("logits")
        self.params: dict[str, Array] = arguments.get("params", {})
        leaves: list[Array] = []
        tree.flatten(self.inputs[0], leaves)
        if "params" in arguments:
            tree.flatten(self.params, leaves)
        self.like = leaves[0]
        """An array on the call's device."""
        dtypes = [ops.dtype_name(leaf) for leaf in leaves]
        self.dtype = dtype or ("float64" if "float64" in dtypes else "float32")

    def error(self, argument: str, expected: str, got: object) -> ValueError:
        return ValueError(f"{self.name}: {argument} must {expected}, got {got}")

    def require(self, valid: Array, values: Array, argument: str, expected: str) -> None:
        """A condition on values. Failing it raises, asserts on the device or makes the loss NaN."""
        self.context.require(valid, values, f"{self.name}: {argument} must {expected}")

    def require_within(self, limits: Domain, values: Array, argument: str, hint: str = "") -> None:
        self.require(limits.holds(values), values, argument, f"be {limits.description}{hint}")

    def within(self, limits: Domain, x: Array, given: Array, name: str, hint: str = "") -> Array:
        """`x`, which came from `given`, checked. A rounding error past a bound counts as on it."""
        is_closed = isinstance(limits, Range) and limits.includes_low
        if is_closed and ops.is_known_within(x, limits.low, limits.high):
            return x
        rounding = _rounding_of(given) if is_closed and self.context.forgives_rounding else 0.0
        if not rounding or limits.high == math.inf:
            self.require_within(limits, x, name, hint)
            return x
        wider = Range(limits.description, limits.low - rounding, limits.high + rounding)
        self.require_within(wider, x, name, hint)
        return ops.clip_value(x, limits.low, limits.high)

    def require_room_for(self, largest: int, x: Array, argument: str) -> None:
        """Refuse a dtype in which some whole number up to `largest` would have become another."""
        dtype = ops.dtype_name(x)
        if dtype in _LARGEST_EXACT and largest > _LARGEST_EXACT[dtype]:
            expected = f"have a dtype that holds every whole number up to {largest}, such as int64"
            raise self.error(argument, expected, dtype)

    def require_exact(self, x: Array, argument: str) -> None:
        """Floating `x` must hold whole numbers that its dtype tells from their neighbours."""
        self.require(ops.floor(x) == x, x, argument, "be whole numbers")
        dtype = ops.dtype_name(x)
        if dtype in _LARGEST_EXACT:
            expected = f"be integers: {dtype} rounds whole numbers from {_LARGEST_EXACT[dtype]} on"
            self.require(ops.abs(x) < _LARGEST_EXACT[dtype], x, argument, expected)

    def drop_unit_axis(self, axis: int, ndim: int) -> None:
        """Take `axis` out of a mask or a weight that has `ndim` axes and size 1 there."""
        for name in ("mask", "sample_weight"):
            x = getattr(self, name)
            if x is not None and x.ndim == ndim and x.shape[axis] == 1:
                setattr(self, name, squeezed(x, axis))

    def require_arrays(self, inputs_too: bool) -> None:
        arrays = self.mask, self.sample_weight, self.normalizer, self.logits
        for index, x in enumerate(arrays + self.inputs if inputs_too else arrays):
            if x is not None and isinstance(x, (tuple, dict)):
                name = ("mask", "sample_weight", "normalizer", "logits", *self.names)[index]
                raise self.error(name, "be one array", f"a {type(x).__name__} of them")
        if not isinstance(self.params, dict):
            raise self.error("params", "be a dict of arrays by name", type(self.params).__name__)

    def require_same_shape(self, arrays: tuple[Array, ...]) -> None:
        for name, array in zip(self.names[1:], arrays[1:], strict=False):
            if array.shape != arrays[0].shape:
                expected = f"have the shape of {self.names[0]}, {tuple(arrays[0].shape)}"
                raise self.error(name, expected, tuple(array.shape))

    def floating(self, x: Array) -> Array:
        """`x` in the dtype that the loss is computed in."""
        given = ops.dtype_name(x) if hasattr(x, "shape") else None
        if given == self.dtype:
            return x
        if given is None or "complex" in given:
            got = given or f"a {type(x).__name__}"
            raise TypeError(f"{self.name}: expected an array of real numbers, got {got}")
        if self.dtype == "float32" and given in HALF_DTYPES:
            return self.context.widened(x)
        return ops.cast(x, self.dtype)

    def constant(self, values: Any) -> Array:
        return ops.constant(values, self.like, self.dtype)

    def align(self, argument: str, x: Array, shape: Shape) -> Array:
        """`x` with the rank of `shape`. It covers the leading axes, and may have 1 for any."""
        sizes = tuple(x.shape)
        paired = zip(sizes, shape, strict=False)
        if len(sizes) > len(shape) or not all([size == full or size == 1 for size, full in paired]):
            raise self.error(argument, f"have the shape {tuple(shape)} or its leading axes", sizes)
        return x.reshape(sizes + (1,) * (len(shape) - len(sizes)))

    def counted(self, shape: Shape) -> Array | None:
        """The mask as booleans that broadcast to `shape`, if there is one."""
        if self.mask is None:
            return None
        if ops.dtype_name(self.mask) != "bool":
            mask, rounding = self.mask, _rounding_of(self.mask)
            is_one = (mask >= 1 - rounding) & (mask <= 1 + rounding) if rounding else mask == 1
            self.require((mask == 0) | is_one, mask, "mask", "hold 0 or 1")
            self.mask = mask != 0
        return self.align("mask", self.mask, shape)

    def without_uncounted(self, x: Array, placeholder: float) -> Array:
        """`x`, with masked entries replaced, and infinite ones whose sample weight is 0."""
        x = keep(self.counted(x.shape), x, placeholder)
        if self.sample_weight is None or not ops.is_floating(x):
            return x
        weightless = self.align("sample_weight", self.sample_weight, x.shape) == 0
        return ops.where(weightless & ops.isinf(x), placeholder, x)

    def weights(self, shape: Shape, counted: Array | None) -> Array | None:
        """The sample weights, 0 where not counted, in a form that broadcasts to `shape`."""
        if self.sample_weight is None:
            return None
        weights = self.align("sample_weight", self.floating(self.sample_weight), shape)
        return keep(counted, weights)

    def non_negative_weights(self, shape: Shape, counted: Array | None) -> Array | None:
        weights = self.weights(shape, counted)
        if weights is not None:
            self.require_within(NON_NEGATIVE, weights, "sample_weight")
        return weights

    def count(self, shape: Shape, counted: Array | None, mass: Array | None = None) -> Array:
        """The mean's denominator. `mass` is each example's class weight."""
        weights = self.non_negative_weights(shape, counted)
        if weights is not None:
            mass = weights if mass is None else weights * mass
        if mass is None and counted is None:
            return math.prod(shape)
        mass = self.floating(counted) if mass is None else keep(counted, mass)
        repeats = [full for full, size in zip(shape, mass.shape, strict=True) if size == 1]
        return ops.sum(mass) * math.prod(repeats)

    def reduce(
        self, reduction: str, values: Array, counted: Array | None, mass: Array | None = None
    ) -> Array:
        """Weight, mask and reduce one value for each example."""
        shape = tuple(values.shape)
        values = self.floating(values)
        is_plain = counted is None and mass is None and self.sample_weight is None
        is_whole = self.normalizer is None and type(self.group) is Group and not is_compiling()
        if reduction == "mean" and is_plain and is_whole and all(map(ops.is_number, shape)):
            return mean_of_all(values)
        counts = reduction == "mean" and self.normalizer is None  # and so checks them below
        weights = (self.weights if counts else self.non_negative_weights)(shape, counted)
        values = keep(counted, values if weights is None else ops.weigh(weights, values))
        if self.normalizer is not None and reduction != "mean":
            raise self.error("reduction", "be 'mean' to use a normalizer", repr(reduction))
        if reduction == "none":
            return values
        if reduction == "sum":
            return self.group.sum(ops.sum(values))
        if self.normalizer is None:
            count = self.total_count(self.count(shape, counted, mass))
        elif self.normalizer.ndim:
            raise self.error("normalizer", "be one number", f"shape {tuple(self.normalizer.shape)}")
        else:
            self.require_within(NON_NEGATIVE, self.normalizer, "normalizer")
            count = self.floating(self.normalizer)
        return self.group.sum(ops.scaled_sum(values, ops.divide_or_zero(1.0, count)))

    def moments(self, x: Array, counted: Array | None) -> tuple[Array, Array]:
        """The mean and the sample's standard deviation of what counts, over the whole group.

        With fewer than two, the deviation is infinite.
        """
        size = self.total_count(self.count(tuple(x.shape), counted))
        mean = ops.divide_or_zero(self.group.sum(ops.sum(keep(counted, x))), size)
        squares = self.group.sum(ops.sum(keep(counted, x - mean) ** 2))
        return mean, ops.where(size > 1, ops.sqrt(squares / ops.maximum(size - 1, 1.0)), math.inf)

    def total_count(self, count: Array) -> Array:
        """A count, which may be a plain number, as an array and over the whole group."""
        return self.group.sum(self.constant(0.0) + count)


def _rounding_of(x: Array) -> float:
    return _HALF_ROUNDING.get(ops.dtype_name(x), ROUNDING) if ops.is_floating(x) else 0.0


def squeezed(x: Array, axis: int) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (0,)]


def keep(counted: Array | None, x: Array, otherwise: float = 0) -> Array:
    """`x` where it counts. What it holds elsewhere reaches neither the loss nor a gradient."""
    return x if counted is None else ops.where(counted, x, otherwise)


def both(a: Array | None, b: Array | None) -> Array | None:
    """Counted by both masks, either of which may be absent."""
    return b if a is None else a if b is None else a & b
