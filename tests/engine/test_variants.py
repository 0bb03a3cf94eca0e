"""Specs that differ only in their numbers share a program, and lists can be set by a call."""

import gc
import math
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dualloss as dl
from dualloss import tuning
from dualloss.engine.jax import runner
from tests.support.catalogue import CHECKED, HEAD, name_of
from tests.support.helpers import assert_close, normal

CONVERTERS = [torch.tensor, jnp.asarray]


@pytest.fixture
def fused():
    with tuning.override(fuse="always", strict=True, inductor=False):
        yield


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_new_spec_at_each_step_stops_compiling(fused, convert, reduction):
    traces = []

    @dl.from_function
    def Scaled(x, y, gain=1.0):
        traces.extend([] if isinstance(x, np.ndarray) else [gain])
        return gain * (x - y) ** 2

    for step in range(1, 9):
        spec = Scaled(gain=step, reduction=reduction) / (step + 1)
        x, y = convert([3.0]), convert([0.0])
        if torch.is_tensor(x):
            (slope,) = torch.autograd.grad(spec(x.requires_grad_(), y).sum(), x)
        else:
            slope = jax.grad(lambda x: spec(x, y).sum())(x)  # noqa: B023
        assert_close(slope, [6 * step / (step + 1)])
        settled = len(traces) if step <= 2 else settled  # noqa: F821
    assert len(traces) == settled


@pytest.mark.parametrize("convert", CONVERTERS)
def test_a_formula_that_needs_plain_numbers_still_gets_them(fused, convert):
    spec = dl.from_function(lambda x, y, angle=0.0: math.cos(angle) * x if angle < 3 else y)
    for angle in (1.0, 2.0, 4.0):
        assert_close(
            spec(angle=angle)(convert([1.0]), convert([7.0])), math.cos(angle) if angle < 3 else 7
        )


def in_place(x, y, p=2.0):
    p *= 2
    return p * x


@pytest.mark.parametrize("convert", [lambda x: torch.tensor(x, dtype=torch.float64), *CONVERTERS])
@pytest.mark.parametrize(
    "formula",
    [
        in_place,
        lambda x, y, p=2.0: x * ((p > 1) + (p > 2)),
        lambda x, y, p=2.0: x * (1 - (p > 2.5)),
        lambda x, y, p=2.0: x * (p if isinstance(p, float) else 1.0),
        lambda x, y, p=2.0: x * (p if isinstance(p, float) else p[0]),
        lambda x, y, p=2.0: x * (1 - p) / (1 - p**10),
    ],
)
def test_sharing_changes_no_result(fused, convert, formula):
    for p in (2.0, 3.0, 3.0, 0.99999999):
        actual = dl.from_function(formula)(p=p)(convert([1.0]), convert([0.0]))
        assert_close(actual, formula(1.0, 0.0, p))


def test_a_spec_with_numbers_out_of_range_is_saved_but_never_trains():
    spec = jax.tree.map(lambda x: -x, 2 * dl.Huber(delta=0.5))
    assert jax.tree.leaves(pickle.loads(pickle.dumps(spec))) == [-2, -0.5]
    with pytest.raises(ValueError, match="delta must be above 0"):
        spec([1.0], [0.0])


@pytest.mark.parametrize("spec", CHECKED, ids=name_of)
def test_numbers_as_a_pytrees_leaves_act_as_the_fields(spec):
    inputs, params = spec.examples(np.random.default_rng(0)), spec.init(0)
    leaves, structure = jax.tree.flatten(spec)
    assert jax.tree.unflatten(structure, leaves) == spec
    other = spec.replace(**dict.fromkeys(spec.numbers(), 0.7))
    in_torch = jax.tree.map(lambda _: torch.tensor(0.7, dtype=torch.float64), spec)
    assert_close(in_torch(*inputs, params=params), other(*inputs, params=params), 1e-10)


def test_a_spec_is_an_argument_of_jit_and_grad():
    traces, x = [], jnp.array([3.0])

    @jax.jit
    def step(spec):
        traces.append(spec)
        return jax.value_and_grad(lambda spec: spec(x, 0 * x))(spec)

    for delta, weight, value, slopes in [(2, 1, 13, [1, 9, 4]), (1, 0, 2.5, [2, 9, 2.5])]:
        actual, gradient = step(dl.Huber(delta=delta) + weight * dl.MSE())
        huber, squared = gradient.parts
        assert_close([actual, huber.spec.delta, squared.weight, huber.weight], [value, *slopes])
    assert len(traces) == 1


def test_jaxs_programs_are_freed():
    dl.MAE()(jnp.ones(1), jnp.ones(1))
    program = weakref.ref(runner._program(None, None, (), None))
    for size in range(runner._MOST_PROGRAMS):
        runner._program(None, None, (size,), None)
    gc.collect()
    assert program() is None


LISTS = [
    (dl.CrossEntropy(**HEAD, label_smoothing=0.1), "class_weights", 5),
    (dl.SoftmaxFocal(), "alpha", 5),
    (dl.BCE(), "pos_weight", 5),
    (dl.Quantile(), "quantile", 5),
    (dl.Dice(activation="softmax", include_background=False), "class_weights", 3),
    (dl.Perceptual(), "layer_weights", 1),
    (dl.MSSSIM(window_size=3, scale_weights=[1, 1]), "scale_weights", 2),
]


@pytest.mark.parametrize(("spec", "field", "length"), LISTS, ids=[name_of(x[0]) for x in LISTS])
@pytest.mark.parametrize("convert", [np.asarray, *CONVERTERS])
def test_a_list_given_to_the_call_acts_as_the_field(fused, spec, field, length, convert):
    values, params = np.linspace(0.2, 0.9, length), spec.init(0)
    inputs = spec.examples(np.random.default_rng(0))
    expected = spec.replace(**{field: values})(*inputs, params=params)
    for given in (convert(values), values.tolist()):
        assert_close(spec(*map(convert, inputs), params=params, **{field: given}), expected)
    with pytest.raises(ValueError, match=field):
        spec(*map(convert, inputs), params=params, **{field: convert(-values)})


def test_class_weights_from_the_batch():
    x, y, spec = (
        normal(6, 3),
        torch.tensor([0, 0, 0, 1, 2, 2]),
        dl.CrossEntropy() + 0 * dl.SoftmaxFocal(),
    )
    weights = 1 / y.bincount()
    assert_close(spec(x, y, class_weights=weights), F.cross_entropy(x, y, weights))
    assert_close(spec.count(y, class_weights=weights)["CrossEntropy"], 3)
    with pytest.raises(ValueError, match="each of the 3 classes"):
        spec(x, y, class_weights=weights[:2])
