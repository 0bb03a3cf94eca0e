"""A head traces through the real jax-triton, on two host devices. No kernel runs."""

import os

import jax
import numpy as np
import pytest
import triton
from jax._src.lib import gpu_triton
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import dualloss as dl
from dualloss import tuning
from dualloss.kernels.passes import scale_unless_one
from dualloss.primitives.jax import tiles as jax_tiles
from tests.support.helpers import assert_close

SPEC = dl.ArcFace(embedding_dim=8, n_classes=6)
X, Y = np.ones((4, 8), np.float32), np.arange(4)
# jax-triton refuses to be imported without these two, which the CUDA plugin would bring.
gpu_triton.get_compute_capability = gpu_triton.get_serialized_metadata = None


@pytest.mark.parametrize("split", ["nothing", "batch", "classes"])
@pytest.mark.parametrize("kept_bytes", [2**30, 0])
def test_a_head_traces_and_torch_can_still_compile(split, kept_bytes):
    mesh, folder = (
        jax.make_mesh((2,), ("devices",), (AxisType.Explicit,)),
        os.getenv("TRITON_CACHE_DIR"),
    )
    params, x, y = SPEC.init(0), X, Y
    if split == "batch":
        x, y = jax.device_put((x, y), NamedSharding(mesh, P("devices")))
    if split == "classes":
        params = dl.shard_classes(SPEC, mesh, "devices", params=params)
    step = jax.value_and_grad(lambda params, x, y: SPEC(x, y, params=params), (0, 1))
    with tuning.override(triton=True, block_columns=2, kept_bytes=kept_bytes), jax.set_mesh(mesh):
        assert "triton_kernel_call" in str(jax.make_jaxpr(step)(params, x, y))
    assert os.getenv("TRITON_CACHE_DIR") == folder
    types = dict(
        zip(scale_unless_one.arg_names, ["*fp32", "*fp32", "i64", "constexpr"], strict=True)
    )
    source = ASTSource(scale_unless_one, types, {"BLOCK": 4096})
    assert triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"]


def test_a_kernel_that_does_not_compile_leaves_the_head_to_xla(monkeypatch):
    """With no CUDA plugin, it really does not."""
    monkeypatch.setattr(jax_tiles, "has_ampere_or_later", lambda: True)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    with pytest.warns(UserWarning, match="cannot use Triton") as warned:  # noqa: PT031
        for blocks in (2, 3):
            with tuning.override(block_columns=blocks):
                value = SPEC(jax.numpy.asarray(X), Y, params=SPEC.init(0))
            assert_close(value, SPEC(X, Y, params=SPEC.init(0)))
    assert sum("Triton" in str(warning.message) for warning in warned) == 1
