"""Launches the Triton kernel from JAX, if jax-triton is installed."""

import functools
import importlib.util
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp

from dualloss import tuning
from dualloss.backends.jax.backend import has_ampere_or_later
from dualloss.backends.jax.groups import varying_like
from dualloss.frameworks import Array, Shape
from dualloss.ops.vectors import inverse_norm
from dualloss.primitives.shared.dense import Dense
from dualloss.primitives.shared.tiled import Operands, Tiled


def serves(product: Dense) -> bool:
    if product.rows.dtype != jnp.float32:
        return False
    if tuning.current.triton is not None:
        return tuning.current.triton
    # XLA cannot partition a custom call; inside `shard_map` it need not.
    whole = jax.device_count() == 1 or jax.sharding.get_abstract_mesh().are_all_axes_manual
    return bool(whole and has_ampere_or_later() and _compiles())


@functools.cache
def _compiles() -> bool:
    """Tried beforehand: a failure within the user's `jit` could not be caught."""
    if importlib.util.find_spec("jax_triton") is None:
        return False  # it is an extra, and XLA is the usual way

    def compile_a_head() -> None:
        rows, ids = jnp.ones((128, 64)), jnp.arange(128)
        product = Dense(rows, rows, None, rows[:, 0], True, "bfloat16")
        jax.jit(lambda: tiled(product, ids, ids).logsumexp_and_odds()).lower().compile()

    with ThreadPoolExecutor(1) as outside_any_trace:
        error = outside_any_trace.submit(compile_a_head).exception()
    if error is not None:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        warnings.warn(f"dualloss cannot use Triton ({cause}), and runs on XLA alone", stacklevel=2)
    return error is None


def _import_jax_triton() -> Any:
    """Its import blanks or drops Triton's cache folder, without which torch cannot compile."""
    folder = os.environ.get("TRITON_CACHE_DIR")
    try:
        return importlib.import_module("jax_triton")
    finally:
        os.environ.pop("TRITON_CACHE_DIR", None)
        if folder is not None:
            os.environ["TRITON_CACHE_DIR"] = folder


def tiled(product: Dense, row_ids: Array, column_ids: Array) -> Tiled:
    dtype = product.operand_dtype or "float32"
    weight = product.operand(product.weight)
    operands = Operands(
        product.rows.astype(dtype),
        weight.astype(dtype),
        product.row_scale,
        inverse_norm(weight) if product.unit_weight else None,
        product.bias,
        row_ids.astype(jnp.int32),
        column_ids.astype(jnp.int32),
    )
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return Tiled(operands, launch, precision not in (None, "highest", "float32"))


def launch(
    programs: int,
    inputs: list[Any],
    outputs: list[tuple[Shape, str]],
    odds: Array | None,
    options: dict[str, Any],
) -> list[Array]:
    jax_triton = _import_jax_triton()
    from dualloss.kernels.exp_product import exp_product

    *arrays, n_rows, n_columns, odds_lines = inputs
    types = [jax.ShapeDtypeStruct(shape, jnp.dtype(dtype)) for shape, dtype in outputs]
    # From 0.4 on, jax-triton passes a buffer that is updated in place once, not twice.
    legacy = tuple(jax_triton.__version_info__) < (0, 4)

    @jax.custom_batching.sequential_vmap  # type: ignore[untyped-decorator]
    def call(arrays: list[Array], odds: Array | None) -> Any:
        operands = [*arrays, n_rows, n_columns, odds_lines]
        updated = [arrays[0]] if odds is None else [odds] if legacy else [arrays[0], odds]
        position = len(arrays) if legacy else len(operands) + 1
        return jax_triton.triton_call(
            *operands,
            *updated,
            kernel=exp_product,
            grid=(programs,),
            input_output_aliases={} if odds is None else {position: 0},
            **{"out_shape" if legacy else "out_type": types},
            **options,
        )

    return [varying_like(x, arrays) for x in call(arrays, odds)]
