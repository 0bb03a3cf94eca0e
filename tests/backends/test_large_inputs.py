"""Paths that start only past some size, against float64."""

import jax
import numpy as np
import pytest
import torch

import dualloss as dl
from dualloss import ops, tuning
from tests.support.catalogue import name_of
from tests.support.helpers import assert_close, run

RNG = np.random.default_rng


def normal(*shape):
    return RNG(shape).standard_normal(shape, np.float32)


def labels(classes, *shape):
    return RNG(0).integers(classes, size=shape)


def extreme(x):
    return x * np.resize(np.float32([1, 1e25, 1e-25, 0]), len(x))[:, None]


CASES = [
    (dl.BCE(), 9 * normal(259, 261), RNG(0).random((259, 261), np.float32)),
    (dl.LogCosh(), normal(259, 261), normal(261, 259).T),
    (dl.CrossEntropy(), normal(259, 261), labels(261, 259)),
    (dl.CrossEntropy(label_smoothing=0.1), normal(259, 261), ops.softmax(normal(261, 259).T)),
    (dl.Dice(activation="softmax") + dl.CrossEntropy(), normal(5, 7, 43, 45), labels(7, 5, 43, 45)),
    (dl.Lovasz(), labels(9, 901, 5).T.astype(np.float32) / 8, labels(2, 5, 901)),
    (dl.CosineEmbedding(), normal(999, 67), normal(67, 999).T, 2.0 * labels(2, 999) - 1),
    (dl.CosineEmbedding(), extreme(normal(999, 67)), normal(67, 999).T, 2.0 * labels(2, 999) - 1),
    (dl.NTXent(), normal(517, 67), labels(99, 517)),
    (dl.CTC(batch_first=True), normal(3, 9, 40), 1 + labels(2, 3, 4), [9, 3, 8], [4, 1, 3]),
]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("case", CASES, ids=[name_of(case[0]) for case in CASES])
def test_backends_agree(case, masked):
    spec, x, *others = case
    options = {"mask": np.arange(len(x)) % 3 != 1} if masked else {}
    if masked:
        x = np.where(options["mask"].reshape(-1, *[1] * (x.ndim - 1)), x, np.nan)
    expected = run("torch eager", spec, x, *others, dtype="float64", **options)
    assert_close(spec(x, *others, **options), expected.loss)
    for backend in ("jax", "torch fused"):
        actual = run(backend, spec, x, *others, **options)
        assert_close(actual.loss, expected.loss)
        assert_close(actual.grad, expected.grad, 1e-4)


def test_ctc_over_few_of_many_classes_has_torchs_gradient():
    spec, x, *others = CASES[-1]
    x, others = torch.tensor(x, requires_grad=True), [torch.tensor(a) for a in others]
    expected = torch.nn.functional.ctc_loss(x.log_softmax(2).transpose(0, 1), *others)
    assert_close(*(torch.autograd.grad(loss, x)[0] for loss in (spec(x, *others), expected)))


def test_a_traced_product_has_the_gradients_of_a_plain_one():
    spec, pair = dl.SigLIP(), [normal(517, 67), normal(67, 517).T]
    expected = run("torch eager", spec, *pair, params=spec.init(0), dtype="float64").grads
    pair = [torch.tensor(x, requires_grad=True) for x in pair]
    with tuning.override(fuse="always", inductor=False):
        spec(*pair, params=spec.init(0)).backward()
    assert_close(pair[0].grad, expected["queries"], 1e-4)
    assert_close(pair[1].grad, expected["keys"], 1e-4)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2)])
def test_every_entry_reaches_a_folded_reduction_once(axis):
    x = RNG(0).integers(9, size=(7, 131, 133)).astype(np.float32)
    assert np.array_equal(jax.jit(lambda x: ops.sum(x, axis))(x), x.sum(axis))
    x[-1, -1, -1] = -1
    assert np.array_equal(jax.jit(lambda x: ops.all(x >= 0, axis))(x), (x >= 0).all(axis))


def test_second_derivatives_and_vmap_of_large_jax_calls():
    x, y, spec = normal(2, 7, 71, 73), labels(7, 2, 71, 73), dl.Dice(activation="softmax")
    direction = normal(73, 71, 7, 2).T
    pair = torch.tensor(x).double(), torch.tensor(direction).double()
    expected = torch.autograd.functional.hvp(lambda x: spec(x, y), *pair)[1]
    gradient = jax.grad(lambda x: spec(x, y))
    assert_close(jax.jvp(gradient, (x,), (direction,))[1], expected, 1e-4)
    assert_close(jax.vmap(gradient)(np.stack([-x, x]))[1], gradient(x))


def test_numpys_choice_and_order_on_large_arrays():
    x = np.resize(np.float32([2, -0.0, np.nan, 0, -np.inf, -1, np.inf, -np.nan, 2]), (3, 2000))
    assert np.array_equal(ops.argsort(x), np.argsort(x, kind="stable"))
    for condition in (x > 0, np.True_, np.zeros((3, 1), bool)):
        for pair in ((x, 0.5), (x[0], x), (x.astype(float), x[:, :1]), (np.arange(2000), 3)):
            actual, expected = ops.where(condition, *pair), np.where(condition, *pair)
            assert (actual.shape, actual.tobytes()) == (expected.shape, expected.tobytes())


def test_an_unreduced_numpy_loss_is_never_its_input():
    spec = dl.from_function(lambda a, b: ops.where(a > b, a, b))(reduction="none")
    x = np.ones(5000, np.float32)
    assert not np.shares_memory(spec(x, 0 * x), x)


def test_vectors_that_vary_over_different_mesh_axes():
    spec, *inputs = CASES[6]
    mesh, rows, whole = jax.sharding.Mesh(jax.devices()[:1], "d"), jax.P("d"), jax.P()
    split = jax.shard_map(
        lambda *x: spec(*x, over="d"), mesh=mesh, in_specs=(rows, whole, rows), out_specs=whole
    )
    assert_close(jax.jit(split)(*inputs), spec(*inputs))


@pytest.mark.parametrize(
    "spec", [dl.BCE(), dl.CrossEntropy(), dl.ArcFace(embedding_dim=8, n_classes=40)], ids=name_of
)
def test_jax_exports_with_any_batch_size(spec):
    inputs, (batch,) = spec.examples(RNG(0)), jax.export.symbolic_shape("batch")
    inputs, params = [jax.numpy.asarray(x) for x in inputs], spec.init(0)
    types = [jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for x in inputs]
    exported = jax.export.export(jax.jit(lambda *x: spec(*x, params=params)))(*types)
    assert_close(exported.call(*inputs), spec(*inputs, params=params))
