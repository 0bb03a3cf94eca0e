"""A small and a large problem for every registered loss, in sizes that are no round numbers."""

from typing import NamedTuple

import numpy as np

import dualloss as dl
from dualloss import spec as family

SIZES = ("small", "large")
_WITH_HEAD = (family.CosineClassifier, family.Proxies, dl.CenterLoss)


class Problem(NamedTuple):
    name: str
    spec: dl.Spec
    inputs: tuple[np.ndarray, ...]
    """All have the batch on axis 0. The first gets a gradient."""
    params: dict[str, np.ndarray]


def names():
    """One name for each class of loss, and cross-entropy's other two forms."""
    classes = dict.fromkeys(dl.LOSS_REGISTRY.get(name) for name in dl.LOSS_REGISTRY.list())
    return [*(cls.__name__ for cls in classes), "CrossEntropy+head", "CrossEntropy+soft"]


def problem(name, size, stretch=1.0):
    """`stretch` multiplies the batch."""

    def shape(small, large):
        batch, *rest = small if size == "small" else large
        return max(1, round(batch * stretch)), *rest

    kind, _, form = name.partition("+")
    spec, inputs = _draw(dl.LOSS_REGISTRY.get(kind), form, shape, np.random.default_rng(0))
    inputs = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in inputs]
    return Problem(name, spec, tuple(inputs), spec.init(0))


def _draw(cls, form, shape, rng):
    def normal(*sizes):
        return rng.standard_normal(sizes, np.float32)

    if issubclass(cls, dl.Pointwise):
        spec, sizes = cls(), shape((43, 13), (1873, 2711))
        domains = [spec.domain_of(name) for name in spec.input_names]
        return spec, [normal(*sizes) if x is None else x.sample(rng, sizes) for x in domains]
    if form == "head" or issubclass(cls, _WITH_HEAD):
        batch, dim, classes = shape((43, 28, 13), (443, 112, 10_559))
        if cls in (dl.OCSoftmax, dl.CenterLoss):  # they have no matrix of logits
            batch, dim, classes = shape(
                (43, 28, 2), (23_003, 112, 2 if cls is dl.OCSoftmax else 997)
            )
        # Their state advances, but too slowly to part them from their stateless peers.
        slow = {dl.AdaFace: {"momentum": 1e-9}, dl.ASoftmax: {"lambda_min": 1500}}.get(cls, {})
        spec = cls(embedding_dim=dim, n_classes=classes, **slow)
        return spec, [normal(batch, dim), rng.integers(classes, size=batch)]
    if "n_classes" in cls.field_kinds:
        batch, classes = shape((43, 13), (1873, 2711))
        if issubclass(cls, family.Ordinal) or cls is dl.Sparsemax:
            batch, classes = shape((43, 13), (25_013, 47))
        spec = cls(n_classes=classes)
        x = normal(batch, classes - issubclass(cls, family.Thresholds))
        if cls is dl.Distillation:
            return spec, [x, normal(batch, classes)]
        if form == "soft" or cls is dl.KLDivergence:
            return spec, [x, dl.ops.softmax(normal(batch, classes))]
        return spec, [x, rng.integers(classes, size=batch)]
    if issubclass(cls, dl.Overlap):
        large = (3, 5, 163, 191) if cls is dl.Lovasz else (4, 9, 283, 331)
        batch, classes, *sides = shape((2, 4, 11, 19), large)
        labels = rng.integers(classes, size=(batch, *sides))
        return cls(activation="softmax"), [normal(batch, classes, *sides), labels]
    if issubclass(cls, family.Image):
        target = rng.uniform(size=shape((2, 1, 25, 29), (3, 3, 251, 283)))
        spec = cls(scale_weights=[0.4, 0.6]) if cls is dl.MSSSIM else cls()
        return spec, [target + 0.1 * normal(*target.shape), target]
    if cls is dl.Perceptual:
        sizes = shape((3, 5, 7, 9), (13, 61, 71, 79))
        return cls(), [normal(*sizes), normal(*sizes)]
    if cls is dl.CTC:
        batch, time, classes, longest = shape((3, 29, 13, 5), (23, 283, 197, 43))
        labels = rng.integers(1, classes, (batch, longest))
        lengths = [rng.integers(most * 3 // 4, most + 1, batch) for most in (time, longest)]
        return cls(batch_first=True), [normal(batch, time, classes), labels, *lengths]
    if issubclass(cls, family.Tuples):
        sizes, domain = shape((43, 28), (23_003, 112)), cls.target_domain
        last = normal(*sizes) if domain is None else domain.sample(rng, sizes[:1])
        return cls(), [normal(*sizes), normal(*sizes), last]
    batch, dim = shape((43, 28), (2161, 112))
    if issubclass(cls, family.Paired):
        return cls(), [normal(batch, dim), normal(batch, dim)]
    return cls(), [normal(batch, dim), rng.permutation(batch) % (batch // 6 + 1)]
