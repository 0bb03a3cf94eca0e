"""Each loss against an outside library that has it: values, and the first input's gradient."""

import math

import monai.losses as monai
import numpy as np
import optax
import pytest
import pytorch_msssim
import torch
import torch.nn.functional as F
from coral_pytorch.dataset import corn_label_from_logits, levels_from_labelbatch, proba_to_label
from coral_pytorch.losses import coral_loss, corn_loss
from pytorch_metric_learning import losses as pml
from sklearn.metrics import fbeta_score

import dualloss as dl
from tests.support.catalogue import HEAD, name_of
from tests.support.helpers import assert_close, run

SMOOTH = {"smooth_nr": 1e-6, "smooth_dr": 1e-6}
LABELLED = {"to_onehot_y": True, "softmax": True}


def pml_head(cls, **options):
    def loss(x, y, weight):
        peer = cls(num_classes=5, embedding_size=8, **options)
        peer.W.data = weight.T
        return peer(x, y)

    return loss


def with_channel(loss):
    return lambda x, y: loss(x, y[:, None])


def pml_proxies(x, y, weight):
    peer = pml.ProxyAnchorLoss(5, 8)
    peer.proxies.data = weight
    return peer(x, y)


def torch_ctc(logits, *others):
    return F.ctc_loss(logits.log_softmax(2), *others, zero_infinity=True)


def both_ways(a, b, log_scale):
    logits, y = log_scale.exp() * F.normalize(a) @ F.normalize(b).T, torch.arange(len(a))
    return (F.cross_entropy(logits, y) + F.cross_entropy(logits.T, y)) / 2


def pml_info_nce(a, b):
    return pml.NTXentLoss()(a, torch.arange(len(a)), ref_emb=b, ref_labels=torch.arange(len(a)))


PEERS = [
    (dl.SmoothL1(), F.smooth_l1_loss),
    (dl.PoissonNLL(), F.poisson_nll_loss),
    (dl.PoissonNLL(log_input=False, full=True), torch.nn.PoissonNLLLoss(False, True)),
    (dl.GaussianNLL(), F.gaussian_nll_loss),
    (dl.GaussianNLL(eps=2), torch.nn.GaussianNLLLoss(eps=2)),
    (dl.SoftMargin(), F.soft_margin_loss),
    (dl.MarginRanking(), F.margin_ranking_loss),
    (dl.MultiMargin(), F.multi_margin_loss),
    (dl.KLDivergence(), lambda x, t: F.kl_div(x.log_softmax(1), t, reduction="none").mean()),
    (dl.CTC(zero_infinity=True), torch_ctc),
    (dl.Triplet(), F.triplet_margin_loss),
    (dl.Triplet(p=3, swap=True), torch.nn.TripletMarginLoss(p=3, swap=True)),
    (dl.CosineEmbedding(), F.cosine_embedding_loss),
    (dl.SubCenterArcFace(**HEAD), pml_head(pml.SubCenterArcFaceLoss, margin=math.degrees(0.5))),
    (dl.ProxyAnchor(**HEAD), pml_proxies),
    (dl.InfoNCE(), pml_info_nce),
    (dl.CLIP(), both_ways),
    (dl.NTXent(), pml.NTXentLoss()),
    (dl.SupCon(), pml.SupConLoss()),
    (dl.MultiSimilarity(), pml.MultiSimilarityLoss()),
    (
        dl.Tversky(activation="softmax", alpha=0.3, beta=0.7),
        with_channel(monai.TverskyLoss(alpha=0.3, beta=0.7, batch=True, **LABELLED, **SMOOTH)),
    ),
    (
        dl.GeneralizedDice(activation="softmax"),
        with_channel(monai.GeneralizedDiceLoss(batch=True, **LABELLED, **SMOOTH)),
    ),
    (
        dl.GeneralizedDice(activation="softmax", per_sample=True),
        with_channel(monai.GeneralizedDiceLoss(**LABELLED, **SMOOTH)),
    ),
    (dl.CORAL(), lambda x, y: coral_loss(x, levels_from_labelbatch(y, 5))),
    (dl.CORN(), lambda x, y: corn_loss(x, y, 5)),
    (dl.MSSSIM(), lambda x, y: 1 - pytorch_msssim.ms_ssim(x, y, data_range=1)),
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
    if isinstance(spec, dl.MSSSIM):  # its peer darkens an odd side with a row of zeros
        x, *rest = (image.repeat(1, 1, 2, 2)[..., :176, :176].clone() for image in (x, *rest))
    params = {name: torch.tensor(value).double() for name, value in spec.init(0).items()}
    actual, expected = spec(x.requires_grad_(), *rest, params=params), peer(x, *rest, **params)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, x)[0] for loss in (actual, expected)), 1e-4)


def optax_ctc(logits, labels, frames, lengths):
    return optax.ctc_loss(
        logits, np.arange(6) >= frames[:, None], labels, np.arange(3) >= lengths[:, None]
    )


OPTAX = [
    (dl.LogCosh(), optax.log_cosh),
    (dl.Hinge(), optax.hinge_loss),
    (dl.Poly1(), lambda x, y: optax.losses.poly_loss_cross_entropy(x, np.eye(5)[y])),
    (dl.Sparsemax(), optax.losses.multiclass_sparsemax_loss),
    (dl.CTC(batch_first=True), optax_ctc),
    (dl.BCE(), optax.sigmoid_binary_cross_entropy),
    (dl.SigmoidFocal(), lambda x, t: optax.sigmoid_focal_loss(x, t, alpha=0.25)),
    (dl.Huber(), optax.huber_loss),
    (dl.CrossEntropy(), optax.softmax_cross_entropy_with_integer_labels),
]


@pytest.mark.parametrize(("spec", "peer"), OPTAX, ids=[name_of(spec) for spec, _ in OPTAX])
def test_optax(spec, peer):
    inputs = spec.examples(np.random.default_rng(1))
    assert_close(spec.replace(reduction="none")(*inputs), peer(*inputs))


def test_soft_f1_of_hard_predictions_is_scikit_learns():
    predicted, y = np.random.default_rng(0).integers(4, size=(2, 50))
    expected = 1 - fbeta_score(y, predicted, beta=2, average="macro")
    assert_close(dl.SoftF1(beta=2)(100 * np.eye(4)[predicted], y), expected)


def test_predicted_ranks():
    logits = 3 * torch.randn(50, 4, generator=torch.Generator().manual_seed(0)) + 1
    assert torch.equal(dl.CORAL().get_score(logits).long(), proba_to_label(logits.sigmoid()))
    assert torch.equal(dl.CORN().get_score(logits).long(), corn_label_from_logits(logits))
    assert dl.EarthMover().get_score(np.log([[0.4, 0.2, 0.1, 0.3]])) == 1


def test_generalized_dice_with_an_absent_class():
    x, y = torch.randn(2, 4, 5, 6), torch.randint(3, (2, 5, 6))
    peer = monai.GeneralizedDiceLoss(**LABELLED, **SMOOTH)
    assert_close(
        dl.GeneralizedDice(activation="softmax", per_sample=True)(x, y), peer(x, y[:, None])
    )


def test_kl_batchmean_past_two_dimensions():
    x, t = torch.randn(2, 3, 4).log_softmax(1), torch.randn(2, 3, 4).softmax(1)
    for reduction in ("batchmean", "none"):
        expected = F.kl_div(x, t, reduction=reduction)
        assert_close(dl.KLDivergence(reduction=reduction, class_axis=1)(x, t), expected)


def test_ctc_takes_joined_targets(backend):
    logits, labels, frames, lengths = dl.CTC().examples(np.random.default_rng(1))
    joined = labels[np.arange(3) < lengths[:, None]]
    expected = torch_ctc(*map(torch.tensor, (logits, joined, frames, lengths)))
    assert_close(run(backend, dl.CTC(), logits, joined, frames, lengths).loss, expected)


def test_soft_cross_entropy_past_two_dimensions():
    x, t = (
        torch.randn(2, 3, 4, requires_grad=True),
        torch.randn(2, 3, 4).softmax(1).requires_grad_(),
    )
    fields = {"reduction": "sum", "label_smoothing": 0.1}
    actual = dl.CrossEntropy(class_axis=1, class_weights=[1, 2, 3], **fields)(x, t)
    expected = F.cross_entropy(x, t, torch.tensor([1.0, 2, 3]), **fields)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, x)[0] for loss in (actual, expected)))
