"""Inputs on which other loss libraries go wrong."""

import math

import numpy as np
import pytest
import torch

import dualloss as dl
from dualloss import tuning
from tests.support.catalogue import CHECKED, HEAD, name_of
from tests.support.helpers import assert_close, run

COSINE_HEADS = [spec for spec in CHECKED if isinstance(spec, dl.CosineClassifier)]
INF, NAN = math.inf, math.nan


def test_a_float16_mean_over_many_pixels(backend):
    x, y = np.zeros((1, 2, 256, 256)), np.zeros((1, 256, 256), int)
    loss, grad, _ = run(backend, dl.CrossEntropy(), x, y, dtype="float16")
    assert_close(loss, 0.693147)
    assert_close(grad[0, :, 0, 0], [-(0.5**17), 0.5**17], 1e-2)


def test_confident_bfloat16_logits(backend):
    assert_close(
        run(backend, dl.CrossEntropy(), [[20.0, 17]], [0], dtype="bfloat16").loss, 0.048587
    )


def test_float16_dice_over_many_pixels(backend):
    x, t = np.full((320, 320), 2.0), np.ones((320, 320))
    assert_close(run(backend, dl.Dice(activation="sigmoid"), x, t, dtype="float16").loss, 0.063379)


@pytest.mark.parametrize("fuse", ["never", "always"])
def test_ssim_of_faint_texture_under_autocast(fuse):
    board = (-1.0) ** (torch.arange(16) + torch.arange(16)[:, None])[None, None] / 64
    with tuning.override(fuse=fuse, inductor=False), torch.autocast("cpu", torch.bfloat16):
        assert_close(dl.SSIM()(0.75 + board, 0.75 - board), 0.703433)


def test_a_bfloat16_weight_gradient_is_summed_in_float32(backend):
    spec, params = dl.CrossEntropy(embedding_dim=1, use_bias=False), {"weight": np.zeros((2, 1))}
    result = run(backend, spec, np.ones((4096, 1)), [0] * 4096, params=params, dtype="bfloat16")
    assert_close(result.grads["weight"], [[-0.5], [0.5]])


def test_a_fused_float16_gradient_is_scaled_before_it_is_rounded():
    x = torch.full((2**24,), 0.125, dtype=torch.float16, requires_grad=True)
    with tuning.override(fuse="always", inductor=False):
        (65536 * dl.MSE()(x, torch.zeros_like(x))).backward()
    assert (x.grad == 2**-10).all()


def test_a_block_that_holds_only_the_target(backend):
    spec = dl.CrossEntropy(embedding_dim=4, n_classes=3)
    x, params = np.random.default_rng(0).normal(size=(2, 4)), spec.init(0)
    expected = run("torch eager", spec, x, [2, 2], params=params, dtype="float64")
    for name, grad in run(backend, spec, x, [2, 2], params=params).grads.items():
        assert_close(grad, expected.grads[name])


def test_a_fractional_gamma_at_a_saturated_logit(backend):
    spec = dl.SigmoidFocal(gamma=0.5, alpha=None)
    loss, grad, _ = run(backend, spec, [30.0], [1.0])
    assert_close(loss, 2.8625e-20, 1e-4)
    assert_close(grad, [-4.2938e-20], 1e-4)


@pytest.mark.parametrize("gamma", [0, 0.1, 2])
def test_focal_losses_at_any_logit(backend, gamma):
    z = np.array([0, 17, 87, 88, 100, 104, 1e4, 3e38, INF])
    binary = run(backend, dl.SigmoidFocal(gamma=gamma), np.r_[z, -z], np.r_[z >= 0, z < 0] * 1.0)
    classes = run(backend, dl.SoftmaxFocal(gamma=gamma), np.c_[np.zeros(9), -z], [0] * 9)
    assert_close(binary.loss, 0.5**gamma * math.log(2) / 18)
    assert_close(classes.loss, 0.5**gamma * math.log(2) / 9)
    assert np.isfinite(binary.grad).all()
    assert np.isfinite(classes.grad).all()


def test_bce_at_zero(backend):
    assert run(backend, dl.BCE(), [0.0], [1.0]).grad == -0.5


@pytest.mark.parametrize("target", [[0], [[1.0, 0, 0]]])
def test_an_impossible_class(backend, target):
    loss, grad, _ = run(backend, dl.CrossEntropy(), [[0, 1, -INF]], target)
    assert_close(loss, 1.313262)
    assert_close(grad, [[-0.731059, 0.731059, 0]])


@pytest.mark.parametrize("cls", [dl.SoftmaxFocal, dl.EarthMover, dl.SoftF1])
@pytest.mark.parametrize("target", [[0, 0], [[1.0, 0, 0]] * 2])
def test_minus_infinity_acts_as_a_very_low_logit(backend, cls, target):
    logits = np.array([[0, 1, -INF], [0, -INF, -INF]])
    expected = run("torch eager", cls(), logits.clip(-200), target)
    actual = run(backend, cls(), logits, target)
    assert_close(actual.loss, expected.loss)
    assert_close(actual.grad, expected.grad)


def test_a_class_switched_off_by_its_bias(backend):
    spec = dl.CrossEntropy(embedding_dim=1, n_classes=3)
    params = {"weight": [[0.0], [1], [1]], "bias": [0, 0, -INF]}
    result = run(backend, spec, [[1.0]], [0], params=params)
    assert_close(result.loss, 1.313262)
    assert_close(result.grad, [[0.731059]])
    assert_close(result.grads["bias"], [-0.731059, 0.731059, 0])


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_large_common_offset_costs_no_digits(backend, smoothing):
    spec, logits = dl.CrossEntropy(label_smoothing=smoothing), np.array([[0.0, 1, 2]])
    assert_close(run(backend, spec, logits + 2**20, [2]).loss, spec(logits, [2]))


def test_a_tiny_cross_entropy_keeps_its_digits(backend):
    loss, grad, _ = run(backend, dl.CrossEntropy(), [[40.0, 0]], [0])
    assert_close(loss, math.exp(-40))
    assert_close(grad, [[-math.exp(-40), math.exp(-40)]])


@pytest.mark.parametrize("target", [[0], [[1.0, 0]]])
def test_arcface_next_to_its_centre(backend, target):
    spec, params = dl.ArcFace(embedding_dim=2, scale=4), {"weight": np.eye(2)}
    loss, grad, _ = run(backend, spec, [[1, 1e-4]], target, params=params)
    assert_close(loss, 0.029466, 1e-4)
    assert_close(grad, [[-1.7e-5, 0.17184]], 1e-4)


@pytest.mark.parametrize("spec", COSINE_HEADS, ids=name_of)
def test_cosine_heads_on_degenerate_embeddings(backend, spec):
    spec = spec.replace(reduction="sum")
    params = spec.init(0)
    params["weight"][-1] *= len(params["weight"]) == 1  # a zero row too, where one can be spared
    centre = params["weight"][0]
    x = np.stack([0 * centre, centre, -centre, 1e-25 * centre, 1e15 * centre, np.eye(8)[0]])
    result = run(backend, spec, x, [0] * 6, params=params)
    assert np.isfinite(result.loss)
    assert all(np.isfinite(grad).all() for grad in result.grads.values())
    assert np.linalg.norm(result.grad[0]) <= np.linalg.norm(result.grad[-1])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_cosine_does_not_depend_on_length(backend, size):
    spec = dl.AMSoftmax(**HEAD)
    x, y = spec.examples(np.random.default_rng(0))
    expected = run("torch eager", spec, x, y, params=spec.init(0))
    actual = run(backend, spec, size * x, y, params=spec.init(0))
    assert_close(actual.loss, expected.loss)
    assert_close(size * actual.grad, expected.grad, 1e-4)


def test_huber_of_an_error_whose_square_overflows(backend):
    loss, grad, _ = run(backend, dl.Huber(), [1e30], [0.0])
    assert_close(loss, 1e30)
    assert grad == 1


@pytest.mark.parametrize(
    ("spec", "labels"),
    [
        (dl.CrossEntropy(), [-100, -100]),
        (dl.CrossEntropy(class_weights=[0, 1]), [0, 0]),
        (dl.CrossEntropy(class_weights=[0, 1], label_smoothing=0.1), [0, 0]),
    ],
)
def test_no_counted_label(backend, spec, labels):
    loss, grad, _ = run(backend, spec, [[1.0, 2], [3, 5]], labels)
    assert loss == 0
    assert (grad == 0).all()


@pytest.mark.parametrize("spec", CHECKED, ids=name_of)
@pytest.mark.parametrize("backend", ["torch eager", "jax"])
def test_nothing_counted_gives_zero_and_a_counted_nan_shows(backend, spec):
    x, *rest = spec.examples(np.random.default_rng(0))
    options = {"params": spec.init(0), "sample_weight": np.ones(len(x))}
    hidden = run(backend, spec, x * NAN, *rest, mask=np.zeros(len(x), bool), **options)
    assert (hidden.loss == 0).all()
    assert all((grad == 0).all() for grad in hidden.grads.values())
    x[0].flat[-1] = NAN
    assert np.isnan(run(backend, spec, x, *rest, mask=np.ones(len(x), bool), **options).loss).any()


@pytest.mark.parametrize("spec", CHECKED, ids=name_of)
def test_an_empty_batch_gives_zero(spec):
    inputs = [torch.tensor(x[:0]) for x in spec.examples(np.random.default_rng(0))]
    loss = dl.torch.Loss(spec)(inputs[0].requires_grad_(), *inputs[1:]).sum()
    loss.backward()
    assert loss == 0


def test_a_masked_nan_target(backend):
    loss, grad, _ = run(backend, dl.MSE(), [1.0, 1], [3, NAN], mask=[True, False])
    assert loss == 4
    assert grad.tolist() == [-4, 0]


def test_a_column_is_not_broadcast_against_a_vector(backend):
    with pytest.raises(ValueError, match=r"MSE: target .* \(3, 1\), got \(3,\)"):
        run(backend, dl.MSE(), np.zeros((3, 1)), np.zeros(3))


@pytest.mark.parametrize("target", [[0, 1], np.eye(2), np.eye(2, dtype=int)])
def test_class_weights_with_index_and_one_hot_targets(backend, target):
    spec = dl.CrossEntropy(class_weights=[1, 3])
    assert_close(run(backend, spec, np.zeros((2, 2)), target).loss, 0.693147)


def test_a_per_class_weight_is_not_applied_along_the_width(backend):
    x, y = np.zeros((1, 3, 2, 3)), np.full((1, 2, 3), 2)
    spec = dl.CrossEntropy(class_weights=[1, 1, 5], reduction="none")
    assert_close(run(backend, spec, x, y).loss, np.full(y.shape, 5 * math.log(3)))
    binary = dl.BCE(pos_weight=[1, 1, 5], reduction="none")
    with pytest.raises(ValueError, match="set class_axis"):
        run(backend, binary, x, x + 1)
    loss = run(backend, binary.replace(class_axis=1), x, x + 1).loss
    assert_close(loss[0, :, 0, 0], math.log(2) * np.array([1, 1, 5]))


@pytest.mark.parametrize(
    ("spec", "targets", "culprit"),
    [
        (dl.CrossEntropy(), [0, 3], "3"),
        (dl.CORN(), [0, 7], "7"),
        (dl.CrossEntropy(), [-1, 0], "-1"),
        (dl.CrossEntropy(), [0, 1.5], "1.5"),
        (dl.ArcFace(embedding_dim=3, n_classes=3), [0, 3], "3"),
        (dl.OCSoftmax(embedding_dim=3), [0, 2], "2"),
        (dl.CrossEntropy(), [[0, 0, 2.0]] * 2, "2.0"),
        (dl.Dice(activation="softmax"), [0, 3], "3"),
        (dl.Dice(), [[0, 0, 255]] * 2, "255"),
        (dl.BCE(), [[0, 0, 255]] * 2, "255"),
    ],
)
class TestTargetsOutOfRange:
    def test_a_direct_call_raises(self, spec, targets, culprit):
        import jax.numpy as jnp

        for convert in (np.asarray, torch.tensor, jnp.asarray):
            for fuse in ("never", "always"):
                with (
                    tuning.override(fuse=fuse, inductor=False, block_columns=2),
                    pytest.raises(
                        ValueError, match=rf"{name_of(spec)}: targets? must .*, got {culprit}"
                    ),
                ):
                    spec(convert([[0.5] * 3] * 2), convert(targets), params=spec.init(0))

    def test_jax_tracing_gives_nan(self, spec, targets, culprit):
        loss, grad, _ = run(
            "jax blocked", spec, [[0.5, 0.2, 0.1]] * 2, targets, params=spec.init(0)
        )
        assert np.isnan(loss)
        assert np.isnan(grad).any()

    def test_vmap_gives_nan(self, spec, targets, culprit):
        loss, y = dl.torch.Loss(spec), torch.tensor([targets])
        grad, value = torch.vmap(torch.func.grad_and_value(loss))(torch.rand(1, 2, 3), y)
        assert value.isnan().all()
        assert grad.isnan().any()


@pytest.mark.parametrize("blocks", [None, 2])
def test_each_row_gets_its_own_upstream_gradient(blocks):
    spec = dl.CrossEntropy(embedding_dim=2, n_classes=3, use_bias=False, reduction="none")
    x, weight = torch.eye(2, requires_grad=True), torch.tensor([[1.0, 0], [0, 1], [-1, -1]])
    with tuning.override(fuse="always", inductor=False, block_columns=blocks):
        total = spec(x, [0, 2], params={"weight": weight}) @ torch.tensor([0.0, 2])
        total.backward()
    assert_close(total, 4.815212)
    assert_close(x.grad, [[0, 0], [2.309396, 3.150421]])


def test_a_head_trains_on_a_frozen_trunk():
    loss, x, y = dl.torch.Loss(dl.ArcFace(**HEAD)), torch.randn(4, 8), torch.arange(4)
    (expected,) = torch.autograd.grad(loss(x, y), loss.weight)
    with tuning.override(fuse="always", inductor=False, block_columns=2):
        loss(x, y).backward()
    assert_close(loss.weight.grad, expected)


def test_dice_against_an_empty_mask(backend):
    spec = dl.Dice(activation="sigmoid", smooth=1)
    loss, grad, _ = run(backend, spec, np.full((2, 2), 2.0), np.zeros((2, 2)))
    assert_close(loss, 0.778917)
    assert_close(grad, np.full((2, 2), 0.005132), 1e-4)


def test_micro_batches_share_one_normalizer(backend):
    spec = dl.CrossEntropy()
    count = spec.count([0] * 4)
    parts = [([[0.0, 3]], [0]), ([[0.0, 0]] * 3, [0] * 3)]
    assert_close(sum(run(backend, spec, *part, normalizer=count).loss for part in parts), 1.282007)


@pytest.mark.parametrize("spec", [dl.SupCon(), dl.NTXent()], ids=name_of)
@pytest.mark.parametrize("labels", [[0, 1, 2], [4, 4, 4], [0]])
def test_no_anchor_has_both_a_positive_and_a_negative(backend, spec, labels):
    loss, grad, _ = run(backend, spec, np.eye(3)[: len(labels)] + 1, labels)
    assert loss == 0
    assert (grad == 0).all()


def test_msssim_of_an_image_against_its_inverse(backend):
    spec, image = (
        dl.MSSSIM(scale_weights=[0.5, 0.5]),
        np.random.default_rng(0).random((1, 1, 64, 64)),
    )
    loss, grad, _ = run(backend, spec, 1 - image, image)
    assert spec(1 - image - 0.1 * np.sign(grad), image) < loss - 1e-3


def test_ctc_with_an_impossible_class_and_an_impossible_target(backend):
    logits = np.zeros((2, 3, 3))
    logits[..., 2] = -INF
    spec = dl.CTC(zero_infinity=True, reduction="sum")
    loss, grad, _ = run(backend, spec, logits, [[1, 9], [1, 1], [2, 9]], [2, 2, 2], [1, 2, 1])
    assert_close(loss, -math.log(0.75))
    assert_close(grad, [[[1 / 6, -1 / 6, 0], [0] * 3, [0] * 3]] * 2)
    assert dl.CTC()(logits[:, :1], [[1, 1]], [2], [2]) == INF


@pytest.mark.parametrize(
    "spec", [dl.KLDivergence(), dl.Distillation(), dl.Sparsemax(), dl.MultiMargin()], ids=name_of
)
def test_other_class_losses_with_an_impossible_class(backend, spec):
    logits = np.array([[0, 0.5, -INF]])
    target = 2 * logits if isinstance(spec, dl.Distillation) else np.array([[0.25, 0.75, 0]])
    expected = run("torch eager", spec, logits.clip(-900), target.clip(-900))
    actual = run(backend, spec, logits, target)
    assert_close(actual.loss, expected.loss)
    assert_close(actual.grad, expected.grad)


@pytest.mark.parametrize(
    "spec", [dl.LogCosh(), dl.Charbonnier(), dl.SmoothL1(), dl.MAE()], ids=name_of
)
def test_robust_losses_of_huge_errors(backend, spec):
    loss, grad, _ = run(backend, spec, [3e38, -3e38], [0.0, 0])
    assert_close(loss, 3e38)
    assert_close(grad, [0.5, -0.5])


def test_log_cosh_of_a_tiny_error(backend):
    assert_close(run(backend, dl.LogCosh(), [1e-5], [0.0]).loss, 5e-11)


def test_lovasz_over_many_pixels_in_float32():
    rng = np.random.default_rng(0)
    p, t = rng.permutation(2**20) / 2**20, (rng.random(2**20) < 0.3) * 1.0
    single, double = (
        run("torch eager", dl.Lovasz(), p, t, dtype=d) for d in ("float32", "float64")
    )
    assert_close(single.grad, double.grad, 1e-4)


def test_adaface_keeps_its_statistics_through_a_bad_batch():
    spec, x = dl.AdaFace(embedding_dim=2, momentum=1), np.array([[3.0, 4], [0, 7], [INF, 0]])
    state = spec.update(spec.init_state(), x, [0, 1, -100])
    assert_close([state["norm_mean"], state["norm_std"]], [6, 2**0.5])
    assert spec.update(state, x, [0, 1, 1]) == spec.update(state, x[:1], [0]) == state


def test_an_ignored_label_reads_no_class(backend):
    spec = dl.CrossEntropy(embedding_dim=1, n_classes=3, z_loss=0.1)
    params = {"weight": np.ones((3, 1)), "bias": [-INF, 0, 0]}
    assert np.isfinite(
        run(backend, spec, [[1.0], [1]], [1, -100], params=params).grads["weight"]
    ).all()


def test_an_infinite_loss_of_weight_zero(backend):
    logits, kept = [[0, 1, -INF], [0, 1, 2]], run(backend, dl.SoftmaxFocal(), [[0.0, 1, 2]], [0])
    by_class = run(backend, dl.SoftmaxFocal(class_weights=[1, 1, 0]), logits, [2, 0])
    by_sample = run(backend, dl.SoftmaxFocal(), logits, [2, 0], sample_weight=[0.0, 1])
    for result in (by_class, by_sample):
        assert_close(result.grad, np.r_[np.zeros((1, 3)), kept.grad])
    assert run(backend, dl.MSE(), [1.0, 1], [INF, 0], sample_weight=[0.0, 1]).grad.tolist() == [
        0,
        2,
    ]


def test_one_channel_against_a_mask_with_no_channel_axis(backend):
    x, t = np.full((2, 1, 4, 5), 9.0), np.zeros((2, 4, 5))
    assert_close(run(backend, dl.Dice(activation="sigmoid"), x, t).loss, 1)


def test_a_masked_entry_reaches_no_parameter_of_a_users_spec(backend):
    class Gained(dl.Pointwise):
        def parameters(self):
            return {"gain": dl.Parameter.full((), 1.0)}

        def formula(self, p, t):
            return self.params["gain"] * (-t * dl.ops.log(p) - (1 - t) * dl.ops.log1p(-p))

    result = run(
        backend, Gained(), [0.5, NAN], [1.0, 0], mask=[True, False], params=Gained().init(0)
    )
    assert_close(result.grads["gain"], math.log(2))


def test_kl_batchmean_does_not_count_padding():
    spec, x = (
        dl.KLDivergence(reduction="batchmean", class_axis=-1),
        np.arange(30.0).reshape(2, 3, 5),
    )
    t, mask = np.full(x.shape, 0.2), np.array([[True, True, False]] * 2)
    assert_close(spec(x, t, mask=mask), spec(x[:, :2], t[:, :2]))
    assert spec.count(t, mask=mask) == 2


def test_a_weightless_row_of_minus_infinity_is_the_same_with_one_hot_targets(backend):
    x, options = [[-np.inf] * 3, [1.0, 2, 3]], {"sample_weight": [0.0, 1]}
    expected = run(backend, dl.CrossEntropy(), x, [0, 2], **options)
    actual = run(backend, dl.CrossEntropy(), x, np.eye(3)[[0, 2]], **options)
    assert_close(actual.loss, expected.loss)
    assert_close(actual.grad, expected.grad)


def test_proxy_anchor_with_a_subnormal_target(backend):
    spec, params = dl.ProxyAnchor(embedding_dim=2, alpha=128), {"weight": np.eye(2)}
    result = run(backend, spec, [[-1, 0.1], [-1, 0.2]], [[1e-39, 1], [0, 1]], params=params)
    assert np.isfinite(result.grad).all()


def test_an_infinite_logit_for_the_target(backend):
    assert run(backend, dl.CrossEntropy(), [[1, INF, 2]], [1]).loss == 0
    assert run(backend, dl.CrossEntropy(), [[-INF, -INF]], [1]).loss == INF


def test_a_large_offset_costs_no_digits_under_create_graph():
    x = torch.tensor([[1e6, 1e6 + 1, 1e6]], requires_grad=True)
    (slopes,) = torch.autograd.grad(dl.CrossEntropy()(x, [1]), x, create_graph=True)
    assert_close(slopes, np.array([[1, -2, 1]]) / (2 + math.e))
