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
]


def name_of(spec):
    return type(spec).__name__
