"""Every registered loss, with fields that reach each branch of its formula."""

import dualloss as dl

HEAD = {"embedding_dim": 8, "n_classes": 5}
WEIGHTS = [1, 2, 0, 0.5, 3]

CHECKED = [
    dl.BCE(pos_weight=[1, 2, 3], label_smoothing=0.1),
    dl.SigmoidFocal(gamma=0.5),
    dl.MAE(reduction="sum"),
    dl.MSE(),
    dl.Huber(reduction="none"),
    dl.CrossEntropy(**HEAD, class_weights=WEIGHTS, label_smoothing=0.1, z_loss=0.01),
    dl.SoftmaxFocal(alpha=WEIGHTS, gamma=0.5, reduction="none"),
    dl.FocalLoss(),
    dl.AMSoftmax(**HEAD, reduction="none"),
    dl.ArcFace(**HEAD),
    dl.ASoftmax(**HEAD, lambda_max=8),
    dl.OCSoftmax(embedding_dim=8, class_weights=[1, 3]),
    dl.Dice(),
    dl.IoU(activation="softmax", per_sample=True, include_background=False),
    dl.SoftF1(beta=2),
    dl.EarthMover(),
    dl.SSIM(window_size=5),
    dl.SmoothL1(beta=2),
    dl.LogCosh(),
    dl.Charbonnier(),
    dl.Quantile(quantile=[0.1, 0.5, 0.9]),
    dl.PoissonNLL(log_input=False, full=True),
    dl.GaussianNLL(full=True),
    dl.Hinge(),
    dl.SoftMargin(),
    dl.MarginRanking(margin=1),
    dl.Poly1(),
    dl.MultiMargin(class_weights=WEIGHTS),
    dl.Sparsemax(),
    dl.KLDivergence(),
    dl.Distillation(),
    dl.CTC(batch_first=True, zero_infinity=True),
    dl.SubCenterArcFace(**HEAD, sub_centers=2),
    dl.AdaFace(**HEAD, momentum=0.99),
    dl.CenterLoss(**HEAD),
    dl.ProxyAnchor(**HEAD),
    dl.Tversky(activation="sigmoid", alpha=0.3, beta=0.7, gamma=0.75, class_weights=[1, 0, 2]),
    dl.GeneralizedDice(activation="softmax"),
    dl.Lovasz(class_axis=1),
    dl.CORAL(**HEAD),
    dl.CORN(n_classes=5, class_weights=WEIGHTS),
    dl.MSSSIM(window_size=3, scale_weights=[0.4, 0.6]),
    dl.Perceptual(layer_weights=[2]),
    dl.InfoNCE(),
    dl.CLIP(),
    dl.SigLIP(),
    dl.NTXent(),
    dl.SupCon(),
    dl.MultiSimilarity(),
    dl.Triplet(swap=True),
    dl.Contrastive(margin=3),
    dl.CosineEmbedding(margin=0.1),
]
"""What the parity check runs: one spec of each class."""

VARIANTS = [
    *CHECKED,
    dl.BCE(),
    dl.SigmoidFocal(),
    dl.SigmoidFocal(alpha=None, gamma=0),
    dl.Huber(delta=0.3),
    dl.CrossEntropy(),
    dl.CrossEntropy(**HEAD, use_bias=False, label_smoothing=0.2),
    dl.SoftmaxFocal(**HEAD, class_weights=WEIGHTS),
    dl.AMSoftmax(**HEAD, class_weights=WEIGHTS),
    dl.ArcFace(**HEAD, margin=1.5, scale=8),
    dl.ASoftmax(**HEAD, margin=3, iter=10**5, gamma=2),
    dl.OCSoftmax(embedding_dim=8, bonafide_label=0),
    dl.Dice(activation="sigmoid", smooth=1, per_sample=True),
    dl.Dice(activation="softmax", class_axis=-1, reduction="none"),
    dl.IoU(),
    dl.SoftF1(**HEAD),
    dl.SSIM(data_range=2),
    dl.SmoothL1(beta=0),
    dl.PoissonNLL(),
    dl.Hinge(squared=True, margin=2),
    dl.MultiMargin(p=2, margin=0.5),
    dl.KLDivergence(**HEAD, reduction="batchmean", log_target=True),
    dl.KLDivergence(reduction="none"),
    dl.CTC(batch_first=True, zero_infinity=True, blank=2, reduction="sum"),
    dl.GeneralizedDice(activation="softmax", weighting="simple", per_sample=True),
    dl.Lovasz(activation="softmax", classes="all", per_sample=True),
    dl.SoftF1(class_weights=WEIGHTS),
    dl.CORAL(),
    dl.CORN(**HEAD),
    dl.Triplet(p=1.5),
]


def name_of(spec):
    return type(spec).__name__


def with_reduction(spec, reduction):
    return spec.replace(reduction=reduction) if "reduction" in spec.fields() else spec
