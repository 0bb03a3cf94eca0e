"""The lowerings behave as native modules do."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import linen, nnx

import dualloss as dl
from dualloss import tuning
from tests.support.catalogue import HEAD
from tests.support.helpers import assert_close

SPEC = 0.5 * dl.ASoftmax(**HEAD, lambda_max=9).named("angular") + dl.CrossEntropy(**HEAD)
X, Y = SPEC.examples(np.random.default_rng(0))
X = X.astype(np.float32)


class Smoothed(dl.Pointwise):
    def state_variables(self):
        return {"level": 1.0}

    def next_state(self, call):
        return {"level": 0.999 * self.state["level"]}

    def formula(self, prediction, target):
        return self.state["level"] * (prediction - target)


def test_torch_state_dict_round_trip():
    loss, fresh = dl.torch.Loss(SPEC), dl.torch.Loss(SPEC)
    loss(X, Y)
    keys = ["angular.weight", "angular.step", "CrossEntropy.weight", "CrossEntropy.bias"]
    assert list(loss.state_dict()) == keys
    fresh.load_state_dict(loss.state_dict())
    for twin in (fresh, copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))):
        assert twin.spec == SPEC
        assert twin.eval()(X, Y) == loss.eval()(X, Y)


def test_torch_state_advances_once_a_training_call():
    loss = dl.torch.Loss(SPEC)
    first, second = loss(X, Y), loss(X, Y)
    (first + second).backward()
    loss.terms(X, Y)
    loss.get_score(X)
    loss(X, Y, state=loss.get_state())
    with pytest.raises(ValueError, match="targets"):
        loss(X, Y + 5)
    assert loss.eval()(X, Y) == second != first
    assert loss.angular.step == 2


def test_torch_state_stays_in_float32():
    loss = dl.torch.Loss(Smoothed()).bfloat16()
    loss(torch.ones(1), torch.ones(1))
    assert_close(loss.level, 0.999)


def test_torch_meta_device():
    with torch.device("meta"):
        loss = dl.torch.Loss(SPEC)
        assert loss(torch.empty(6, 8), torch.empty(6, dtype=torch.long)).is_meta
    loss.to_empty(device="cpu").reset_parameters()
    assert loss.angular.step == 0
    assert loss.double()(X, Y).dtype == torch.float64


@pytest.mark.parametrize("blocks", [None, 2])
def test_torch_autocast_rounds_only_the_heads_operands(blocks):
    loss, x = dl.torch.Loss(dl.ArcFace(**HEAD)), torch.tensor(X)
    with tuning.override(block_columns=blocks), torch.autocast("cpu", torch.bfloat16):
        value = loss(x, Y)
        value.backward()
    rounded = loss.weight.detach().bfloat16().double().requires_grad_()
    expected = loss.spec(x.bfloat16().double(), Y, params={"weight": rounded})
    expected.backward()
    assert value.dtype == torch.float32
    assert_close(value, expected)
    assert_close(loss.weight.grad, rounded.grad, 1e-2)


def test_torch_weights_can_be_tied():
    embedding, loss = (
        torch.nn.Embedding(5, 8),
        dl.torch.Loss(dl.CrossEntropy(**HEAD, use_bias=False)),
    )
    loss.weight = embedding.weight
    assert_close(loss.get_logits(X), torch.tensor(X) @ embedding.weight.T)


def test_nnx_jit_split_merge_and_modes():
    loss = dl.nnx.Loss(SPEC, rngs=nnx.Rngs(0))
    train = nnx.jit(nnx.value_and_grad(lambda loss: loss(X, Y)))
    train(loss)
    value, grads = train(loss)
    assert grads["angular"]["weight"].shape == (5, 8)
    assert nnx.view(loss, use_running_average=True)(X, Y) == pytest.approx(value)
    loss.eval()
    for twin in (
        nnx.merge(*nnx.split(loss)),
        copy.deepcopy(loss),
        pickle.loads(pickle.dumps(loss)),
    ):
        assert_close(twin(X, Y), value)
        assert twin.angular.step[...] == 2
    loss.train()
    loss(X, Y)
    assert loss.angular.step[...] == 3


def test_linen_inside_a_model():
    class Model(linen.Module):
        @linen.compact
        def __call__(self, x, y):
            return dl.linen.Loss(SPEC, name="loss")(linen.Dense(8)(x), y)

    variables = Model().init(jax.random.key(0), X, Y)
    assert variables["batch_stats"]["loss"]["angular"]["step"] == 0
    assert jax.tree.map(jnp.shape, variables["params"]["loss"]) == jax.tree.map(
        np.shape, SPEC.init(0)
    )
    value, changed = jax.jit(lambda v: Model().apply(v, X, Y, mutable="batch_stats"))(variables)
    assert changed["batch_stats"]["loss"]["angular"]["step"] == 1
    assert_close(Model().apply(variables | changed, X, Y), value)


@pytest.mark.parametrize(
    ("cls", "bound"), [(dl.CrossEntropy, 1 / 200**0.5), (dl.ArcFace, (6 / 500) ** 0.5)]
)
def test_every_backend_draws_from_one_distribution(cls, bound):
    spec, key = cls(embedding_dim=200, n_classes=300), jax.random.key(0)
    draws = [
        spec.init(0),
        spec.init(key),
        spec.init(torch.Generator()),
        dl.torch.Loss(spec).requires_grad_(False).get_params(),
        dl.nnx.Loss(spec, rngs=nnx.Rngs(0)).get_params(),
        dl.linen.Loss(spec).init(key, np.ones((1, 200), "f"), [0])["params"],
    ]
    for params in draws:
        weight = np.asarray(params["weight"])
        assert (weight.shape, weight.dtype) == ((300, 200), np.float32)
        assert_close(
            [weight.min(), weight.max(), weight.std()], bound * np.r_[-1, 1, 3**-0.5], 1e-2
        )


@pytest.mark.parametrize("blocks", [None, 2])
def test_jax_transforms(blocks):
    spec = dl.CrossEntropy(**HEAD)
    params = spec.init(jax.random.key(0))

    def loss(params, x):
        return spec(x, Y, params=params)

    def plain(params, x):
        return -jax.nn.log_softmax(x @ params["weight"].T + params["bias"])[np.arange(6), Y].mean()

    transforms = [
        lambda f: jax.jacfwd(f)(params, X),
        lambda f: jax.hessian(f, 1)(params, X),
        lambda f: jax.vmap(jax.grad(f), (None, 0))(params, jnp.stack([X, X / 2])),
        lambda f: jax.grad(jax.checkpoint(f))(params, X),
    ]
    with tuning.override(block_columns=blocks), jax.default_matmul_precision("highest"):
        for transform in transforms:
            jax.tree.map(assert_close, transform(loss), transform(plain))


def test_jax_traces_once_for_all_values_of_a_scheduled_field():
    traces = []

    @dl.from_function
    def Scaled(x, y, gain=1.0):
        traces.append(gain)
        return gain * (x - y)

    assert [Scaled()(jnp.ones(2), jnp.zeros(2), gain=gain) for gain in (1, 2.0, 3.5)] == [1, 2, 3.5]
    assert len(traces) == 1


def test_jax_strict_promotion_settings_do_not_reach_the_formulas():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        value = SPEC(jnp.asarray(X), Y, params=SPEC.init(0))
    assert_close(value, SPEC(X, Y, params=SPEC.init(0)))


def test_nnx_variables_serve_as_arrays():
    loss = dl.nnx.Loss(dl.CrossEntropy(**HEAD), rngs=nnx.Rngs(0))
    pure = nnx.grad(lambda params: loss.spec(X, Y, params=params))(nnx.state(loss, nnx.Param))
    assert_close(pure["weight"][...], nnx.grad(lambda loss: loss(X, Y))(loss)["weight"][...])
