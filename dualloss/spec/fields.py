"""Checks a field against its annotation, and puts its value in one hashable form."""

import math
import numbers
import sys
import types
import typing
from collections import abc
from typing import Annotated, Any, Literal, NamedTuple

from dualloss.frameworks import wraps_jax_array


class Range(NamedTuple):
    """Annotates a number with the values that it may take."""

    description: str
    low: float = -math.inf
    high: float = math.inf
    includes_low: bool = True

    def holds(self, value: Any) -> Any:
        """Elementwise for an array. NaN passes, so that it shows in the loss."""
        below = value < self.low if self.includes_low else value <= self.low
        outside = below | (value > self.high)
        return not outside if isinstance(outside, bool) else ~outside

    def sample(self, rng: Any, shape: tuple[int, ...]) -> Any:
        """Random values in range; if it is bounded, some of them on its bounds."""
        if self.high == math.inf:
            return self.low + rng.uniform(0.6, 4, shape)
        return rng.normal(0.5, 1, shape).clip(self.low, self.high)


class OneOf(NamedTuple):
    """The two values that a target may take."""

    description: str
    low: float
    high: float

    def holds(self, value: Any) -> Any:
        return (value == self.low) | (value == self.high)

    def sample(self, rng: Any, shape: tuple[int, ...]) -> Any:
        return rng.choice([self.low, self.high], shape)


Domain = Range | OneOf
SIGN = OneOf("1 or -1", -1.0, 1.0)
BINARY = OneOf("1 or 0", 0.0, 1.0)
PROBABILITY = Range("in [0, 1]", 0, 1)
NON_NEGATIVE = Range("at least 0", 0)

Positive = Annotated[float, Range("above 0", 0, includes_low=False)]
NonNegative = Annotated[float, NON_NEGATIVE]
Fraction = Annotated[float, PROBABILITY]
Count = Annotated[int, Range("at least 1", 1)]
Index = Annotated[int, NON_NEGATIVE]

INVALID: Any = object()


def _plain(value: Any) -> Any:
    """An array of no axes, such as `np.True_`, as the Python value that it holds."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_listed(value: Any) -> bool:
    return isinstance(value, abc.Sequence) and not isinstance(value, (str, bytes))


def is_vector(value: Any) -> bool:
    """Whether a field holds a list: its own tuple, or an array that the call set."""
    return isinstance(value, tuple) or getattr(value, "ndim", 0) == 1


def is_trainable(value: Any) -> bool:
    """Whether `value` holds an array that may get a gradient, and so cannot become a constant."""
    if _is_listed(value):
        return any([is_trainable(item) for item in value])
    jax = sys.modules.get("jax")
    traced = jax is not None and (isinstance(value, jax.core.Tracer) or wraps_jax_array(value))
    return traced or getattr(value, "requires_grad", False) is True


class Kind:
    """What a field may hold. This base takes anything hashable."""

    description = "a hashable value"
    is_real = False
    """Whether the field takes any real number, and so can be scheduled."""
    limits: Range | None = None
    """The range of those numbers, if it has one."""
    item: "Kind | None" = None
    """If the field takes a list of real numbers, their kind."""

    def convert(self, value: Any) -> Any:
        """The value to store, or `INVALID`."""
        if _is_listed(value):
            return Sequence(self).convert(value)
        value = _plain(value)
        return INVALID if hasattr(value, "shape") or value.__hash__ is None else value


class Number(Kind):
    def __init__(self, whole: bool, limits: Range | None) -> None:
        self.is_real, self.limits = not whole, limits
        noun = "a whole number" if whole else "a number"
        self.description = noun if limits is None else f"{noun} {limits.description}"

    def convert(self, value: Any) -> Any:
        value = _plain(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return INVALID
        if not -1e308 < value < 1e308 or not (self.is_real or value % 1 == 0):  # type: ignore[operator]
            return INVALID
        if self.limits is not None and not self.limits.holds(value):
            return INVALID
        return float(value) if self.is_real else int(value)  # type: ignore[call-overload]


class Choice(Kind):
    def __init__(self, choices: tuple[Any, ...]) -> None:
        self.choices = choices
        self.description = " or ".join(map(repr, choices))

    def convert(self, value: Any) -> Any:
        value = _plain(value)
        for choice in self.choices:
            if isinstance(value, type(choice)) and value == choice:
                return choice
        return INVALID


class Instance(Kind):
    def __init__(self, cls: type) -> None:
        self.cls, self.description = cls, f"a {cls.__name__}"

    def convert(self, value: Any) -> Any:
        return super().convert(value) if isinstance(value, self.cls) else INVALID


class Sequence(Kind):
    def __init__(self, item: Kind) -> None:
        self.each, self.description = item, f"a list, each item {item.description}"
        self.item = item if item.is_real else None

    def convert(self, value: Any) -> Any:
        if getattr(value, "ndim", 0) > 0:
            value = value.tolist()
        if not _is_listed(value) or len(value) == 0:
            return INVALID
        items = tuple([self.each.convert(item) for item in value])
        return INVALID if any([item is INVALID for item in items]) else items


class Union(Kind):
    def __init__(self, options: list[Kind]) -> None:
        self.options = options
        self.description = ", or ".join(option.description for option in options)
        real = [option for option in options if option.is_real]
        self.is_real, self.limits = bool(real), real[0].limits if len(real) == 1 else None
        self.item = next((option.item for option in options if option.item), None)

    def convert(self, value: Any) -> Any:
        for option in self.options:
            converted = option.convert(value)
            if converted is not INVALID:
                return converted
        return INVALID


def kind_of(annotation: Any) -> Kind:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        limits = next((note for note in arguments[1:] if isinstance(note, Range)), None)
        return kind_of(arguments[0]) if limits is None else Number(arguments[0] is int, limits)
    if annotation in (int, float):
        return Number(annotation is int, None)
    if annotation is bool:
        return Choice((True, False))
    if annotation in (None, types.NoneType):
        return Choice((None,))
    if origin is Literal:
        return Choice(arguments)
    if origin in (typing.Union, types.UnionType):
        return Union([kind_of(option) for option in arguments])
    if origin is not None and origin.__name__ in ("tuple", "list", "Sequence"):
        items = set(arguments) - {Ellipsis}
        return Sequence(kind_of(items.pop()) if len(items) == 1 else Kind())
    if isinstance(annotation, type) and annotation not in (Any, list, tuple):
        return Instance(annotation)
    return Kind()
