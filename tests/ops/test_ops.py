"""Each op's value and its slope at each kink, in both frameworks."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from dualloss import ops
from dualloss.backends.shared import shifted_sums
from dualloss.ops.reductions import merge_logsumexp
from tests.support.helpers import assert_close

KINKS = {
    "abs": (ops.abs, 0, 0, 0),
    "relu": (ops.relu, 0, 0, 0.5),
    "clip low": (lambda x: ops.clip(x, 0.0, 1.0), 0, 0, 0.5),
    "clip high": (lambda x: ops.clip(x, 0.0, 1.0), 1, 1, 0.5),
    "clip_value": (lambda x: ops.clip_value(x, 0.0, 1.0), 3, 1, 1),
    "maximum": (lambda x: ops.maximum(1.0, x), 1, 1, 0.5),
    "minimum": (lambda x: ops.minimum(x, 2 * x), 0, 0, 1.5),
    "max": (lambda x: ops.max(ops.stack([x, 3 * x])), 0, 0, 2),
    "min": (lambda x: ops.min(ops.stack([x, 3 * x])), 0, 0, 2),
    "floor": (ops.floor, 1, 1, 0),
    "sqrt": (ops.sqrt, 0, 0, 0),
    "power 0": (lambda x: ops.power(x, 0.0), 0, 1, 0),
    "power 0.5": (lambda x: ops.power(x, 0.5), 0, 0, 0),
    "power 1": (lambda x: ops.power(x, 1.0), 0, 0, 1),
    "scheduled power 1": (lambda x: ops.power(x, ops.constant(1.0, x)), 0, 0, 1),
    "arccos 1": (ops.arccos, 1, 0, 0),
    "arccos past -1": (ops.arccos, -1.001, math.pi, 0),
    "norm": (lambda x: ops.norm(ops.stack([x, x])), 0, 0, 0),
    "normalize": (lambda x: ops.normalize(ops.stack([x, x]))[0], 0, 0, 0),
    "softplus": (ops.softplus, 0, math.log(2), 0.5),
    "softplus by hand": (
        lambda x: ops.relu(x) - x + ops.log1p(ops.exp(-ops.abs(x))),
        0,
        math.log(2),
        -0.5,
    ),
    "logaddexp": (lambda x: ops.logaddexp(x, 0.0), 0, math.log(2), 0.5),
    "logaddexp with -inf": (lambda x: ops.logaddexp(x, -math.inf), 2, 2, 1),
    "logistic p": (lambda x: ops.logistic(x).p, 0, 0.5, 0.25),
    "logistic log_q": (lambda x: ops.logistic(x).log_q, 0, -math.log(2), -0.5),
    "logsumexp with -inf": (lambda x: ops.logsumexp(ops.stack([x, x - math.inf])), 2, 2, 1),
    "divide_or_zero": (lambda x: ops.divide_or_zero(x + 1, x), 0, 0, 0),
    "weigh": (lambda x: ops.weigh(x * 0, x + math.inf), 1, 0, 0),
    "stop_gradient": (lambda x: x * ops.stop_gradient(x), 3, 9, 3),
}


@pytest.mark.parametrize(("op", "at", "value", "slope"), KINKS.values(), ids=KINKS)
def test_kinks(op, at, value, slope):
    x = torch.tensor(float(at), requires_grad=True)
    in_torch = op(x) + 0 * x
    in_torch.backward()
    assert_close([in_torch.item(), x.grad], [value, slope])
    assert_close(jax.value_and_grad(op)(jnp.float32(at)), [value, slope])
    with np.errstate(all="ignore"):
        assert_close(op(np.array(float(at))), value)


def test_logistic_has_the_right_curvature_at_zero():
    def log_p(x):
        return ops.logistic(x).log_p

    assert jax.hessian(log_p)(0.0) == -0.25
    assert torch.func.hessian(log_p)(torch.tensor(0.0)) == -0.25


@pytest.mark.parametrize(
    "name", ["exp", "log1p", "cos", "sqrt", "arccos", "softplus", "sigmoid", "abs"]
)
def test_ops_take_python_numbers(name):
    value = getattr(ops, name)(0.5)
    assert type(value) is float
    assert_close(value, getattr(ops, name)(np.array(0.5)), 1e-12)


def test_a_choice_between_two_numbers_keeps_float64_digits():
    x = torch.ones(1, dtype=torch.float64)
    assert (ops.where(x > 0, 0.1, 0.2) * x).item() == 0.1


def test_blur_has_the_derivatives_of_its_shifted_sums():
    taps, x = (0.5, 0.3, 0.2), np.random.default_rng(0).normal(size=(2, 5, 6)).astype("f")

    def energy(x, blur=ops.blur):
        return ops.sum(blur(x, taps, (-2, -1)) ** 3)

    def plain(x):
        return energy(x, shifted_sums)

    for transform in (jax.grad, jax.jacfwd, jax.hessian, lambda f: jax.vmap(jax.grad(f), 1)):
        wide = jnp.stack([x[0]] * 3, 1) if transform.__name__ == "<lambda>" else x
        assert_close(jax.jit(transform(energy))(wide), jax.jit(transform(plain))(wide))
    assert torch.autograd.gradgradcheck(energy, torch.tensor(x[:1]).double().requires_grad_())


@pytest.mark.parametrize("row", [[1, -np.inf, 2, 900, -np.inf, -np.inf], [-np.inf] * 6])
def test_merged_parts_equal_the_whole_even_if_they_are_empty(row):
    with np.errstate(all="ignore"):
        shift, rest = merge_logsumexp(*ops.split_logsumexp(np.reshape(row, (3, 2))))
    assert (shift, rest) == (max(*row, np.finfo(float).min), 0)
