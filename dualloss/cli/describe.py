"""What a spec class says of itself, in its docstring and its fields."""

import dataclasses
import inspect
import textwrap
from typing import Any, NamedTuple

from dualloss.spec import Spec


class Description(NamedTuple):
    family: str
    summary: str
    formula: str
    notes: list[str]
    paper: str
    example: str
    fields: list[tuple[str, str, str]]
    """Each field's name, default and valid values; the loss's own before its family's."""


def describe(cls: type[Spec]) -> Description:
    summary, *paragraphs = inspect.cleandoc(cls.__doc__ or "").split("\n\n")
    if summary.startswith(f"{cls.__name__}("):
        summary = ""  # the signature that a dataclass makes up for want of a docstring
    formula, paper, example, notes = "", "", "", []
    for paragraph in paragraphs:
        if paragraph.startswith("    "):
            formula = textwrap.dedent(paragraph)
        elif paragraph.startswith(">>>"):
            example = paragraph
        elif paragraph.startswith("Paper: "):
            paper = " ".join(paragraph.split()[1:])
        else:
            notes.append(" ".join(paragraph.split()))
    package, _, module = cls.__module__.rpartition(".")
    family = module if package == "dualloss.losses" else cls.__module__
    shared = family_of(cls).field_kinds
    fields = [
        (field.name, _default(field), cls.field_kinds[field.name].description)
        for field in sorted(dataclasses.fields(cls), key=lambda field: field.name in shared)
    ]
    return Description(family, " ".join(summary.split()), formula, notes, paper, example, fields)


def family_of(cls: type[Spec]) -> type[Spec]:
    return next(base for base in cls.__mro__ if base.__module__.startswith("dualloss.spec."))


def small_spec(cls: Any, fields: dict[str, Any]) -> Any:
    """An instance with `fields`, and with a small head if it cannot do without one."""
    for head in ({}, {"embedding_dim": 8, "n_classes": 5}):
        try:
            return cls(**(head | fields))
        except (ValueError, TypeError):
            if "embedding_dim" not in cls.field_kinds:
                raise
    return cls(**({"embedding_dim": 8} | fields))


def _default(field: "dataclasses.Field[Any]") -> str:
    return "required" if field.default is dataclasses.MISSING else repr(field.default)
