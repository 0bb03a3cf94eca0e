"""Naive versions of the losses, from their papers, in numpy. They share no code with the specs.

Each takes the spec for its fields, then the inputs, and returns the unreduced loss, or
that and the mean's denominator.
"""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

REFERENCES = {}


def reference(*names):
    def register(function):
        REFERENCES.update(dict.fromkeys(names, function))
        return function

    return register


def reduced(spec, inputs, params):
    values = REFERENCES[type(spec).__name__](spec, *inputs, **params)
    values, counts = values if isinstance(values, tuple) else (values, np.ones(np.shape(values)))
    if getattr(spec, "class_weights", None) is not None:
        weights = np.array(spec.class_weights)
        weights = weights if type(spec).__name__ in ("Tversky", "SoftF1") else weights[inputs[1]]
        values = values if type(spec).__name__ == "CrossEntropy" else weights * values
        counts = weights * counts
    total = np.sum(values)
    if spec.reduction == "batchmean":
        return total / len(values)
    return {"none": values, "sum": total, "mean": total / np.sum(counts)}[spec.reduction]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(z, axis=-1):
    return np.exp(z) / np.exp(z).sum(axis, keepdims=True)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def linear(x, weight=None, bias=0):
    return x if weight is None else x @ weight.T + bias


def at(matrix, labels):
    return matrix[np.arange(len(labels)), labels]


def target_probability(logits, labels, target):
    logits = logits.copy()
    logits[np.arange(len(labels)), labels] = target
    return at(softmax(logits), labels)


@reference("BCE")
def bce(spec, x, t):
    t = t * (1 - spec.label_smoothing) + spec.label_smoothing / 2
    weight = np.array(spec.pos_weight or 1)
    return -weight * t * np.log(sigmoid(x)) - (1 - t) * np.log(1 - sigmoid(x))


@reference("SigmoidFocal")
def sigmoid_focal(spec, x, t):
    p = sigmoid(x)
    alpha = 1 if spec.alpha is None else spec.alpha * t + (1 - spec.alpha) * (1 - t)
    entropy = -t * np.log(p) - (1 - t) * np.log(1 - p)
    return alpha * (1 - (p * t + (1 - p) * (1 - t))) ** spec.gamma * entropy


reference("MAE")(lambda spec, x, t: abs(x - t))
reference("MSE")(lambda spec, x, t: (x - t) ** 2)


@reference("Huber")
def huber(spec, x, t):
    error = abs(x - t)
    return np.where(error <= spec.delta, error**2 / 2, spec.delta * (error - spec.delta / 2))


@reference("CrossEntropy")
def cross_entropy(spec, x, y, **head):
    z = linear(x, **head)
    n = z.shape[1]
    weights = np.array(spec.class_weights or [1] * n)
    t = (1 - spec.label_smoothing) * np.eye(n)[y] + spec.label_smoothing / n
    z_loss = spec.z_loss * weights[y] * np.log(np.exp(z).sum(1)) ** 2
    return -(weights * t * np.log(softmax(z))).sum(1) + z_loss


@reference("SoftmaxFocal", "FocalLoss")
def softmax_focal(spec, x, y, **head):
    p = at(softmax(linear(x, **head)), y)
    alpha = np.array(spec.alpha)[y] if isinstance(spec.alpha, tuple) else spec.alpha
    return -alpha * (1 - p) ** spec.gamma * np.log(p)


@reference("AMSoftmax")
def am_softmax(spec, x, y, weight):
    cos = unit(x) @ unit(weight).T
    return -np.log(target_probability(spec.scale * cos, y, spec.scale * (at(cos, y) - spec.margin)))


def arc_margin(spec, cos, y):
    theta, m = np.arccos(at(cos, y)), spec.margin
    target = np.where(theta <= np.pi - m, np.cos(theta + m), np.cos(theta) - m * np.sin(m))
    return -np.log(target_probability(spec.scale * cos, y, spec.scale * target))


reference("ArcFace")(lambda spec, x, y, weight: arc_margin(spec, unit(x) @ unit(weight).T, y))


@reference("ASoftmax")
def a_softmax(spec, x, y, weight):
    cos, norm = unit(x) @ unit(weight).T, np.linalg.norm(x, axis=1)
    c, theta = at(cos, y), np.arccos(at(cos, y))
    k = np.floor(spec.margin * theta / np.pi)
    psi = (-1) ** k * np.cos(spec.margin * theta) - 2 * k
    annealing = max(spec.lambda_min, spec.lambda_max / (1 + 0.1 * spec.iter))
    p = target_probability(norm[:, None] * cos, y, norm * (annealing * c + psi) / (1 + annealing))
    return -((1 - p) ** spec.gamma) * np.log(p)


@reference("OCSoftmax")
def oc_softmax(spec, x, y, weight):
    c = unit(x) @ unit(weight)[0]
    gap = np.where(y == spec.bonafide_label, spec.m_real - c, c - spec.m_fake)
    return np.log(1 + np.exp(spec.alpha * gap))


def masks(spec, x, y):
    """Prediction and target as [classes, entries], after a batch axis if `per_sample`."""
    axis = spec.class_axis or 1
    if x.shape == y.shape:
        x, y, axis = x[:, None], y[:, None], 1
    else:
        y = np.moveaxis(np.eye(x.shape[axis])[y], -1, axis)
    p = {None: x, "sigmoid": sigmoid(x), "softmax": softmax(x, axis)}[spec.activation]
    p, t = (np.moveaxis(a, axis, 1)[:, 1 - spec.include_background :] for a in (p, y))
    if spec.per_sample:
        return (a.reshape(*a.shape[:2], -1) for a in (p, t))
    return (a.swapaxes(0, 1).reshape(a.shape[1], -1) for a in (p, t))


@reference("Dice")
def dice(spec, x, y):
    p, t = masks(spec, x, y)
    return 1 - (2 * (p * t).sum(-1) + spec.smooth) / (p.sum(-1) + t.sum(-1) + spec.smooth)


@reference("IoU")
def iou(spec, x, y):
    p, t = masks(spec, x, y)
    return 1 - ((p * t).sum(-1) + spec.smooth) / ((p + t - p * t).sum(-1) + spec.smooth)


@reference("SoftF1")
def soft_f1(spec, x, y, **head):
    p = softmax(linear(x, **head))
    t, b2 = np.eye(p.shape[1])[y], spec.beta**2
    return 1 - ((1 + b2) * (p * t).sum(0) + spec.smooth) / (b2 * t.sum(0) + p.sum(0) + spec.smooth)


@reference("EarthMover")
def earth_mover(spec, x, y, **head):
    p = softmax(linear(x, **head))
    return ((p.cumsum(1) - (np.arange(p.shape[1]) >= y[:, None])) ** 2).mean(1)


def ssim_factors(spec, x, y):
    offsets = np.arange(spec.window_size) - spec.window_size // 2
    window = np.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * spec.sigma**2))
    a, b = (sliding_window_view(image, window.shape, (2, 3)) for image in (x, y))

    def mean(patches):
        return (patches * window).sum((-2, -1), keepdims=True) / window.sum()

    c1, c2 = (spec.k1 * spec.data_range) ** 2, (spec.k2 * spec.data_range) ** 2
    da, db = a - mean(a), b - mean(b)
    luminance = (2 * mean(a) * mean(b) + c1) / (mean(a) ** 2 + mean(b) ** 2 + c1)
    structure = (2 * mean(da * db) + c2) / (mean(da**2) + mean(db**2) + c2)
    return luminance[..., 0, 0], structure[..., 0, 0]


@reference("SSIM")
def ssim(spec, x, y):
    luminance, structure = ssim_factors(spec, x, y)
    return 1 - (luminance * structure).mean((1, 2, 3))


@reference("SmoothL1")
def smooth_l1(spec, x, t):
    error = abs(x - t)
    return np.where(error < spec.beta, error**2 / (2 * spec.beta or 1), error - spec.beta / 2)


reference("LogCosh")(lambda spec, x, t: np.log(np.cosh(x - t)))
reference("Charbonnier")(lambda spec, x, t: np.hypot(x - t, spec.eps))
reference("Quantile")(lambda spec, x, t: (t - x) * (np.array(spec.quantile) - (t < x)))
reference("Hinge")(lambda spec, x, t: (spec.margin - t * x).clip(0) ** (1 + spec.squared))
reference("SoftMargin")(lambda spec, x, t: -np.log(sigmoid(t * x)))
reference("MarginRanking")(lambda spec, a, b, t: (spec.margin - t * (a - b)).clip(0))
reference("Perceptual")(lambda spec, x, t: spec.layer_weights[0] * ((x - t) ** 2).mean(1))


@reference("PoissonNLL")
def poisson(spec, x, t):
    loss = np.exp(x) - t * x if spec.log_input else x - t * np.log(x + spec.eps)
    return loss + spec.full * (t > 1) * np.log(np.sqrt(2 * np.pi * t) * (t / np.e) ** t)


@reference("GaussianNLL")
def gaussian(spec, x, t, variance):
    density = np.exp(-((t - x) ** 2) / (2 * variance)) / np.sqrt(
        variance * (2 * np.pi) ** spec.full
    )
    return -np.log(density)


@reference("Poly1")
def poly1(spec, x, y):
    p = at(softmax(x), y)
    return -np.log(p) + spec.epsilon * (1 - p)


@reference("MultiMargin")
def multi_margin(spec, x, y):
    hinges = (spec.margin - at(x, y)[:, None] + x).clip(0) ** spec.p
    return (hinges.sum(1) - spec.margin**spec.p) / x.shape[1]


@reference("Sparsemax")
def sparsemax(spec, x, y):
    def loss(z, label):
        ranked = np.sort(z)[::-1]
        k = max(k for k in range(1, len(z) + 1) if 1 + k * ranked[k - 1] > ranked[:k].sum())
        tau = (ranked[:k].sum() - 1) / k
        return -z[label] + (ranked[:k] ** 2 - tau**2).sum() / 2 + 0.5

    return np.array([loss(z, label) for z, label in zip(x, y, strict=True)])


@reference("KLDivergence")
def kl_divergence(spec, x, t, **head):
    t = np.exp(t) if spec.log_target else t
    return t * np.log(t / softmax(linear(x, **head)))


@reference("Distillation")
def distillation(spec, student, teacher):
    p, t = softmax(student / spec.temperature), softmax(teacher / spec.temperature)
    return spec.temperature**2 * (t * np.log(t / p)).sum(1)


@reference("CTC")
def ctc(spec, logits, targets, frames, lengths):
    """Tries every path."""

    def loss(p, target):
        total = 0
        for path in itertools.product({spec.blank, *target}, repeat=len(p)):
            if [c for c, _ in itertools.groupby(path) if c != spec.blank] == list(target):
                total += at(p, list(path)).prod()
        scale = max(1, len(target)) if spec.reduction == "mean" else 1
        return -np.log(total) / scale if total else 0.0

    sequences = zip(softmax(logits), targets, frames, lengths, strict=True)
    return np.array([loss(p[:time], target[:length]) for p, target, time, length in sequences])


@reference("SubCenterArcFace")
def sub_center(spec, x, y, weight):
    cos = (unit(x) @ unit(weight).T).reshape(len(x), spec.n_classes, spec.sub_centers)
    return arc_margin(spec, cos.max(2), y)


@reference("AdaFace")
def ada_face(spec, x, y, weight):
    cos = unit(x) @ unit(weight).T
    quality = ((np.linalg.norm(x, axis=1) - 20) / (100.001 / spec.h)).clip(-1, 1)
    theta = (np.arccos(at(cos, y)) - spec.margin * quality).clip(1e-3, np.pi - 1e-3)
    target = np.cos(theta) - (spec.margin * quality + spec.margin)
    return -np.log(target_probability(spec.scale * cos, y, spec.scale * target))


reference("CenterLoss")(lambda spec, x, y, weight: np.linalg.norm(x - weight[y], axis=1) ** 2 / 2)


@reference("ProxyAnchor")
def proxy_anchor(spec, x, y, weight):
    cos, a, m = unit(weight) @ unit(x).T, spec.alpha, spec.margin
    pull = [np.log(1 + np.exp(-a * (cos[c, y == c] - m)).sum()) for c in set(y)]
    push = [np.log(1 + np.exp(a * (cos[c, y != c] + m)).sum()) for c in range(len(weight))]
    return np.mean(pull) + np.mean(push)


@reference("Tversky")
def tversky(spec, x, y):
    p, t = masks(spec, x, y)
    tp, fp, fn = (p * t).sum(-1), (p * (1 - t)).sum(-1), ((1 - p) * t).sum(-1)
    index = (tp + spec.smooth) / (tp + spec.alpha * fp + spec.beta * fn + spec.smooth)
    return (1 - index) ** spec.gamma


@reference("GeneralizedDice")
def generalized_dice(spec, x, y):
    p, t = masks(spec, x, y)
    w = 1 / t.sum(-1) ** (2 if spec.weighting == "square" else 1)
    w = w * t.sum((-2, -1))[..., None] / (w * t.sum(-1)).sum(-1, keepdims=True)
    overlap, total = (w * (p * t).sum(-1)).sum(-1), (w * (p + t).sum(-1)).sum(-1)
    return 1 - (2 * overlap + spec.smooth) / (total + spec.smooth)


@reference("Lovasz")
def lovasz(spec, x, y):
    """The extension's definition: the integral of the Jaccard loss of each level set of errors."""

    def loss(p, t):
        errors = abs(t - p)
        levels = np.r_[0, np.sort(errors)]
        jaccard = [(errors >= e).sum() / ((errors >= e) | (t == 1)).sum() for e in levels[1:]]
        return np.dot(np.diff(levels), jaccard)

    p, t = masks(spec, x, y)
    return np.vectorize(loss, signature="(n),(n)->()")(p, t)


def threshold_entropies(x, y, **head):
    p = sigmoid(linear(x, **head))
    return -np.log(np.where(y[:, None] > np.arange(p.shape[1]), p, 1 - p))


reference("CORAL")(lambda spec, x, y, **head: threshold_entropies(x, y, **head).sum(1))


@reference("CORN")
def corn(spec, x, y, **head):
    entropies = threshold_entropies(x, y, **head)
    asked = y[:, None] >= np.arange(entropies.shape[1])
    return (entropies * asked).sum(1), asked.sum(1)


@reference("MSSSIM")
def ms_ssim(spec, x, y):
    def halved(image):
        image = np.pad(
            image, [(0, 0), (0, 0), *[(0, side % 2) for side in image.shape[2:]]], "edge"
        )
        return sum(image[..., i::2, j::2] for i in (0, 1) for j in (0, 1)) / 4

    product = 1
    for weight in spec.scale_weights[:-1]:
        product = product * ssim_factors(spec, x, y)[1].mean((2, 3)) ** weight
        x, y = halved(x), halved(y)
    last = np.multiply(*ssim_factors(spec, x, y)).mean((2, 3))
    return 1 - (product * last ** spec.scale_weights[-1]).mean(1)


reference("InfoNCE")(
    lambda spec, a, b: -np.log(softmax(unit(a) @ unit(b).T / spec.temperature).diagonal())
)


@reference("CLIP")
def clip(spec, a, b, log_scale):
    logits = np.exp(log_scale) * unit(a) @ unit(b).T
    return -np.log(softmax(logits, 0).diagonal() * softmax(logits, 1).diagonal()) / 2


@reference("SigLIP")
def siglip(spec, a, b, log_scale, bias):
    logits = np.exp(log_scale) * unit(a) @ unit(b).T + bias
    return -np.log(sigmoid((2 * np.eye(len(a)) - 1) * logits)).sum(1)


def anchors(x, y):
    """Each anchor's cosines to its positives, and to its negatives."""
    for i, cos in enumerate(unit(x) @ unit(x).T):
        yield cos[(y == y[i]) & (np.arange(len(y)) != i)], cos[y != y[i]]


@reference("NTXent")
def nt_xent(spec, x, y):
    odds = [(np.exp(p / spec.temperature), np.exp(n / spec.temperature)) for p, n in anchors(x, y)]
    return [-np.log(p / (p + n.sum())).sum() for p, n in odds], [len(p) for p, _ in odds]


@reference("SupCon")
def sup_con(spec, x, y):
    odds = [(np.exp(p / spec.temperature), np.exp(n / spec.temperature)) for p, n in anchors(x, y)]
    return np.array([-np.log(p / (p.sum() + n.sum())).mean() for p, n in odds if len(p)])


@reference("MultiSimilarity")
def multi_similarity(spec, x, y):
    def term(scale, cos):
        return np.log(1 + np.exp(scale * (cos - spec.base)).sum()) / abs(scale)

    return np.array([term(-spec.alpha, p) + term(spec.beta, n) for p, n in anchors(x, y)])


@reference("Triplet")
def triplet(spec, a, p, n):
    near, far, swapped = (
        np.linalg.norm(u - v + spec.eps, spec.p, 1) for u, v in ((a, p), (a, n), (p, n))
    )
    return (near - (np.minimum(far, swapped) if spec.swap else far) + spec.margin).clip(0)


@reference("Contrastive")
def contrastive(spec, a, b, t):
    d = np.linalg.norm(a - b, axis=1)
    return t * d**2 / 2 + (1 - t) * (spec.margin - d).clip(0) ** 2 / 2


@reference("CosineEmbedding")
def cosine_embedding(spec, a, b, t):
    cos = (unit(a) * unit(b)).sum(1)
    return np.where(t == 1, 1 - cos, (cos - spec.margin).clip(0))
