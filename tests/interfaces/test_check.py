"""The parity check must fail when a backend is wrong."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import dualloss as dl
from dualloss import ops
from dualloss.backends.jax import backend as jax_backend
from dualloss.backends.torch import backend as torch_backend
from dualloss.engine.torch import fused as torch_fused
from dualloss.primitives import product
from dualloss.primitives.torch import blocks as torch_blocks
from dualloss.spec import call
from dualloss.torch_runtime.modes import is_fusing

QUICK = {"dtypes": ["float32"], "devices": ["cpu"], "inductor": False}


def fresh(cls, **fields):
    """A spec that no cache of compiled code has seen."""
    return type(cls.__name__, (cls,), {})(**fields)


def test_a_wrong_slope_at_a_kink_fails(monkeypatch):
    monkeypatch.setattr(jax_backend, "abs", jnp.abs)
    with pytest.raises(AssertionError, match=r"jax .* FAILED: gradient of \w+, kinks"):
        dl.testing.check(fresh(dl.MAE), backends=["torch eager", "jax"], **QUICK)


def test_finite_differences_catch_a_slope_with_no_second_backend(monkeypatch):
    monkeypatch.setattr(torch_backend, "abs", lambda x: x.abs() + 1e-3 * (x - x.detach()))
    with pytest.raises(AssertionError, match="FAILED: gradient"):
        dl.testing.check(fresh(dl.MAE), backends=["torch eager"], **QUICK)


def test_a_slightly_wrong_value_fails(monkeypatch):
    monkeypatch.setattr(torch_backend, "log1p_of_fraction", lambda x: x.log1p() + 1e-4)
    with pytest.raises(AssertionError, match="FAILED: loss"):
        dl.testing.check(fresh(dl.SigmoidFocal), backends=["torch eager"], **QUICK)


def test_a_fused_path_that_forgets_the_upstream_gradient_fails(monkeypatch):
    monkeypatch.setattr(torch_fused, "_scaled", lambda gradients, upstream: gradients)
    with pytest.raises(AssertionError, match=r"torch fused .* FAILED"):
        dl.testing.check(fresh(dl.MSE), backends=["torch eager", "torch fused"], **QUICK)


def test_a_fault_in_the_blocked_primitive_fails(monkeypatch):
    monkeypatch.setattr(torch_blocks.Blocks, "_leave_out", lambda *_: None)
    with pytest.raises(AssertionError, match=r"torch fused .* FAILED"):
        dl.testing.check(fresh(dl.CrossEntropy, embedding_dim=4), backends=["torch fused"], **QUICK)


def test_arithmetic_in_half_precision_fails(monkeypatch):
    def uncast(self, x):
        return x if isinstance(x, torch.Tensor) else ops.cast(x, self.dtype)

    monkeypatch.setattr(call.Call, "floating", uncast)
    with pytest.raises(AssertionError, match="a loss in float16"):
        dl.testing.check(fresh(dl.MSE), backends=["torch eager"], dtypes=["float16"])


def test_a_nan_gradient_fails():
    @dl.from_function
    def Root(prediction, target):
        return ((prediction - target) ** 2) ** 0.5

    with pytest.raises(AssertionError, match="nan"):
        dl.testing.check(Root(), backends=["jax"], **QUICK)


def test_a_required_gpu_that_is_missing_fails(monkeypatch):
    monkeypatch.setenv("DUALLOSS_REQUIRE_GPU", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(AssertionError, match=r"must run on \['gpu'\]"):
        dl.testing.check(dl.MSE(), backends=["torch eager"])


COUPLED = {
    "a batch mean": lambda x, t: (x - ops.mean(x, 0, keepdims=True) - t) ** 2,
    "a batch maximum": lambda x, t: (x - t) ** 2 / ops.stop_gradient(ops.max(x**2)),
    "the batch's length": lambda x, t: (x - t) ** 2 / x.shape[0],
    "neighbours": lambda x, t: ops.cumsum(x - t, 0) ** 2,
}


@pytest.mark.parametrize("formula", COUPLED.values(), ids=COUPLED)
def test_a_formula_that_couples_examples_fails(formula):
    with pytest.raises(AssertionError, match="couples examples"):
        dl.testing.check(dl.from_function(formula)(), backends=["torch eager"], **QUICK)


def test_a_gradient_summed_in_half_precision_fails(monkeypatch):
    monkeypatch.setattr(product, "HALF_DTYPES", ())
    spec = fresh(dl.CrossEntropy, embedding_dim=4)
    with pytest.raises(AssertionError, match="FAILED: gradient of weight, repeated labels"):
        dl.testing.check(spec, backends=["torch fused"], dtypes=["bfloat16"], inductor=False)


def test_a_fused_path_that_drops_autocasts_rounding_fails(monkeypatch):
    rounded = torch_backend.round_to
    monkeypatch.setattr(torch_backend, "round_to", lambda x, d: x if is_fusing() else rounded(x, d))
    with pytest.raises(AssertionError, match=r"FAILED: .* under autocast"):
        dl.testing.check(fresh(dl.ArcFace, embedding_dim=4), backends=["torch fused"], **QUICK)


def test_coupling_is_found_with_time_first_and_with_a_shared_input():
    def coupled(cls):
        def formula(self, *inputs):
            values = cls.formula(self, *inputs)
            return values * ops.mean(values)

        return type(
            "Coupled", (cls,), {"formula": formula, "evaluate": lambda s, c: cls.evaluate(s, c)}
        )

    x = np.arange(6.0)
    for spec, inputs in [
        (coupled(dl.CTC)(zero_infinity=True), None),
        (coupled(dl.GaussianNLL)(), (x, -x, np.array(2.0))),
    ]:
        with pytest.raises(AssertionError, match="couples examples"):
            dl.testing.check(spec, inputs, backends=["torch eager"], **QUICK)


@pytest.mark.parametrize(
    "spec",
    [
        dl.ArcFace(embedding_dim=8, n_classes=5) + dl.SupCon(),
        dl.CrossEntropy() + dl.Dice(activation="softmax"),
    ],
)
def test_sums_of_different_families_pass(spec):
    dl.testing.check(spec, backends=["torch eager"], **QUICK)
