"""Lets specs be arguments of `jax.jit`, without importing JAX for those who do not use it."""

import sys
import weakref

from dualloss.frameworks import is_compiling

_waiting: weakref.WeakSet[type] = weakref.WeakSet()


def register(cls: type) -> None:
    _waiting.add(cls)


def catch_up() -> None:
    """Tell JAX of every spec class, if it has been imported by now."""
    jax = sys.modules.get("jax")
    if jax is None or is_compiling():
        return
    while _waiting:
        jax.tree_util.register_static(_waiting.pop())
