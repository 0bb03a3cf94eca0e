"""A half-precision parameter's gradient is summed in float32, and rounded once."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dualloss as dl
from dualloss import tuning
from tests.support.helpers import assert_close, normal, run

HEAD = {"embedding_dim": 4, "n_classes": 6}


@pytest.mark.parametrize(("backend", "classes"), [("torch eager", 1000), ("jax", 5000)])
def test_one_label_many_times_on_a_large_head(backend, classes):
    spec = dl.CrossEntropy(embedding_dim=4, n_classes=classes)
    params = {"weight": np.zeros((classes, 4)), "bias": np.zeros(classes)}
    options = {"params": params, "dtype": "bfloat16", "half_params": True}
    grads = run(backend, spec, np.ones((1024, 4)), [0] * 1024, **options).grads
    assert_close([grads["weight"][0, 0], grads["bias"][0]], [1 / classes - 1] * 2, 5e-3)


def nearly_balanced():
    """Each class's pull and push cancel but for a hundredth."""
    x = (1 + normal(600, 4) / 16).bfloat16().double()
    return x, torch.arange(600) % 6, (1 + normal(6, 4, seed=1) / 128).bfloat16().double()


def linear(x, y, weight):
    return F.cross_entropy(x @ weight.T, y)


def cosine(x, y, weight):
    return F.cross_entropy(2 * F.normalize(x) @ F.normalize(weight).T, y)


@pytest.mark.parametrize(
    ("spec", "plain"),
    [
        (dl.CrossEntropy(**HEAD, use_bias=False), linear),
        (dl.AMSoftmax(**HEAD, margin=0, scale=2), cosine),
        (dl.SubCenterArcFace(**HEAD, margin=0, scale=2, sub_centers=1), cosine),
        (dl.CenterLoss(**HEAD), lambda x, y, w: ((x - w[y]) ** 2).sum(1).mean() / 2),
    ],
    ids=["linear", "cosine", "sub-centres", "centres"],
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_gradients_that_cancel(backend, spec, plain, dtype):
    x, y, weight = nearly_balanced()
    (expected,) = torch.autograd.grad(plain(x, y, weight.requires_grad_()), weight)
    options = {"params": {"weight": weight.detach().numpy()}, "half_params": True}
    assert_close(run(backend, spec, x, y, dtype=dtype, **options).grads["weight"], expected, 1e-2)


@pytest.mark.parametrize("way", ["compile", "create_graph", "func"])
def test_gradients_that_cancel_in_torchs_other_modes(way):
    x, y, weight = nearly_balanced()
    (expected,) = torch.autograd.grad(linear(x, y, weight.requires_grad_()), weight)
    half = weight.detach().bfloat16().requires_grad_()

    def loss(weight):
        return dl.CrossEntropy(**HEAD, use_bias=False)(x.bfloat16(), y, params={"weight": weight})

    with tuning.override(block_columns=2):
        if way == "func":
            actual = torch.func.grad(loss)(half)
        else:
            step = torch.compile(loss, backend="aot_eager") if way == "compile" else loss
            (actual,) = torch.autograd.grad(step(half), half, create_graph=way == "create_graph")
    assert_close(actual, expected, 1e-2)


def test_the_terms_of_a_sum_cancel_before_they_are_rounded(backend):
    x = normal(64).bfloat16().double().numpy()
    spec = dl.MSE() - 0.999 * dl.MSE()
    assert_close(run(backend, spec, x, 0 * x, dtype="bfloat16").grad, 0.002 * x / 64, 1e-2)


def test_a_parameter_that_a_formula_gathers_twice(backend):
    class Offsets(dl.Spec):
        def parameters(self):
            return {"level": dl.Parameter.full((2,), 1.0)}

        def formula(self, x, group):
            return dl.ops.take(self.params["level"], group) * x - 0.999 * self.params["level"][0]

    options = {"params": Offsets().init(0), "dtype": "bfloat16", "half_params": True}
    grads = run(backend, Offsets(), np.ones(512), [0] * 512, **options).grads
    assert_close(grads["level"], [0.001, 0], 1e-2)
