"""Launches the Triton kernel from JAX, if jax-triton is installed."""

import importlib.util
from typing import Any

import jax
import jax.numpy as jnp

from dualloss import tuning
from dualloss.ops.dispatch import Array, Shape
from dualloss.ops.product import Product
from dualloss.ops.tiled import Operands, Tiled
from dualloss.ops.vectors import inverse_norm


def serves(product: Product) -> bool:
    if product.rows.dtype != jnp.float32:
        return False
    if tuning.current.triton is not None:
        return tuning.current.triton
    # XLA cannot partition a custom call; inside `shard_map` it need not.
    whole = jax.device_count() == 1 or jax.sharding.get_abstract_mesh().are_all_axes_manual
    device = jax.local_devices()[0]
    capable = "cuda" in str(device).lower() and float(device.compute_capability) >= 8
    return bool(whole and capable and importlib.util.find_spec("jax_triton"))


def tiled(product: Product, row_ids: Array, column_ids: Array) -> Tiled:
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
    import jax_triton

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

    return list(call(arrays, odds))
