"""Makes a spec of a plain function."""

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, overload

from dualloss.ops import Array
from dualloss.spec.base import Spec

Formula = Callable[..., Array]
_classes: weakref.WeakValueDictionary[tuple[int, int], type[Spec]] = weakref.WeakValueDictionary()


@overload
def from_function(function: Formula, /) -> type[Spec]: ...
@overload
def from_function(*, feature_axes: int) -> Callable[[Formula], type[Spec]]: ...


def from_function(function: Formula | None = None, /, *, feature_axes: int = 0) -> Any:
    """A spec class whose formula is `function`, and whose fields are its keyword arguments.

    The function returns one value for each example. If an example spans the last axes of the
    targets, `feature_axes` says how many.

    >>> from dualloss import ops
    >>> @from_function
    ... def Cauchy(prediction, target, scale=1.0):
    ...     return ops.log1p(((prediction - target) / scale) ** 2)
    >>> print(f"{Cauchy(scale=2)([2.0], [0.0]):.4f}")
    0.6931
    """
    if function is None:
        return lambda function: _spec_class(function, feature_axes)
    return _spec_class(function, feature_axes)


def _spec_class(function: Formula, feature_axes: int) -> type[Spec]:
    """One class for each function, so that a copy of a spec equals it."""
    cls = _classes.get((id(function), feature_axes)) or _new_class(function, feature_axes)
    _classes[id(function), feature_axes] = cls
    return cls


def _rebuild(function: Formula, feature_axes: int, fields: dict[str, Any]) -> Spec:
    return _spec_class(function, feature_axes)(**fields)


def _new_class(function: Formula, feature_axes: int) -> type[Spec]:
    named = getattr(function, "func", function)  # a partial has no name
    name = getattr(named, "__name__", type(named).__name__)
    name = name if name.isidentifier() else "Lambda"
    arguments = list(inspect.signature(function).parameters.values())
    for argument in arguments:
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            raise TypeError(f"{name} must name each argument, got {argument}")
    fields = [a for a in arguments if a.kind is a.KEYWORD_ONLY or a.default is not a.empty]
    names = [field.name for field in fields]

    def formula(self: Spec, *inputs: Array) -> Array:
        return function(*inputs, **{key: getattr(self, key) for key in names})

    def reduce(self: Spec) -> tuple[Any, ...]:
        # Unless a decorator put the class in the function's place, pickle cannot find it by name.
        module = sys.modules.get(cls.__module__)
        found = functools.reduce(
            lambda x, key: getattr(x, key, None), cls.__qualname__.split("."), module
        )
        if type(self) is not cls or found is cls:
            return Spec.__reduce__(self)
        return _rebuild, (function, feature_axes, self.fields())

    namespace = {
        "__module__": named.__module__,
        "__qualname__": getattr(named, "__qualname__", name),
        "__doc__": named.__doc__,
        "__reduce__": reduce,
        "__annotations__": {field.name: _annotation(field) for field in fields},
        **{field.name: field.default for field in fields if field.default is not field.empty},
        "formula": formula,
        "feature_axes": feature_axes,
    }
    cls: Any = types.new_class(name, (Spec,), {}, lambda body: body.update(namespace))
    cls.input_names = tuple(argument.name for argument in arguments if argument.name not in names)
    return cls  # type: ignore[no-any-return]


def _annotation(field: inspect.Parameter) -> Any:
    if field.annotation is not field.empty:
        return field.annotation
    # `gamma=2` is rarely meant to forbid 2.5, but `steps=2` must stay usable in `range`.
    return {bool: bool, float: float, str: str, int: int | float}.get(type(field.default), Any)
