"""Makes a spec of a plain function."""

import inspect
import types
from collections.abc import Callable
from typing import Any, overload

from dualloss.ops import Array
from dualloss.spec.base import Spec

Formula = Callable[..., Array]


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
    arguments = list(inspect.signature(function).parameters.values())
    for argument in arguments:
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            raise TypeError(f"{function.__name__} must name each argument, got {argument}")
    fields = [a for a in arguments if a.kind is a.KEYWORD_ONLY or a.default is not a.empty]
    names = [field.name for field in fields]

    def formula(self: Spec, *inputs: Array) -> Array:
        return function(*inputs, **{name: getattr(self, name) for name in names})

    namespace = {
        "__module__": function.__module__,
        "__qualname__": function.__qualname__,
        "__doc__": function.__doc__,
        "__annotations__": {field.name: _annotation(field) for field in fields},
        **{field.name: field.default for field in fields if field.default is not field.empty},
        "formula": formula,
        "feature_axes": feature_axes,
    }
    cls: Any = types.new_class(function.__name__, (Spec,), {}, lambda body: body.update(namespace))
    cls.input_names = tuple(argument.name for argument in arguments if argument.name not in names)
    return cls  # type: ignore[no-any-return]


def _annotation(field: inspect.Parameter) -> Any:
    if field.annotation is not field.empty:
        return field.annotation
    # `gamma=2` is rarely meant to forbid 2.5, but `steps=2` must stay usable in `range`.
    return {bool: bool, float: float, str: str, int: int | float}.get(type(field.default), Any)
