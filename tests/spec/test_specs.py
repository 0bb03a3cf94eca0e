"""Specs as values: fields, sums, scores, counts and the registry."""

import dataclasses
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import dualloss as dl
from dualloss import ops
from dualloss.spec import Divergence
from tests.support.catalogue import CHECKED, HEAD, VARIANTS, name_of, with_reduction
from tests.support.helpers import assert_close, run

RNG = np.random.default_rng
X, Y = dl.CrossEntropy(**HEAD).examples(RNG(0))
CLASSIFIERS = [
    spec for spec in VARIANTS if spec.takes_logits() and not isinstance(spec, Divergence)
]


def test_a_spec_is_a_frozen_hashable_value():
    spec = dl.CrossEntropy(class_weights=np.array([1, 2]), label_smoothing=0)
    twin = dl.CrossEntropy(class_weights=[1.0, 2.0])
    assert {spec, twin, pickle.loads(pickle.dumps(spec))} == {twin}
    assert spec != dl.SoftmaxFocal(class_weights=[1, 2])
    assert dataclasses.replace(spec, z_loss=1) == spec.replace(z_loss=1.0) != spec
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.z_loss = 1


def test_a_subclass_may_change_a_default_without_repeating_its_type():
    class Sharp(dl.SigmoidFocal):
        gamma = 5

    assert Sharp().gamma == 5.0
    with pytest.raises(ValueError, match="gamma"):
        Sharp(gamma=-1)


@pytest.mark.parametrize("spec", VARIANTS, ids=name_of)
def test_repr_rebuilds_the_spec(spec):
    assert eval(repr(spec), vars(dl)) == spec


@pytest.mark.parametrize("spec", CHECKED, ids=name_of)
def test_a_scheduled_field_acts_as_the_field(spec):
    inputs, params = [torch.tensor(x) for x in spec.examples(RNG(0))], spec.init(0)
    fields = {name: 0.7 for name in spec.schedulable()}
    expected = spec.replace(**fields)(*inputs, params=params)
    assert_close(spec(*inputs, params=params, **fields), expected, 1e-10)


def test_a_scheduled_array_out_of_range_never_trains():
    x, y = np.zeros((2, 3), np.float32), np.arange(2)
    with pytest.raises(ValueError, match=r"label_smoothing must be in \[0, 1\], got 2"):
        dl.CrossEntropy()(x, y, label_smoothing=torch.tensor(2.0))
    assert np.isnan(jax.jit(lambda gamma: dl.SoftmaxFocal()(x, y, gamma=gamma))(-1.0))


def test_a_scheduled_field_may_sit_on_its_bound():
    spec, x = dl.ArcFace(**HEAD), torch.ones(1, 8)
    actual = spec(x, [0], params=spec.init(0), margin=np.pi)
    assert_close(actual, spec.replace(margin=np.pi)(x, [0], params=spec.init(0)))


@pytest.mark.parametrize("spec", CLASSIFIERS, ids=name_of)
def test_one_hot_targets_and_given_logits_change_nothing(spec):
    (x, y), params = spec.examples(RNG(0)), spec.init(0)
    expected = run("torch eager", spec, x, y, params=params, dtype="float64")
    one_hot = np.eye(spec.n_classes or spec.classes_for(x.shape[1]))[y]
    actual = run("torch eager", spec, x, one_hot, params=params, dtype="float64")
    assert_close(actual.loss, expected.loss, 1e-10)
    assert_close(actual.grad, expected.grad, 1e-10)
    logits = spec.get_logits(x, params=params)
    assert_close(spec(x, y, logits=logits, params=params), spec(x, y, params=params), 1e-10)
    if not isinstance(spec, dl.CenterLoss):  # it reads the centres themselves
        assert not np.allclose(spec(x, y, logits / 2, params=params), spec(x, y, params=params))


def test_a_mixed_target_gives_the_mixed_loss():
    spec = dl.ArcFace(**HEAD)
    params, other = spec.init(0), np.roll(Y, 1)
    mixed = spec(X, 0.3 * np.eye(5)[Y] + 0.7 * np.eye(5)[other], params=params)
    assert_close(
        mixed, 0.3 * spec(X, Y, params=params) + 0.7 * spec(X, other, params=params), 1e-10
    )


@pytest.mark.parametrize("soft", [False, True])
def test_lazy_logits_match_their_matrix(backend, soft):
    class Lazy(dl.Classifier):
        def formula(self, z):
            z = (1 + -z / 2).with_target(ops.tanh(z.target)) * ops.norm(z.embeddings) - 3
            return self.finish(z)

        def finish(self, z):
            return z.cross_entropy() + z.logsumexp() + z.cross_entropy_against(0.5)

    class Built(Lazy):
        def finish(self, z):
            total = ops.logsumexp(z.matrix)
            return 2 * total - z.target - 0.5 * ops.sum(ops.log_softmax(z.matrix), -1)

    y, params = np.eye(5)[Y] if soft else Y, Lazy(**HEAD).init(0)
    actual = run(backend, Lazy(**HEAD), X, y, params=params, dtype="float64")
    expected = run("torch eager", Built(**HEAD), X, Y, params=params, dtype="float64")
    for name in ("embeddings", "weight", "bias"):
        assert_close(actual.grads[name], expected.grads[name], 1e-10)


def test_score_rules():
    two, three = np.array([[1.0, 4]]), np.array([[1.0, 4, 9]])
    assert dl.CrossEntropy().get_score(two) == 3
    assert dl.CrossEntropy(bonafide_label=0).get_score(two) == -3
    assert dl.CrossEntropy(score_rule="bonafide").get_score(two) == 4
    assert dl.CrossEntropy(bonafide_label=2).get_score(three) == 9
    assert (dl.CrossEntropy(score_rule="all").get_score(three) == three).all()
    params, x = {"weight": 7 * np.eye(2)}, [[3.0, 4]]
    assert_close(dl.AMSoftmax(embedding_dim=2).get_logits(x, params=params), [[0.6, 0.8]])
    assert_close(
        dl.AMSoftmax(embedding_dim=2, score_rule="scaled").get_score(x, params=params), [6]
    )
    assert_close(dl.ASoftmax(embedding_dim=2, score_rule="scaled").get_score(x, params=params), [1])
    assert_close(dl.OCSoftmax(embedding_dim=2).get_score(x, params={"weight": [[0, 2.0]]}), [0.8])


def test_a_sum_is_its_weighted_terms():
    linear, angular = dl.CrossEntropy(**HEAD), dl.ArcFace(**HEAD)
    spec = (2 * linear + angular + linear) / 4
    params = spec.init(0)
    terms = spec.terms(X, Y, params=params, margin=0.2)
    assert list(terms) == list(params) == ["CrossEntropy", "ArcFace", "CrossEntropy_2"]
    assert terms["ArcFace"] == angular(X, Y, params=params["ArcFace"], margin=0.2)
    assert_close(
        spec(X, Y, params=params, margin=0.2), np.dot([0.5, 0.25, 0.25], [*terms.values()])
    )
    only = {"CrossEntropy": 0.0, "CrossEntropy_2": 0.0, "ArcFace": 1.0}
    assert_close(spec(X, Y, params=params, weights=only, margin={"ArcFace": 0.2}), terms["ArcFace"])
    first = linear.get_score(X, params=params["CrossEntropy"])
    assert (spec.get_score(X, params=params) == first).all()
    assert 1 * linear == sum([linear]) == linear
    assert eval(repr(spec), vars(dl)) == spec


def test_terms_read_their_own_inputs_masks_and_counts():
    spec = dl.MSE().named("pixels", input="image") + dl.MAE().named("features", input="deep")
    x, y = {"image": [1.0, 5], "deep": [3.0]}, {"image": [0.0, 0], "deep": [0.0]}
    mask = {"image": [True, False]}
    assert spec.terms(x, y, mask=mask) == {"pixels": 1, "features": 3}
    assert spec.count(y) == {"pixels": 2, "features": 1}
    assert spec(x, y, mask=mask, normalizer=spec.count(y)) == 3.5


@pytest.mark.parametrize("spec", VARIANTS, ids=name_of)
def test_count_is_the_denominator_of_the_mean(spec):
    spec = with_reduction(spec, "mean")
    inputs, params = spec.examples(RNG(0)), spec.init(0)
    size = len(inputs[0])
    options = {"mask": np.arange(size) != 1, "sample_weight": np.arange(1.0, size + 1)}
    if not spec.is_mean():
        with pytest.raises(ValueError, match="no mean over examples"):
            spec(*inputs, params=params, normalizer=3)
        return
    count = spec.count(inputs[spec.target_index], **options)
    halves = [
        spec(
            *(x[half] for x in inputs),
            params=params,
            normalizer=count,
            **{k: v[half] for k, v in options.items()},
        )
        for half in (slice(size // 2), slice(size // 2, None))
    ]
    assert_close(sum(halves), spec(*inputs, params=params, **options), 1e-10)


def test_count_tells_labels_from_one_hot_rows_or_asks():
    spec, one_hot = dl.CrossEntropy(), np.eye(3, dtype=int)[[0, 2]]
    assert spec.count([[0, 2, -100], [1, 1, 1]]) == 5
    assert spec.count(one_hot * 1.0) == spec.count(one_hot, one_hot=True) == 2
    assert spec.count(one_hot, one_hot=False) == 6
    for doubtful in (one_hot, [[0.0, 2, 1]], [[0.0, 1], [0, 0]], [[0, 1], [0, 0]]):
        with pytest.raises(ValueError, match="one_hot="):
            spec.count(doubtful)


def test_from_function_with_feature_axes():
    @dl.from_function(feature_axes=1)
    def Distance(a, b, *, gain: float):
        return gain * ops.norm(a - b)

    a, b = np.array([[3.0, 4], [np.nan, 0]]), np.zeros((2, 2))
    assert Distance(gain=2)(a, b, mask=[1, 0], normalizer=Distance(gain=2).count(b)) == 5
    dl.testing.check(Distance(gain=2), dtypes=["float32"], backends=["torch eager", "jax"])


def test_registry():
    def define():
        @dl.register_loss("TestOnly")
        class TestOnly(dl.MSE): ...

        return TestOnly

    define()
    again = define()
    assert "testonly" in dl.LOSS_REGISTRY
    assert dl.build({"type": "TestOnly"}) == again()
    with pytest.raises(ValueError, match="replace=True"):
        dl.register_loss("TESTONLY")(dl.MAE)
    assert dl.build({"type": "TestOnly"}) == again()


def test_build():
    assert dl.build([{"type": "FocalLoss", "weight": 1}]).alpha == 0.25
    assert dl.build({"type": "AngularMarginLoss", "embedding_dim": 4}) == dl.AMSoftmax(
        embedding_dim=4
    )
    config = [{"type": "MSE", "weight": 2, "name": "l2", "input": "x"}, {"type": "mae"}]
    assert dl.build(config) == 2 * dl.MSE().named("l2", input="x") + dl.MAE()


Z, WITH_HEAD = np.zeros, dl.CrossEntropy(embedding_dim=4)
ERRORS = [
    (lambda: dl.SupCon()(jnp.ones((2, 3)), [0, 2**32]), "labels must fit in 32 bits"),
    (lambda: dl.Perceptual(layer_weights=[1])({"a": Z(1)}, {"a": Z(1)}), "JAX reorders a dict"),
    (lambda: dl.Hinge()([1.0], [0]), "Hinge: target must be 1 or -1, got 0.0"),
    (lambda: dl.GaussianNLL()(Z(2), Z(2), [1, -1]), "variance must be at least 0"),
    (lambda: dl.GaussianNLL()(Z((2, 2)), Z((2, 2)), Z(2)), "variance must have the shape"),
    (lambda: dl.PoissonNLL()([0.0], [-1]), "target must be at least 0"),
    (lambda: dl.Distillation()(Z((2, 3)), [0, 1]), "targets must have a class axis"),
    (lambda: dl.Distillation(class_weights=[1, 2]), "class_weights"),
    (lambda: dl.GeneralizedDice(class_weights=[1, 2]), "class_weights"),
    (lambda: dl.CTC()(Z((3, 1, 2)), [[0]], [3], [1]), "other than blank, got 0"),
    (lambda: dl.CTC()(Z((3, 1, 2)), [[1]], [4], [1]), "input_lengths must be whole numbers"),
    (lambda: dl.CTC()(Z((1, 3, 2)), [[1]], [3], [1]), "is batch_first right?"),
    (lambda: dl.CTC()(Z((3, 1, 2)), [1, 1], [3], [1]), "sum to the targets' length"),
    (lambda: dl.CORN().count([0, 1]), "n_classes must be set"),
    (lambda: dl.InfoNCE()(Z((2, 3)), Z((4, 3))), "keys must have the shape of queries"),
    (lambda: dl.SupCon()(Z((2, 2, 3)), [0, 1]), "[batch, dimension]"),
    (lambda: dl.SupCon()(Z((2, 3)), [0, 0.5]), "labels must be whole numbers"),
    (lambda: dl.Contrastive()(Z((1, 3)), Z((1, 3)), [-1]), "target must be 1 or 0"),
    (lambda: dl.MSSSIM()(Z((1, 3, 64, 64)), Z((1, 3, 64, 64))), "needs 161 pixels"),
    (lambda: dl.Perceptual()([Z((1, 2))] * 2, [Z((1, 2))]), "target must have the maps"),
    (lambda: dl.Dice(activation="softmax")(Z((2, 1, 4)), Z((2, 4))), "a single class"),
    (
        lambda: dl.from_function(lambda a, b: ops.mean(a - b, -1))()(Z((3, 1)), Z(3)),
        "not broadcast",
    ),
    (lambda: dl.Huber()(Z(2), Z(2), delta=np.float64(-1)), "above 0, got"),
    (lambda: dl.MSE()(Z(2), Z(2), mask={"a": Z(2)}), "mask must be one array"),
    (lambda: WITH_HEAD(Z((1, 4)), [0], params=Z((2, 4))), "params must be a dict"),
    (lambda: (dl.MSE() + dl.MAE())(Z(2), Z(2), normalizer={"MSE": 2}), "an entry for MAE"),
    (lambda: dl.Huber(delta=0), "Huber: delta must be a number above 0, got 0"),
    (lambda: dl.Huber(delta=float("nan")), "got nan"),
    (lambda: dl.MSE(reduction="avg"), "'mean' or 'sum' or 'none', got 'avg'"),
    (lambda: dl.ArcFace(embedding_dim=4, margin=28.6), "margin must be a number of radians"),
    (lambda: dl.ArcFace(), "ArcFace: embedding_dim must be set"),
    (lambda: dl.ASoftmax(embedding_dim=4, margin=2.5), "whole number"),
    (lambda: dl.CrossEntropy(embedding_dim=4, class_weights=[1, 2, 3]), "each of the 2 classes"),
    (lambda: dl.CrossEntropy(embedding_dim=4, bonafide_label=2), "bonafide_label"),
    (lambda: dl.CrossEntropy(class_weights=[1, 2])(Z((1, 3)), [0]), "each of the 3 classes"),
    (lambda: dl.CrossEntropy()(Z((4, 3)), Z((4, 2))), "(4, 3) and the targets' shape is (4, 2)"),
    (lambda: dl.CrossEntropy()(Z((2, 3, 3)), Z((2, 3))), "set class_axis=1 or class_axis=-1"),
    (lambda: dl.CrossEntropy(class_axis=2)(Z((2, 3)), Z(2)), "class_axis is 2"),
    (lambda: WITH_HEAD(Z((1, 4)), [0]), "pass params=spec.init(seed)"),
    (lambda: WITH_HEAD(Z((1, 5)), [0], params=WITH_HEAD.init(0)), "embedding_dim is 4"),
    (
        lambda: WITH_HEAD(Z((1, 4)), [0], params={"weight": Z((4, 2)), "bias": Z(2)}),
        "(2, 4), got (4, 2)",
    ),
    (lambda: WITH_HEAD(Z((1, 4)), [0], logits=Z((1, 3))), "logits must have the shape"),
    (lambda: dl.MSE()(Z((2, 3)), Z((2, 3)), mask=Z(3)), "mask must have the shape (2, 3)"),
    (lambda: dl.MSE()(Z(2), Z(2), mask=[0, -np.inf]), "mask must hold 0 or 1, got -inf"),
    (lambda: dl.MSE()(Z(2), Z(2), sample_weight=[1, -1]), "sample_weight must be at least 0"),
    (lambda: dl.MSE(reduction="sum")(Z(2), Z(2), normalizer=2), "reduction must be 'mean'"),
    (lambda: dl.MSE()(Z(2)), "MSE takes 2 inputs (prediction, target), got 1"),
    (lambda: dl.MSE()(Z(2), ["a", "b"]), "MSE: target must be an array of real numbers"),
    (lambda: dl.MSE()(torch.zeros(2), jnp.zeros(2)), "expected arrays of one framework"),
    (lambda: dl.MSE().get_score(Z(2)), "no logits or scores"),
    (lambda: dl.Huber()(Z(2), Z(2), detla=1), "the fields that a call can set are: delta"),
    (lambda: dl.Huber()(Z(2), Z(2), delta=-1), "delta must be a number above 0"),
    (lambda: dl.Dice()([2.0], [1]), "set `activation` to pass logits"),
    (lambda: dl.SSIM()(Z((1, 3, 8, 8)), Z((1, 3, 8, 8))), "each spatial axis needs 11 pixels"),
    (lambda: dl.SSIM()(Z((1, 12, 12, 12)), Z((1, 12, 12, 12))), "set channel_axis"),
    (
        lambda: dl.from_function(lambda a, b: a - b)()(Z((3, 1)), Z(3)),
        "the formula returned, (3, 3)",
    ),
    (lambda: dl.from_function(lambda a, b: ops.mean(a - b))()(Z(3), Z(3)), "for each example"),
    (lambda: dl.MSE().named("a") + dl.MAE().named("a"), "unique identifier"),
    (lambda: dl.MSE(reduction="none") + dl.MAE(), "for all terms of a sum"),
    (lambda: dl.torch.Loss(dl.MSE), "as in MSE()"),
    (lambda: dl.torch.Loss(dl.MSE().named("train")), "attribute of the module"),
    (lambda: dl.nnx.Loss(WITH_HEAD), "pass rngs="),
    (lambda: dl.build({"type": "Hubber"}), "nearest valid name is 'Huber'"),
    (lambda: dl.build({"type": "Huber", "detla": 1}), "nearest valid name is 'delta'"),
]


@pytest.mark.parametrize(("mistake", "message"), ERRORS, ids=[message for _, message in ERRORS])
def test_errors_name_the_cause(mistake, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        mistake()
