"""Each loss against an outside library that has it: values, and the first input's gradient."""

import math

import monai.losses as monai
import numpy as np
import optax
import pytest
import pytorch_msssim
import torch
import torch.nn.functional as F
from pytorch_metric_learning import losses as pml
from sklearn.metrics import fbeta_score

import dualloss as dl
from tests.catalogue import HEAD, name_of
from tests.helpers import assert_close

SMOOTH = {"smooth_nr": 1e-6, "smooth_dr": 1e-6}
LABELLED = {"to_onehot_y": True, "softmax": True}


def pml_head(cls, **options):
    def loss(x, y, weight):
        peer = cls(5, 8, **options)
        peer.W.data = weight.T
        return peer(x, y)

    return loss


def with_channel(loss):
    return lambda x, y: loss(x, y[:, None])


PEERS = [
    (
        dl.BCE(pos_weight=[1, 2, 3]),
        lambda x, t: F.binary_cross_entropy_with_logits(x, t, pos_weight=torch.tensor([1, 2, 3])),
    ),
    (dl.MAE(), F.l1_loss),
    (dl.MSE(), F.mse_loss),
    (dl.Huber(delta=0.7), torch.nn.HuberLoss(delta=0.7)),
    (
        dl.CrossEntropy(**HEAD, label_smoothing=0.1),
        lambda x, y, weight, bias: F.cross_entropy(
            F.linear(x, weight, bias), y, label_smoothing=0.1
        ),
    ),
    (
        dl.SoftmaxFocal(),
        lambda x, y: (
            5 * monai.FocalLoss(use_softmax=True)(x[..., None], F.one_hot(y, 5)[..., None])
        ),
    ),
    (dl.AMSoftmax(**HEAD), pml_head(pml.CosFaceLoss, margin=0.3, scale=30)),
    (dl.ArcFace(**HEAD, margin=1.4), pml_head(pml.ArcFaceLoss, margin=math.degrees(1.4))),
    (
        dl.ASoftmax(**HEAD, gamma=0, lambda_min=0, lambda_max=0),
        pml_head(pml.SphereFaceLoss, margin=4),
    ),
    (dl.Dice(activation="softmax"), with_channel(monai.DiceLoss(batch=True, **LABELLED, **SMOOTH))),
    (
        dl.Dice(activation="softmax", per_sample=True, include_background=False),
        with_channel(monai.DiceLoss(include_background=False, **LABELLED, **SMOOTH)),
    ),
    (
        dl.IoU(activation="softmax", smooth=0),
        with_channel(
            monai.DiceLoss(jaccard=True, batch=True, smooth_nr=0, smooth_dr=0, **LABELLED)
        ),
    ),
    (dl.SSIM(), lambda x, y: 1 - pytorch_msssim.ssim(x, y, data_range=1)),
]


@pytest.mark.parametrize(("spec", "peer"), PEERS, ids=[name_of(spec) for spec, _ in PEERS])
def test_torch_peers(spec, peer):
    x, *rest = (torch.tensor(a) for a in spec.examples(np.random.default_rng(0)))
    params = {name: torch.tensor(value).double() for name, value in spec.init(0).items()}
    actual, expected = spec(x.requires_grad_(), *rest, params=params), peer(x, *rest, **params)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, x)[0] for loss in (actual, expected)), 1e-4)


OPTAX = [
    (dl.BCE(), optax.sigmoid_binary_cross_entropy),
    (dl.SigmoidFocal(), lambda x, t: optax.sigmoid_focal_loss(x, t, alpha=0.25)),
    (dl.Huber(), optax.huber_loss),
    (dl.CrossEntropy(), optax.softmax_cross_entropy_with_integer_labels),
]


@pytest.mark.parametrize(("spec", "peer"), OPTAX, ids=[name_of(spec) for spec, _ in OPTAX])
def test_optax(spec, peer):
    inputs = spec.examples(np.random.default_rng(0))
    assert_close(spec.replace(reduction="none")(*inputs), peer(*inputs))


def test_soft_f1_of_hard_predictions_is_scikit_learns():
    predicted, y = np.random.default_rng(0).integers(4, size=(2, 50))
    expected = 1 - fbeta_score(y, predicted, beta=2, average="macro")
    assert_close(dl.SoftF1(beta=2)(100 * np.eye(4)[predicted], y), expected)
