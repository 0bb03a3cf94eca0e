import jax
import numpy as np
import pytest
import torch

import dualloss as dl
from dualloss import tuning
from dualloss.testing.cases import _exact_in_half
from dualloss.testing.parity import TOLERANCES
from dualloss.torch_runtime import launch as torch_triton
from tests.support.helpers import assert_close, run

FRAMEWORKS = ["torch eager", "jax"]
BLOCKED = {"block_columns": 128}


def problem(cls, batch, dim, classes, **fields):
    rng, spec = np.random.default_rng(0), cls(embedding_dim=dim, n_classes=classes, **fields)
    params = {name: _exact_in_half(value) for name, value in spec.init(0).items()}
    return (
        spec,
        _exact_in_half(rng.normal(size=(batch, dim))),
        rng.integers(classes, size=batch),
        params,
    )


def assert_matches(backend, device, dtype, spec, x, y, params, **settings):
    if dtype == "bfloat16" and device == "cpu":
        dtype = "float16"  # the interpreter multiplies bfloat16 wrongly
    with tuning.override(triton=False):
        expected = run("torch eager", spec, x, y, params=params, dtype="float64")
    with tuning.override(**BLOCKED, **settings):
        actual = run(backend, spec, x, y, params=params, dtype=dtype, device=device)
    assert_close(actual.loss, expected.loss, TOLERANCES[dtype]["values"])
    for name, grad in expected.grads.items():
        assert_close(actual.grads[name], grad, TOLERANCES[dtype]["gradients"])


@pytest.mark.parametrize("backend", FRAMEWORKS)
@pytest.mark.parametrize("kept_bytes", [None, 0])
@pytest.mark.parametrize(
    ("cls", "sizes", "dtype"),
    [
        (dl.ArcFace, (131, 70, 259), "bfloat16"),
        (dl.ASoftmax, (3, 64, 129), "float32"),
        (dl.CrossEntropy, (65, 33, 130), "float32"),
        (dl.CrossEntropy, (1, 3, 2), "float16"),
        (dl.SoftmaxFocal, (17 * 128 + 1, 16, 130), "float16"),
    ],
)
def test_odd_sizes(device, backend, kept_bytes, cls, sizes, dtype):
    assert_matches(backend, device, dtype, *problem(cls, *sizes), kept_bytes=kept_bytes)


@pytest.mark.parametrize("backend", FRAMEWORKS)
@pytest.mark.parametrize("first_tile", [-np.inf, -1000.0, -30.0, 1000.0])
def test_a_bad_guess_of_the_shift_is_mended(device, backend, first_tile):
    spec, x, y, params = problem(dl.CrossEntropy, 70, 8, 200)
    params["bias"][:128] = first_tile
    x[64:] *= 4096  # these rows share no tile with the others
    assert_matches(backend, device, "float32", spec, x, y % 72 + 128, params)


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_a_row_with_no_other_class_and_a_row_with_a_nan(device, backend):
    spec, x, _, params = problem(dl.CrossEntropy, 2, 4, 3, reduction="none")
    params["bias"][1:], x[1, 0] = -np.inf, np.nan
    with tuning.override(**BLOCKED):
        loss, grad, _ = run(backend, spec, x, [0, 0], params=params, device=device)
    assert loss[0] == 0
    assert (grad[0] == 0).all()
    assert np.isnan(loss[1])


@pytest.mark.parametrize("cls", [dl.ArcFace, dl.CrossEntropy])
def test_the_fused_path_with_half_precision_parameters(device, cls):
    spec, x, y, params = problem(cls, 5, 8, 7)
    place, half = ("cuda", torch.bfloat16) if device == "gpu" else ("cpu", torch.float16)
    expected = run("torch eager", spec, x, y, params=params, dtype="float64").grads["weight"]
    weights = {
        k: torch.tensor(v, dtype=half, device=place, requires_grad=True) for k, v in params.items()
    }
    with tuning.override(fuse="always", inductor=device == "gpu", **BLOCKED):
        spec(torch.tensor(x, dtype=half, device=place), y, params=weights).backward()
    assert_close(weights["weight"].grad, expected, 1e-2)
    assert_matches("torch fused", device, "float32", spec, x, y, params)


@pytest.mark.parametrize("kept_bytes", [None, 0])
def test_jax_transforms(device, kept_bytes):
    spec, x, y, params = problem(dl.AMSoftmax, 2, 3, 4, scale=3)

    def loss(x):
        return spec(x, y, params=params)

    for transform in (jax.hessian(loss), lambda x: jax.vmap(jax.grad(loss))(np.stack([x, -x]))):
        expected = transform(x.astype("f"))
        with tuning.override(kept_bytes=kept_bytes, **BLOCKED):
            assert_close(transform(x.astype("f")), expected, 1e-4)


@pytest.mark.parametrize("factor", [1.0, 3.0])
def test_scaling_in_place(device, factor):
    values = torch.randn(1025, 1027, device="cuda" if device == "gpu" else "cpu").T
    expected = values * factor
    assert torch.equal(torch_triton.scale_in_place(values, values.new_tensor(factor)), expected)
