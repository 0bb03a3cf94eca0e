"""Turns a config's loss entries into a spec."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from dualloss.config.labels import bonafide_label
from dualloss.spec import Spec, Term, WeightedSum
from dualloss.spec.base import LOSS_REGISTRY
from dualloss.spec.fields import INVALID
from dualloss.spec.record import Record
from dualloss.spec.registry import TERM_KEYS, nearest


def build(config: Any) -> Spec:
    """The spec of a mapping with a `type`, or the weighted sum of a list of them.

    OmegaConf's and Hydra's config objects serve too.

    >>> build([{"type": "MSE"}, {"type": "huber", "weight": 0.5, "args": {"delta": 2}}])
    1.0 * MSE() + 0.5 * Huber(delta=2.0)
    """
    return WeightedSum.of(read_terms(config))


def read_terms(config: Any, where: str = "loss", label_map: Any = None) -> list[Term]:
    """`where` starts each error message. `label_map` is that of the file, if any."""
    config = resolved(config, where)
    listed = isinstance(config, Sequence) and not isinstance(config, (str, bytes))
    if not (listed or isinstance(config, Mapping)) or not config:
        expected = "a mapping with a 'type', or a list of them"
        raise ValueError(f"{where}: expected {expected}, got {config!r:.80}")
    terms = []
    for index, entry in enumerate(config if listed else [config]):
        place = f"{where}[{index}]" if listed else where
        entry = resolved(entry, place)
        try:
            terms.append(_term(entry, label_map))
            WeightedSum.of(terms)  # a clash of names belongs to this entry
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
    return terms


def resolved(config: Any, where: str) -> Any:
    """An OmegaConf container as plain data, with its interpolations filled in."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is None or not omegaconf.OmegaConf.is_config(config):
        return config
    try:
        return omegaconf.OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except omegaconf.errors.OmegaConfBaseException as error:
        raise ValueError(f"{where}: {' '.join(str(error).split())}") from None


def _term(entry: Any, label_map: Any) -> Term:
    if not isinstance(entry, Mapping):
        raise ValueError(f"expected a mapping with a 'type', got {entry!r:.80}")
    if "type" not in entry:
        raise ValueError(f"the key 'type' is missing; the keys are {list(entry)}")
    cls = LOSS_REGISTRY.get(entry["type"])
    values = _by_field(cls, entry)
    term = {key: typed(Term, key, values.pop(key)) for key in TERM_KEYS[1:] if key in values}
    fields = {key: typed(cls, key, value) for key, value in values.items() if key != "type"}
    label = None
    try:
        label = bonafide_label(label_map) if "bonafide_label" in cls.field_kinds else None
    except ValueError:
        if "bonafide_label" not in fields:
            raise
    if label is not None:
        mapped = typed(cls, "bonafide_label", label)
        if fields.setdefault("bonafide_label", mapped) != mapped:
            raise ValueError(
                f"bonafide_label is {fields['bonafide_label']!r}, but the file's label_map gives "
                f"bonafide the label {mapped!r}"
            )
    missing = [name for name in cls.required_fields() if name not in fields]
    if missing:
        raise ValueError(f"{cls.__name__} needs the key {missing[0]!r}")
    return Term(spec=cls(**fields), **term)


def _by_field(cls: type[Spec], entry: Mapping[str, Any]) -> dict[str, Any]:
    """The entry's values, those under `args` too, by their fields' own names."""
    nested = entry.get("args") or {}
    if not isinstance(nested, Mapping):
        raise ValueError(f"args must be a mapping, got {nested!r:.80}")
    pairs = [(key, key, value) for key, value in entry.items() if key != "args"]
    pairs += [(key, f"args.{key}", value) for key, value in nested.items()]
    valid = [*cls.field_kinds, *TERM_KEYS, *cls.config_aliases]
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for key, spelling, value in pairs:
        if key not in valid:
            raise ValueError(f"{cls.__name__} has no key {spelling!r:.80}{nearest(key, valid)}")
        field = key if key in cls.field_kinds else cls.config_aliases.get(key, key)
        if field is None:
            continue
        if field in values:
            raise ValueError(f"{spellings[field]!r} and {spelling!r} both set {field}; keep one")
        values[field], spellings[field] = value, spelling
    return values


def typed(cls: type[Record], field: str, value: Any) -> Any:
    """`value`, or if the field refuses it, the numbers or the None that its text spells."""

    def spelled(value: Any) -> Any:
        if isinstance(value, list):
            return [spelled(item) for item in value]
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                return float(value)
        return None if value in ("None", "none") else value

    kind = cls.field_kinds[field]
    if kind.convert(value) is INVALID and isinstance(value, (str, list)):
        return value if kind.convert(spelled(value)) is INVALID else spelled(value)
    return value
