"""Finds the bonafide label in a config's `label_map`."""

import re
from collections.abc import Mapping
from typing import Any

_BONAFIDE = ("bonafide", "genuine", "real")
_SPOOF = ("spoof", "spoofed", "fake")


def bonafide_label(label_map: Any) -> Any:
    """None if the map is of other classes, as a map of cats and dogs is."""
    labels = _by_name(label_map)
    for name in _BONAFIDE:
        if name in labels:
            return labels[name]
    others = [label for name, label in labels.items() if name not in _SPOOF]
    if len(labels) == 2 and len(others) == 1:
        return others[0]
    unread = set(re.findall("[a-z]+", str(label_map).casefold())) if not labels else set()
    if (
        len(others) < len(labels)
        or unread & {*_BONAFIDE, *_SPOOF}
        or "bonafide" in _folded(label_map)
    ):
        raise ValueError(
            "cannot tell which label is bonafide; write label_map as in {bonafide: 1, spoof: 0}, "
            f"got {label_map!r:.200}"
        )
    return None


def _by_name(label_map: Any) -> dict[str, Any]:
    """Reads {name: label}, {label: name}, a list of names, and a list of such mappings."""
    if isinstance(label_map, Mapping):
        pairs = list(label_map.items())
    elif isinstance(label_map, list):
        entries = [x if isinstance(x, Mapping) else {i: x} for i, x in enumerate(label_map)]
        pairs = [pair for entry in entries for pair in entry.items()]
    else:
        return {}
    ordered = [(b, a) if isinstance(b, str) and not _is_label(b) else (a, b) for a, b in pairs]
    ordered = [(name, int(x) if isinstance(x, bool) else x) for name, x in ordered]
    return {_folded(name): label for name, label in ordered if _is_label(label)}


def _is_label(value: Any) -> bool:
    return str(value).strip().lstrip("+-").replace(".", "", 1).isdecimal()


def _folded(name: Any) -> str:
    return "".join(filter(str.isalnum, str(name))).casefold()
