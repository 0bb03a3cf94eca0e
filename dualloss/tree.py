"""A call's arguments, nested in dicts and tuples, as a flat list and a hashable structure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from dualloss.frameworks import is_number

Structure: TypeAlias = Any
"""None for a leaf; otherwise (keys, the children's structures), with keys None for a tuple."""


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Append the leaves to `leaves`. A list of numbers is one leaf; a list of arrays is not."""
    if is_number(tree) or hasattr(tree, "shape"):
        leaves.append(tree)
        return None
    if isinstance(tree, Mapping):
        return tuple(tree), tuple([flatten(tree[key], leaves) for key in tree])
    if isinstance(tree, (tuple, list)) and any([getattr(item, "ndim", 0) for item in tree]):
        return None, tuple([flatten(item, leaves) for item in tree])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    keys, children = structure
    values = [next(leaves) if child is None else _build(child, leaves) for child in children]
    return tuple(values) if keys is None else dict(zip(keys, values, strict=True))


def paths(structure: Structure, prefix: str = "") -> list[str]:
    """Each leaf's keys, joined with dots."""
    if structure is None:
        return [prefix[:-1]]
    keys, children = structure
    named = zip(keys or range(len(children)), children, strict=True)
    return [path for key, child in named for path in paths(child, f"{prefix}{key}.")]


def by_path(tree: Any) -> dict[str, Any]:
    leaves: list[Any] = []
    return dict(zip(paths(flatten(tree, leaves)), leaves, strict=True))


def map_leaves(function: Any, tree: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def present(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that are neither None nor an empty mapping."""
    return {
        name: value
        for name, value in entries.items()
        if value is not None and not (isinstance(value, Mapping) and len(value) == 0)
    }
