"""A JSON or YAML file as an OmegaConf container, whatever text stands in it."""

import io
import json
import re
from typing import Any

from dualloss.config import limits


def parse(content: bytes) -> Any:
    from omegaconf import OmegaConf

    limits.check_bytes(content)
    try:  # YAML parsers refuse some JSON, such as tabs and escaped emoji
        data = json.loads(content, object_pairs_hook=_without_duplicates)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        data = None
    if not isinstance(data, (dict, list)):
        limits.check_yaml(content)
        return OmegaConf.load(io.BytesIO(_yaml_with_literals(content)))
    limits.check_data(data)
    return OmegaConf.create(_with_literals(data))


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"found duplicate key {key:.80}")
        mapping[key] = value
    return mapping


def _literal(text: str) -> str:
    """`text`, escaped if its `${` starts no reference. OmegaConf would refuse the whole file."""
    from omegaconf import OmegaConf
    from omegaconf.errors import GrammarParseError

    try:
        if "${" in text:
            OmegaConf.create([text])
    except (GrammarParseError, RecursionError):
        return re.sub(r"\\*\$\{", r"\\${", text)
    return text


def _with_literals(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _with_literals(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_literals(value) for value in data]
    return _literal(data) if isinstance(data, str) else data


def _yaml_with_literals(content: bytes) -> bytes:
    import yaml

    events, changed = list(yaml.parse(content, yaml.SafeLoader)), False
    for event in events:
        if isinstance(event, yaml.ScalarEvent) and (text := _literal(event.value)) != event.value:
            event.value, changed = text, True
    return yaml.emit(events).encode() if changed else content  # errors keep their lines
