"""Seeded searches over shapes, strides, dtypes, masks and fields."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import dualloss as dl
from dualloss import tuning
from tests.support.catalogue import VARIANTS, with_reduction
from tests.support.helpers import assert_close, run

seeds = st.integers(0, 2**16)
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)
reductions = st.sampled_from(["mean", "sum", "none"])
fuse = st.sampled_from(["never", "never", "never", "always"])


def strided(x, rng):
    """The same values, in a random axis order and with gaps."""
    order = rng.permutation(x.ndim).tolist()
    gapped = torch.stack([x.permute(order)] * 2, -1)[..., 0]
    return gapped.permute(np.argsort(order).tolist())


@given(
    seeds,
    shapes,
    st.integers(2, 6),
    reductions,
    st.sampled_from([0, 0.3]),
    st.booleans(),
    fuse,
    st.sampled_from([torch.long, torch.int16, torch.uint8, torch.float32]),
)
@settings(max_examples=60)
def test_cross_entropy_is_torchs(
    seed, shape, classes, reduction, smoothing, last, fuse, label_dtype
):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.normal(0, 5, (shape[0], classes, *shape[1:])), requires_grad=True)
    y = torch.tensor(rng.choice([*range(classes), 99], shape))
    y.view(-1)[0] = 0
    weights = rng.uniform(0.1, 2, classes)
    fields = {"reduction": reduction, "label_smoothing": smoothing, "ignore_index": 99}
    spec = dl.CrossEntropy(class_weights=weights, class_axis=-1 if last else 1, **fields)
    with tuning.override(fuse=fuse, inductor=False):
        actual = spec(
            strided(x.movedim(1, -1) if last else x, rng), strided(y, rng).to(label_dtype)
        )
    expected = F.cross_entropy(x, y, torch.tensor(weights), **fields)
    assert_close(actual, expected, 1e-10)
    assert_close(*(torch.autograd.grad(loss.sum(), x)[0] for loss in (actual, expected)), 1e-10)


@given(
    seeds,
    shapes,
    st.floats(0, 4),
    st.none() | st.floats(0, 1),
    fuse,
    st.sampled_from([torch.float64, torch.float32, torch.bfloat16, torch.float16]),
)
@settings(max_examples=60)
def test_a_mask_selects_entries(seed, shape, gamma, alpha, fuse, dtype):
    rng = np.random.default_rng(seed)
    spec, mask = dl.SigmoidFocal(gamma=gamma, alpha=alpha), torch.tensor(rng.random(shape) < 0.7)
    x, t = torch.tensor(rng.normal(0, 5, shape)).to(dtype), torch.tensor(rng.random(shape) < 0.5)
    with tuning.override(fuse=fuse, inductor=False):
        actual = spec(strided(x.where(mask, torch.nan), rng), t, mask=strided(mask, rng))
    assert actual.dtype == torch.promote_types(dtype, torch.float32)
    assert_close(actual, spec(x[mask].double().numpy(), t[mask].numpy()))


@given(seeds, st.sampled_from(VARIANTS))
@settings(max_examples=300)
def test_masking_examples_is_leaving_them_out(seed, spec):
    rng = np.random.default_rng(seed)
    spec, inputs, params = with_reduction(spec, "mean"), spec.examples(rng), spec.init(seed)
    mask = rng.random(len(inputs[0])) < 0.7
    kept = spec(*(x[mask] for x in inputs), params=params)
    assert_close(spec(*inputs, params=params, mask=mask), kept, 1e-10)


@given(
    seeds,
    shapes,
    st.integers(1, 9),
    st.integers(2, 12),
    st.integers(1, 13),
    st.sampled_from([dl.CrossEntropy, dl.SoftmaxFocal, dl.ArcFace, dl.ASoftmax]),
    st.sampled_from([0, 2**20]),
    st.sampled_from([*["torch eager"] * 11, "jax"]),
)
@settings(max_examples=60)
def test_blocks_change_nothing(seed, shape, dim, classes, width, cls, kept_bytes, backend):
    rng = np.random.default_rng(seed)
    spec = cls(embedding_dim=dim + 1, n_classes=classes, class_axis=-1)
    x, y = rng.normal(size=(*shape, dim + 1)), rng.choice([*range(classes), -100], shape)
    options = {"params": spec.init(seed), "dtype": "float64"}
    with tuning.override(block_columns=width, kept_bytes=kept_bytes):
        actual = run(backend, spec, x, y, **options)
    expected = run("torch eager", spec, x, y, **options)
    assert_close(actual.loss, expected.loss, 1e-10)
    for name, grad in expected.grads.items():
        assert_close(actual.grads[name], grad, 1e-9)


@given(seeds, st.integers(1, 3), st.integers(1, 2), st.integers(0, 3))
@settings(max_examples=30)
def test_ssim_ignores_layout_and_a_mask_is_a_crop(seed, dimensions, channels, border):
    rng, spec = np.random.default_rng(seed), dl.SSIM(window_size=3)
    x, y = rng.random((2, 2, channels, *[7] * dimensions))
    mask = np.broadcast_to(np.arange(7) >= border, x.shape)
    expected = spec(x[..., border:], y[..., border:])
    assert_close(spec(np.where(mask, x, np.nan), y, mask=mask), expected, 1e-10)
    x, y, mask = (np.moveaxis(a, 1, -1) for a in (x, y, mask[:, :1]))
    assert_close(spec(x, y, mask=mask), expected, 1e-10)


@given(seeds, st.booleans(), st.booleans(), st.sampled_from(["sigmoid", "softmax"]))
@settings(max_examples=30)
def test_overlap_takes_labels_or_one_hot_in_either_layout(seed, per_sample, background, activation):
    rng = np.random.default_rng(seed)
    spec = dl.Dice(activation=activation, per_sample=per_sample, include_background=background)
    x, y, mask = (
        rng.normal(size=(2, 3, 4, 5)),
        rng.integers(3, size=(2, 4, 5)),
        rng.random((2, 4, 5)) < 0.7,
    )
    expected = spec(x, np.where(mask, y, -100))
    assert_close(spec(x, y, mask=mask[:, None]), expected, 1e-10)
    last = spec.replace(class_axis=-1)
    assert_close(last(np.moveaxis(x, 1, -1), np.eye(3)[y], mask=mask), expected, 1e-10)
