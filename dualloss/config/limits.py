"""Refuses a file that would take long to read or to resolve, or that would run code."""

import re
from typing import Any

MOST_BYTES = 2**20
MOST_VALUES = 10_000
"""In the file once its aliases are expanded, and in the loss section once it is resolved."""
MOST_LEVELS = 32
RESOLVERS = ("oc.env", "oc.decode", "oc.select")
"""Any other is a function that some program registered."""

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select\s*:\s*['\"]?)?([^${}:,'\"\s]*)\s*(:|\$?)")
_COMPUTED_CALL = re.compile(r"\$\{[\w.\s-]*\$\{.*\}[\w.\s-]*:.*\}")


def check_bytes(content: bytes) -> None:
    if len(content) > MOST_BYTES:
        raise ValueError(f"the file is larger than the limit of {MOST_BYTES} bytes")


def _check_extent(values: int, levels: int) -> None:
    if values > MOST_VALUES:
        raise ValueError(f"with any aliases expanded, it passes the limit of {MOST_VALUES} values")
    if levels > MOST_LEVELS:
        raise ValueError(f"it nests deeper than the limit of {MOST_LEVELS} levels")


def check_data(data: Any) -> None:
    total, waiting = 0, [(data, 0)]
    while waiting:
        value, level = waiting.pop()
        total += _weight(value) if isinstance(value, str) else 1
        _check_extent(total, level)
        waiting += [(child, level + 1) for child in _children(value).values()]


def check_yaml(content: bytes) -> None:
    """Counts from the parser's events, which expands nothing."""
    import yaml

    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, yaml.SafeLoader):  # the C parser's errors quote no text
        if isinstance(event, yaml.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _ in open_collections)
            total += MOST_VALUES if recursive else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = _weight(event.value)
            total += sizes[event.anchor]
        _check_extent(total, len(open_collections))


def check_references(root: Any, key: str) -> None:
    """Follows the `${...}` under `key` as far as the limits allow, and resolves none of them."""
    visited = 0

    def find(path: list[str]) -> tuple[list[str], Any]:
        """The value at `path`, or the reference on the way to it."""
        value = root
        for depth, step in enumerate(path):
            if isinstance(value, str):
                return path[:depth], value
            value = _children(value).get(step)
        return path, value

    def visit(path: list[str], value: Any, trail: list[list[str]]) -> None:
        nonlocal visited
        visited += _weight(value) if isinstance(value, str) else 1
        if visited > MOST_VALUES or len(trail) > MOST_LEVELS:
            limit = f"{MOST_VALUES} values or {MOST_LEVELS} levels"
            raise ValueError(f"the references under {key or 'it'} expand past the limit of {limit}")
        for step, child in _children(value).items():
            visit([*path, step], child, trail)
        if not isinstance(value, str) or path in trail:  # OmegaConf reports a cycle
            return
        if _COMPUTED_CALL.search(value):
            raise ValueError(f"{'.'.join(path)} computes the name of a function to call")
        for target, ending in _REFERENCE.findall(value):
            if ending == ":" and target not in RESOLVERS:
                allowed = ", ".join(RESOLVERS)
                raise ValueError(f"{'.'.join(path)} calls {target!r}; only {allowed} may be called")
            if ending != ":":
                up = len(target) - len(target.lstrip("."))
                steps = re.findall(r"[^.\[\]]+", target)
                # A computed key could be any of those beside it.
                steps = steps[:-1] if ending and not target.endswith((".", "[")) else steps
                visit(*find((path[:-up] if up else []) + steps), [*trail, path])

    visit(*find(key.split(".") if key else []), [])


def _children(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        value = dict(enumerate(value))
    return {str(key): child for key, child in value.items()} if isinstance(value, dict) else {}


def _weight(text: str) -> int:
    return 1 + len(text) // 256 + text.count("${")
