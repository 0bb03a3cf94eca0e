"""Lets `checkify` say which requirement made a loss NaN.

`checkify.debug_check` would do, but it is an effect, and that slows every call of the user's `jit`
by 0.1 ms. This primitive does nothing outside `checkify`. If JAX drops a name that it needs, only
the report is lost.
"""

import contextlib
from typing import Any

import jax

from dualloss.frameworks import Array


def _register() -> Any:
    from jax._src import checkify
    from jax.extend.core import Primitive
    from jax.interpreters import batching, mlir

    def report(*arguments: Any, requirement: str) -> tuple[Any, Array]:
        """What comes before `ok` differs between releases. It ends with the error and its kinds."""
        *context, ok = arguments
        error, text = context[-2], requirement.replace("{", "{{").replace("}", "}}")
        with contextlib.suppress(AttributeError, TypeError, KeyError):
            own, _ = checkify.checkify(lambda ok: checkify.check(ok.all(), text))(ok)
            leaves, structure = jax.tree.flatten(own)
            add = checkify.error_checks[checkify.check_p]
            error, _ = add(*context, *leaves, err_tree=structure, debug=True)
        return error, ok

    primitive = Primitive("dualloss_requirement")
    primitive.def_impl(lambda ok, requirement: ok)
    primitive.def_abstract_eval(lambda ok, requirement: ok)
    mlir.register_lowering(primitive, lambda context, ok, requirement: [ok])
    batching.primitive_batchers[primitive] = lambda arrays, axes, **options: (
        primitive.bind(*arrays, **options),
        axes[0],
    )
    checkify.error_checks[primitive] = report
    return primitive


try:
    _primitive = _register()
except (ImportError, AttributeError, TypeError):
    _primitive = None


def reported(ok: Array, requirement: str) -> Array:
    """`ok` itself. Under `checkify`, it is an error if it is False."""
    if _primitive is None or jax.sharding.get_abstract_mesh().manual_axes:
        return ok  # `checkify` fails on any check inside `shard_map`
    return _primitive.bind(ok, requirement=requirement)
