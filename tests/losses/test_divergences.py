"""A divergence keeps its digits, and its sign, as the prediction nears the target."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dualloss as dl
from tests.support.helpers import assert_close, normal, run


def kl(student, teacher):
    """In float64, with its gradient."""
    student = student.double().requires_grad_()
    log_p, log_t = student.log_softmax(1), teacher.double().log_softmax(1)
    value = F.kl_div(log_p, log_t, reduction="batchmean", log_target=True)
    return value, torch.autograd.grad(value, student)[0]


def test_distillation_at_a_high_temperature(backend):
    result = run(backend, dl.Distillation(temperature=20), [[1 + 2**-7, 0, -1]], [[1.0, 0, -1]])
    assert_close(result.loss, 6.94423e-6)


@pytest.mark.parametrize("gap", [1, 2**-3, 2**-8])
def test_distillation_over_many_classes(backend, gap):
    teacher = 3 * normal(4, 5000)
    student = teacher + gap * normal(4, 5000, seed=1)
    value, grad = kl(student / 2, teacher / 2)
    result = run(backend, dl.Distillation(), student, teacher)
    assert_close(result.loss, 4 * value, 1e-4)
    assert_close(result.grad, 2 * grad, 1e-3)


@pytest.mark.parametrize("log_target", [False, True])
def test_kl_near_and_at_its_target(backend, log_target):
    teacher = normal(16, 50)
    student = teacher + 2**-10 * normal(16, 50, seed=1)
    spec = dl.KLDivergence(reduction="batchmean", log_target=log_target)
    target = teacher.log_softmax(1) if log_target else teacher.softmax(1)
    assert_close(run(backend, spec, student, target).loss, kl(student, teacher)[0], 1e-3)
    assert 0 <= run(backend, spec, teacher, target).loss < 1e-12


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_kl_falls_as_a_target_leaves_zero(backend, reduction):
    spec = dl.KLDivergence(reduction=reduction)
    slopes = run(backend, spec, [[0.0, 1, -30]], [[0.0, 1, 0]]).grads["targets"]
    assert np.isfinite(slopes).all()
    assert (slopes[0, ::2] < 0).all()


def test_kl_with_an_impossible_class(backend):
    result = run(backend, dl.KLDivergence(reduction="sum"), [[1, 0, -np.inf]], [[0.25, 0.75, 0]])
    assert_close(result.loss, 0.500927)
    assert_close(result.grad, [[0.481059, -0.481059, 0]])


@pytest.mark.parametrize("spec", [dl.SSIM(), dl.MSSSIM(scale_weights=[0.5, 1])])
def test_structural_similarity_of_almost_equal_images(backend, spec):
    x = np.full((1, 1, 23, 23), 0.875)
    assert_close(run(backend, spec, x + 2**-10, x).loss, 6.22072e-7, 1e-4)


def test_msssim_keeps_flat_images_flat_on_odd_sides():
    x, y = np.full((1, 1, 161, 161), 0.3), np.full((1, 1, 161, 161), 0.6)
    assert_close(dl.MSSSIM()(x, y), 1 - (0.3601 / 0.4501) ** 0.1333)


def test_cosines_stay_within_their_range():
    centre = normal(1, 16)
    x, params = centre * torch.linspace(-10, 10, 200)[:, None], {"weight": centre}
    assert dl.OCSoftmax(embedding_dim=16).get_score(x, params=params).abs().max() == 1
    params = {"weight": centre.repeat(2, 1)}
    assert dl.ArcFace(embedding_dim=16).get_logits(x, params=params).abs().max() == 1
    assert dl.CosineEmbedding(reduction="none")(x, 3 * x, torch.ones(200)).min() == 0


@pytest.mark.parametrize("classes", [3, 150_000])
def test_kl_against_its_own_rounded_softmax(classes):
    logits, spec = 4 * normal(8, classes), dl.KLDivergence(reduction="batchmean")
    for z in (logits, logits.double()):
        assert 0 <= spec(z, logits.softmax(1)) < 1e-8
    for z in logits.bfloat16()[:, None]:
        assert spec(z, z.softmax(1)) >= 0
