"""Makes specs JAX pytrees, without importing JAX for those who do not use it."""

import sys
import weakref
from typing import Any

from dualloss.frameworks import is_compiling

_waiting: weakref.WeakSet[type] = weakref.WeakSet()


def register(cls: type) -> None:
    _waiting.add(cls)


def catch_up() -> None:
    """Tell JAX of every spec class, if it has been imported by now."""
    jax = sys.modules.get("jax")
    if jax is None or is_compiling():
        return

    def flatten(spec: Any) -> Any:
        keyed = [(jax.tree_util.GetAttrKey(path), x) for path, x in spec.numbers().items()]
        return keyed, spec.skeleton()

    while _waiting:
        jax.tree_util.register_pytree_with_keys(_waiting.pop(), flatten, _unflatten)


def _unflatten(skeleton: Any, leaves: Any) -> Any:
    blank = skeleton[0]
    return blank.with_numbers(dict(zip(blank.numbers(), leaves, strict=True)))
