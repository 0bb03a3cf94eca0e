import numpy as np

import dualloss as dl
from tests.support.catalogue import HEAD, WEIGHTS

BY_BATCH = [
    dl.CrossEntropy(**HEAD, class_weights=WEIGHTS, label_smoothing=0.1),
    dl.AdaFace(**HEAD, momentum=0.5),
    dl.ProxyAnchor(**HEAD),
    dl.Dice(activation="softmax") + dl.SoftmaxFocal(reduction="sum"),
    dl.Lovasz(activation="softmax"),
    dl.CLIP(),
    dl.SigLIP(),
    dl.InfoNCE(),
    dl.NTXent(),
    dl.SupCon(),
]
BY_CLASS = [
    dl.ArcFace(**HEAD, scale=16),
    dl.CrossEntropy(**HEAD, class_weights=WEIGHTS, label_smoothing=0.1, z_loss=0.1),
    dl.ASoftmax(**HEAD) + dl.CenterLoss(**HEAD) + dl.EarthMover(**HEAD),
]
"""Five classes divide among neither two nor four devices, and leave the fourth with none."""


def batch_for(spec, size=12):
    """Inputs, targets, and a mask under which the last quarter has nothing that counts."""
    rng, first = np.random.default_rng(0), spec.as_sum().parts[0].spec
    x = rng.normal(size=(size, getattr(first, "embedding_dim", None) or 5)).astype(np.float32)
    paired = first.input_names[1] == "keys"
    y = rng.normal(size=x.shape).astype(np.float32) if paired else rng.integers(5, size=size)
    return x, y, (np.arange(size) != 1) & (np.arange(size) < size * 3 // 4)
