"""Naive versions of the losses, from their papers, in numpy. They share no code with the specs.

Each takes the spec for its fields, then the inputs, and returns the unreduced loss.
"""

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
    weights = getattr(spec, "class_weights", None)
    weights = np.ones(np.shape(values)) if weights is None else np.array(weights)[inputs[1]]
    if type(spec).__name__ != "CrossEntropy":
        values = weights * values
    return {"none": values, "sum": values.sum(), "mean": values.sum() / weights.sum()}[
        spec.reduction
    ]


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
