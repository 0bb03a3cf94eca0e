"""Lets `checkify` say which requirement made a loss NaN.

`checkify.debug_check` would do, but it is an effect, and that slows every call of the user's `jit`
by 0.1 ms. This primitive does nothing outside `checkify`. If JAX drops a name that it needs, only
the report is lost.
"""

import contextlib
from typing import Any

from dualloss.ops.dispatch import Array


def _register() -> Any:
    from jax._src import checkify
    from jax.extend.core import Primitive
    from jax.interpreters import batching, mlir

    def report(error: Any, enabled: Any, ok: Array, *, requirement: str) -> tuple[Any, Array]:
        with contextlib.suppress(AttributeError, TypeError):
            if checkify.FailedCheckError in enabled:
                text = requirement.replace("{", "{{").replace("}", "}}")
                failure = checkify.FailedCheckError(checkify.get_traceback(), text)
                error = checkify.assert_func(error, ~ok.all(), failure)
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
    return ok if _primitive is None else _primitive.bind(ok, requirement=requirement)
