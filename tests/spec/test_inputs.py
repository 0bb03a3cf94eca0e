"""Inputs as people have them are taken; those that cannot mean what they would be taken for not."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jax.experimental import checkify

import dualloss as dl
from tests.support.catalogue import CHECKED, HEAD, name_of
from tests.support.helpers import assert_close, normal, run

Z = np.zeros
GREY = np.full((1, 1, 11, 11), 2, np.uint8)
MASKED = np.ma.array([1.0, 9], mask=[False, True])


def half(values):
    return torch.tensor(values).bfloat16()


REFUSED = [
    (lambda: dl.SSIM()(GREY, 2 * GREY), "within data_range"),
    (lambda: dl.SSIM()(GREY / 255, GREY), "target must lie within data_range"),
    (lambda: dl.MSSSIM()(Z((1, 128, 192)), Z((1, 128, 192))), "channel_axis"),
    (lambda: dl.MSSSIM()(Z((1, 64, 161, 161)), Z((1, 64, 161, 161))), "channel_axis"),
    (lambda: dl.SSIM()(Z((1, 8, 192)), Z((1, 8, 192))), "could be grey images"),
    (lambda: dl.CrossEntropy()(normal(1, 1000), half([257])), "up to 999, such as int64"),
    (lambda: dl.CrossEntropy()(Z((1, 300)), np.uint8([7])), "got uint8"),
    (lambda: dl.Dice(class_axis=1)(Z((1, 3)), [True]), "got bool"),
    (lambda: dl.SupCon()(normal(2, 3), half([256, 257])), "bfloat16 rounds whole numbers"),
    (lambda: dl.SupCon()(Z((2, 3)), np.float32([0, 2**24 + 1])), "float32 rounds whole numbers"),
    (lambda: dl.CTC()(Z((3, 1, 300)), half([[257]]), [3], [1]), "targets must have a dtype"),
    (lambda: dl.CTC()(Z((300, 1, 3)), [[1]], half([257]), [1]), "input_lengths must have a dtype"),
    (lambda: dl.CrossEntropy()(Z((4, 1)), Z((4, 1))), "at least 2 classes"),
    (lambda: dl.SoftmaxFocal()(Z((4, 1, 3, 3)), Z((4, 3, 3))), "at least 2 classes"),
    (lambda: dl.Distillation()(Z((4, 1)), Z((4, 1))), "at least 2 classes"),
    (lambda: dl.CrossEntropy()(Z(4), [0, 1, 1, 0]), "set class_axis=0"),
    (lambda: dl.KLDivergence()(Z(4), Z(4)), "set class_axis=0"),
    (lambda: dl.Dice(activation="softmax")(Z(4), Z(4)), "set class_axis=0"),
    (lambda: dl.MSE()(MASKED, Z(2)), "prediction is a masked array"),
    (lambda: dl.MSE()(torch.zeros(2), MASKED), "target is a masked array"),
    (lambda: dl.MSE()(jnp.zeros(2), MASKED), "target is a masked array"),
    (lambda: dl.metrics.eer([0, 1], MASKED), "scores is a masked array"),
    (lambda: dl.BCE()(Z(1), [1.001]), "in [0, 1], got 1.001"),
    (lambda: dl.MSE(reduction="sum")(Z(1), Z(1), sample_weight=[-1]), "at least 0"),
]


@pytest.mark.parametrize(("mistake", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_would_be_misread_is_refused(mistake, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        mistake()


def test_what_the_refusals_ask_for_is_taken():
    assert_close(dl.SSIM(data_range=255)(GREY, 2 * GREY), 4 / (20 + 2.55**2), 1e-4)
    assert dl.SSIM()(GREY // 2, GREY / 2) == 0
    assert dl.SSIM(channel_axis=1)(Z((1, 8, 192)), Z((1, 8, 192))) == 0
    assert_close(dl.CrossEntropy(class_axis=0)(Z(4), [0, 1, 0, 0]), math.log(4))
    assert_close(dl.CrossEntropy()(Z(4), 2), math.log(4))
    assert_close(dl.CrossEntropy()(Z((1, 256)), np.uint8([255])), math.log(256))


@pytest.mark.parametrize(
    "spec",
    [dl.BCE(), dl.SigmoidFocal(gamma=0.5), dl.Dice(), dl.CrossEntropy(), dl.KLDivergence()],
    ids=name_of,
)
@pytest.mark.parametrize(("dtype", "step"), [("float32", 2**-23), ("bfloat16", 2**-7)])
def test_a_rounding_error_past_a_bound_counts_as_on_it(backend, spec, dtype, step):
    x = [[1 + step, 0.25]] if isinstance(spec, dl.Dice) else [[40.0, -1]]
    exact = run(backend, spec, np.minimum(x, 1) if x[0][0] < 2 else x, [[1.0, 0]], dtype=dtype)
    rounded = run(backend, spec, x, [[1 + step, -(2**-30)]], dtype=dtype)
    assert rounded.loss == exact.loss
    assert (rounded.grad == exact.grad).all()


def test_a_resized_mask():
    assert dl.MSE()([1.0, 3, 9], Z(3), mask=np.float32([1.0000001, 0.9999999, 0])) == 5


@pytest.mark.parametrize("dtype", [torch.long, torch.float32])
def test_labels_with_a_channel_axis(dtype):
    x, y = normal(2, 3, 4, 5), (normal(2, 4, 5, seed=1) > 0) * 2
    mask, given = normal(2, 4, 5, seed=2) > 0, y[:, None].to(dtype)
    expected = F.cross_entropy(x.double(), y.where(mask, -100))
    for each in (mask, mask[:, None]):
        assert_close(dl.CrossEntropy()(x, given, mask=each), expected)
        assert dl.CrossEntropy(n_classes=3).count(given, mask=each) == mask.sum()
    assert_close(dl.CrossEntropy()(x.movedim(1, -1), y[..., None], mask=mask[..., None]), expected)


@pytest.mark.parametrize(
    "spec", [dl.ArcFace(**HEAD), dl.CORAL(), dl.SoftF1(), dl.SupCon()], ids=name_of
)
def test_labels_as_a_column(spec):
    (x, y), params = spec.examples(np.random.default_rng(0)), spec.init(0)
    assert spec(x, y[:, None], params=params) == spec(x, y, params=params)


@pytest.mark.parametrize("spec", [*CHECKED, dl.CrossEntropy()], ids=name_of)
def test_valid_input_makes_no_nan_on_the_way(spec):
    """`jax_debug_nans` with `jit` off stops at any NaN, even one that is never chosen."""
    inputs, params = spec.examples(np.random.default_rng(0)), spec.init(0)
    made = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            numbers = [torch.tensor(x) for x in args if isinstance(x, float)]
            if any(torch.is_tensor(x) and x.isnan().any() for x in (result, *numbers)):
                made.append(func)
            return result

    tensors = [torch.tensor(x) for x in inputs]
    with Watch():
        state = spec.init_state() and spec.update(spec.init_state(), *tensors, params=params)
        spec(*tensors, params=params, state=state, mask=np.arange(len(inputs[0])) != 1)
    assert not made


def test_no_false_alarm_from_debug_nans():
    with jax.debug_nans(True), jax.disable_jit():
        value, _ = jax.value_and_grad(dl.CrossEntropy())(jnp.zeros((1, 2)), jnp.array([0]))
    assert_close(value, math.log(2))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.value_and_grad, jax.vmap])
@pytest.mark.parametrize(
    ("spec", "good", "bad", "reason"),
    [
        (dl.CrossEntropy(class_axis=-1), [[0]], [[2]], "CrossEntropy: targets must be class"),
        (dl.BCE(), [[[0.0, 1]]], [[[0.0, 2]]], "BCE: target must be in [0, 1]"),
    ],
)
def test_checkify_says_why_a_loss_is_nan(wrap, spec, good, bad, reason):
    checked = jax.jit(checkify.checkify(wrap(lambda x, y: spec(x, y))))
    assert checked(jnp.zeros((1, 1, 2)), jnp.array(good))[0].get() is None
    assert reason in checked(jnp.zeros((1, 1, 2)), jnp.array(bad))[0].get()
