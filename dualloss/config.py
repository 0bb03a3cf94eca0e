"""Builds specs from configs."""

from collections.abc import Mapping, Sequence
from typing import Any

from dualloss.registry import LOSS_REGISTRY, TERM_KEYS, nearest
from dualloss.spec import Spec, Term, WeightedSum


def build(config: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Spec:
    """The spec of a mapping with a `type`, or the weighted sum of a list of them."""
    entries = [config] if isinstance(config, Mapping) else config
    if isinstance(entries, str) or not isinstance(entries, Sequence) or not entries:
        raise ValueError(f"a config must be a mapping or a list of them, got {config!r}")
    return WeightedSum.of([_term(entry) for entry in entries])


def _term(entry: Mapping[str, Any]) -> Term:
    if not isinstance(entry, Mapping) or "type" not in entry:
        raise ValueError(f"a loss must be a mapping with a 'type', got {entry!r}")
    cls = LOSS_REGISTRY.get(entry["type"])
    valid = [*cls.field_kinds, *TERM_KEYS]
    for key in entry:
        if key not in valid:
            raise ValueError(f"{cls.__name__} has no key {key!r}{nearest(key, valid)}")
    spec = cls(**{key: value for key, value in entry.items() if key not in TERM_KEYS})
    return Term(spec=spec, **{key: entry[key] for key in TERM_KEYS[1:] if key in entry})
