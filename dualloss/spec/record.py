"""The dataclass behind a spec: frozen, keyword-only, checked and hashable."""

import dataclasses
import inspect
import sys
from typing import Any, ClassVar, Self, dataclass_transform

from dualloss.spec.fields import INVALID, Kind, is_trainable, kind_of


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    field_kinds: ClassVar[dict[str, Kind]] = {}
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        annotations = dict(inspect.get_annotations(cls))
        kinds: dict[str, Kind] = {}
        for base in reversed(cls.__mro__[1:]):
            kinds |= getattr(base, "field_kinds", {})
        kinds |= {name: kind_of(_resolve(cls, note)) for name, note in annotations.items()}
        # A dataclass would ignore `gamma = 3` in a subclass, for want of an annotation.
        cls.__annotations__ = {name: Any for name in kinds if name in vars(cls)} | annotations
        dataclasses.dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)
        cls.__setattr__ = _keep_field  # type: ignore[assignment, method-assign]
        cls.field_kinds = {field.name: kinds[field.name] for field in dataclasses.fields(cls)}

    def __post_init__(self) -> None:
        for name in self.field_kinds:
            object.__setattr__(self, name, self.checked(name, getattr(self, name)))

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """`value` as the field `name` would store it."""
        if is_trainable(value):
            raise TypeError(
                f"{cls.__name__}: {name} is a parameter or a traced array, which a field would "
                f"freeze. Pass a number to the call, as in loss(x, y, {name}=value), or detach it"
            )
        converted = cls.field_kinds[name].convert(value)
        if converted is INVALID:
            expected = cls.field_kinds[name].description
            raise ValueError(f"{cls.__name__}: {name} must be {expected}, got {value!r:.200}")
        return converted

    @classmethod
    def required_fields(cls) -> list[str]:
        missing = dataclasses.MISSING
        declared = dataclasses.fields(cls)
        return [f.name for f in declared if f.default is missing and f.default_factory is missing]

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.field_kinds}

    def changed_fields(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        declared = self.__dataclass_fields__
        return {name: x for name, x in self.fields().items() if x != declared[name].default}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.fields() | changes))

    def unchecked_copy(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update({**self.__dict__, **changes})
        copy.__dict__.pop("_hash", None)
        return copy

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self.fields() == other.fields())

    def __hash__(self) -> int:
        # Every call looks its spec up, and a spec may hold a weight for each of many classes.
        if "_hash" not in self.__dict__:
            self.__dict__["_hash"] = hash((type(self), *self.fields().values()))
        return self.__dict__["_hash"]  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.fields())

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.changed_fields().items())
        return f"{type(self).__name__}({listed})"


def _keep_field(record: Record, name: str, value: Any) -> None:
    """Only its own value may be assigned to a field, as Lightning does to copy a dataclass."""
    if name not in record.field_kinds or record.checked(name, value) != getattr(record, name):
        raise dataclasses.FrozenInstanceError(
            f"{type(record).__name__} is frozen; replace({name}=...) makes another"
        )


def _rebuild(cls: type[Record], fields: dict[str, Any]) -> Record:
    return cls(**fields)


def _resolve(cls: type, annotation: Any) -> Any:
    """An annotation that `from __future__ import annotations` left as text."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, getattr(sys.modules.get(cls.__module__), "__dict__", {}))
    except NameError:
        return Any
