"""Every value and gradient lowers for a GPU and a TPU. XLA's own compiler for them does not run."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dualloss as dl
from dualloss import tuning
from tests.support.catalogue import CHECKED, HEAD, name_of


def pretend(monkeypatch, backend, **device):
    """dualloss picks its forms by these. They are in no key of JAX's caches."""
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(**device)])


def lowered(spec, platform, dtype, blocks):
    arrays = spec.examples(np.random.default_rng(0))
    inputs = [jnp.asarray(x, dtype if x.dtype.kind == "f" else None) for x in arrays]
    params = jax.tree.map(lambda x: jnp.asarray(x, dtype), spec.init(0))

    def loss(params, *inputs):
        return spec(*inputs, params=params, state=spec.init_state()).sum()

    with tuning.override(block_columns=blocks, triton=False):
        traced = jax.jit(jax.value_and_grad(loss, (0, 1))).trace(params, *inputs)
        return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.fixture(scope="class", params=["cuda", "tpu"])
def platform(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "cuda":
            pretend(patch, "gpu", compute_capability="9.0")
        else:
            pretend(patch, "tpu")
        yield request.param


class TestEveryLoss:
    @pytest.mark.parametrize("spec", CHECKED, ids=name_of)
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_lowers_with_no_call_to_the_host(self, platform, spec, dtype):
        for blocks in (None, 2) if spec.works_in_blocks() else (None,):
            assert "callback" not in lowered(spec, platform, dtype, blocks)


@pytest.mark.parametrize(("capability", "asks"), [("7.5", False), ("8.0", True), ("gfx90a", False)])
def test_bfloat16_products_are_asked_only_of_gpus_that_have_them(monkeypatch, capability, asks):
    pretend(monkeypatch, "gpu", compute_capability=capability)
    text = lowered(dl.ArcFace(**HEAD), "cuda", "bfloat16", None)
    assert ("lhs_precision_type = bf16" in text) == asks
