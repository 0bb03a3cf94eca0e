"""A setting takes effect or is refused, and specs travel as users' tools move them."""

import copy
import dataclasses
import functools
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from omegaconf import OmegaConf

import dualloss as dl
from dualloss import ops
from tests.support.catalogue import HEAD
from tests.support.helpers import assert_close, normal, run

MODULES = [dl.torch.Loss, functools.partial(dl.nnx.Loss, rngs=nnx.Rngs(0))]
X, Y = normal(5, 8).numpy(), np.arange(5)


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("name", ["margin", "m", "reduction", "weights", "bias"])
def test_setting_a_field_on_a_module_is_refused(module, name):
    plain, summed = module(dl.ArcFace(**HEAD)), module(dl.ArcFace(**HEAD) + dl.CenterLoss(**HEAD))
    for loss in (plain, summed, summed.ArcFace):
        with pytest.raises(AttributeError, match="no effect"):
            setattr(loss, name, 0.1)


@pytest.mark.parametrize("module", MODULES)
def test_a_new_spec_takes_effect_on_a_module_but_not_on_its_term(module):
    first, second = (dl.ArcFace(**HEAD, margin=m) for m in (0.5, 0.1))
    loss = module(2 * first)
    expected = loss(X, Y, margin=0.1)
    loss.ArcFace.spec = second
    with pytest.raises(ValueError, match="follows its sum"):
        loss(X, Y)
    loss.spec = 2 * second
    assert_close(loss(X, Y), expected)
    assert_close(2 * loss.ArcFace(X, Y), expected)


def test_a_field_cannot_be_registered_but_a_subclass_may_use_its_name():
    class Scaled(dl.torch.Loss):
        def forward(self, *inputs):
            return self.weight * super().forward(*inputs)

    loss, own = dl.torch.Loss(dl.BCE()), Scaled(dl.MSE() + dl.MAE())
    for register in (loss.register_buffer, loss.register_parameter):
        with pytest.raises(AttributeError, match="no effect"):
            register("pos_weight", torch.nn.Parameter(torch.ones(())))
    own.weight, own.spec = 0.5, dl.MSE() + dl.Huber()
    assert own([3.0], [0.0]) == 5.75


def test_a_trainable_field_is_refused():
    half = torch.nn.Parameter(torch.tensor(0.5))
    for make in (
        lambda: dl.InfoNCE(temperature=half),
        lambda: dl.InfoNCE().replace(temperature=half.exp()),
        lambda: dl.CrossEntropy(class_weights=half.expand(2)),
        lambda: dl.CrossEntropy(class_weights=[half, 1]),
        lambda: dl.InfoNCE(temperature=nnx.Param(jnp.array(0.5))),
        lambda: jax.grad(lambda t: dl.Huber(delta=t)([1.0], [0.0]))(0.5),
    ):
        with pytest.raises(TypeError, match="would freeze"):
            make()
    dl.Huber()(torch.tensor([3.0]), [0.0], delta=half).backward()
    assert half.grad == 2.5


@pytest.mark.parametrize("module", MODULES)
def test_each_term_follows_its_own_mode(module):
    loss = module(dl.ASoftmax(**HEAD).named("a") + dl.ASoftmax(**HEAD).named("b"))
    loss.a.eval()
    loss(X, Y)
    loss.eval()
    loss.b.train()
    loss(X, Y)
    assert loss.get_state() == {"a": {"step": 0}, "b": {"step": 2}}


@pytest.mark.parametrize("module", MODULES)
def test_a_scheduled_field_reaches_the_state(module):
    loss = module(dl.AdaFace(**HEAD))
    loss(X, Y, momentum=1.0)
    assert_close(loss.get_state()["norm_mean"], np.linalg.norm(X, axis=1).mean())


def test_clips_scale_comes_back_from_past_its_cap(backend):
    def slope(keys):
        result = run(backend, dl.CLIP(), np.eye(2), keys, params={"log_scale": [4.7]})
        return result.grads["log_scale"]

    assert_close(slope(1 - np.eye(2)), [100 + 4.7 - math.log(100)])
    assert_close(slope(np.eye(2)), [4.7 - math.log(100)], 1e-4)


def test_coral_starts_with_every_rank_equally_likely():
    spec = dl.CORAL(**HEAD)
    drawn = [spec.init(seed) for seed in (0, jax.random.key(0), torch.Generator())]
    for params in (*drawn, *(module(spec).get_params() for module in MODULES)):
        assert_close(ops.sigmoid(params["bias"]), [0.8, 0.6, 0.4, 0.2])


def test_fields_take_numpy_scalars_and_any_list():
    weights = OmegaConf.create({"three": 3, "weights": [1, "${three}"]}).weights
    for listed in (weights, range(1, 4, 2)):
        assert dl.CrossEntropy(class_weights=listed).class_weights == (1, 3)
    assert dl.Hinge(squared=np.True_).squared is True
    assert dl.MultiMargin(p=np.int64(2)) == dl.MultiMargin(p=2)


def cauchy(prediction, target, scale=1.0):
    return ops.log1p(((prediction - target) / scale) ** 2)


@dl.from_function
def Doubled(prediction, target):
    return 2 * (prediction - target)


def test_a_spec_from_a_function_pickles():
    for spec in (dl.from_function(cauchy)(scale=2), Doubled()):
        assert pickle.loads(pickle.dumps(spec)) == copy.deepcopy(spec) == spec
    partial = dl.from_function(functools.partial(cauchy, scale=2.0))()
    assert_close(pickle.loads(pickle.dumps(partial))([2.0], [0.0]), math.log(2))


def test_a_spec_from_a_lambda_is_summed_and_checked():
    spec = dl.from_function(lambda x, t: (x - t) ** 2)()
    assert (spec + 2 * spec).terms([3.0], [0.0]) == {"Lambda": 9, "Lambda_2": 9}
    dl.testing.check(spec, backends=["torch eager", "jax"], dtypes=["float32"])


def test_a_spec_survives_a_copy_that_sets_each_field_again():
    """Lightning does so to each dataclass among its hyperparameters."""
    spec = dl.Huber(delta=2) + dl.CrossEntropy(class_weights=[1, 2])
    twin = copy.deepcopy(spec)
    for record in (twin, *twin.parts, *twin.children().values()):
        for field in dataclasses.fields(record):
            setattr(record, field.name, copy.deepcopy(getattr(record, field.name)))
    assert twin == spec
