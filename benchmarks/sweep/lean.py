"""Each loss at its default fields as people write it by hand: no checks, and no care for edges.

A function takes a toolkit, the inputs and the parameters. It returns the unreduced loss, and with
it the mean's denominator if that is not the number of values.
"""

import math

from dualloss.ops import gaussian_taps

TAPS = gaussian_taps(11, 1.5)


def one_hot(xp, labels, n_classes):
    return labels[:, None] == xp.arange(n_classes)


def at(xp, x, labels):
    return xp.gather(x, labels[:, None])[:, 0]


def sigmoid_focal(xp, x, t):
    return (0.75 - 0.5 * t) * (t + (1 - 2 * t) * xp.sigmoid(x)) ** 2 * xp.bce(x, t)


def huber(xp, x, y):
    size = abs(x - y)
    return xp.where(size < 1, size**2 / 2, size - 0.5)


def gaussian(xp, x, y, variance):
    variance = xp.clip(variance, 1e-6, None)
    return (xp.log(variance) + (x - y) ** 2 / variance) / 2


def softmax_focal(xp, x, y):
    entropy = xp.cross_entropy(x, y)
    return (1 - xp.exp(-entropy)) ** 2 * entropy


def poly1(xp, x, y):
    entropy = xp.cross_entropy(x, y)
    return entropy + 2 * (1 - xp.exp(-entropy))


def sparsemax(xp, x, y):
    ranked = xp.gather(x, xp.descending(x))
    tau = xp.amax((ranked.cumsum(1) - 1) / xp.float(xp.arange(1, x.shape[1] + 1)), 1)[:, None]
    return xp.where(x > tau, x**2 - tau**2, 0).sum(1) / 2 + 0.5 - at(xp, x, y)


def distillation(xp, student, teacher):
    log_t = xp.log_softmax(teacher / 2, 1)
    return 4 * (xp.exp(log_t) * (log_t - xp.log_softmax(student / 2, 1))).sum(1)


def cosines(xp, x, weight):
    return xp.normalize(x) @ xp.normalize(weight).T


def with_margin(xp, cos, y, scale, margin):
    target = margin(at(xp, cos, y))[:, None]
    return xp.cross_entropy(scale * xp.where(one_hot(xp, y, cos.shape[1]), target, cos), y)


def arcface(xp, cos, y):
    return with_margin(xp, cos, y, 64, lambda c: xp.cos(xp.arccos(c) + 0.5))


def sub_center_arcface(xp, x, y, weight):
    return arcface(xp, xp.amax(cosines(xp, x, weight).reshape(len(x), -1, 3), 2), y)


def asoftmax(xp, x, y, weight):
    def margin(c):
        k = xp.floor(4 * xp.arccos(xp.constant(c)) / math.pi)
        return c + ((1 - 2 * (k % 2)) * (8 * c**4 - 8 * c**2 + 1) - 2 * k - c) / 1501

    entropy = with_margin(xp, cosines(xp, x, weight), y, xp.norm(x)[:, None], margin)
    return xp.constant(xp.sqrt(1 - xp.exp(-entropy))) * entropy


def adaface(xp, x, y, weight):
    shift = 0.4 * xp.clip(0.333 * (xp.constant(xp.norm(x)) - 20) / 100.001, -1, 1)
    cos = cosines(xp, x, weight)
    return with_margin(xp, cos, y, 64, lambda c: xp.cos(xp.arccos(c) - shift) - 0.4 - shift)


def ocsoftmax(xp, x, y, weight):
    c = cosines(xp, x, weight)[:, 0]
    return xp.softplus(20 * xp.where(y == 1, 0.9 - c, c - 0.2))


def proxy_anchor(xp, x, y, weight):
    cos, own = cosines(xp, x, weight), one_hot(xp, y, len(weight))
    pull = xp.log1p(xp.where(own, xp.exp(-32 * (cos - 0.1)), 0).sum(0))
    push = xp.log1p(xp.where(own, 0, xp.exp(32 * (cos + 0.1))).sum(0))
    return pull.sum() / xp.float(own.any(0)).sum() + push.mean()


def probabilities(xp, x, y):
    """The softmax and the one-hot targets, both [batch, classes, entries]."""
    p = xp.softmax(x, 1).reshape(*x.shape[:2], -1)
    return p, xp.float(y.reshape(len(y), 1, -1) == xp.arange(x.shape[1])[:, None])


def overlap(formula):
    def loss(xp, x, y):
        p, t = probabilities(xp, x, y)
        return 1 - formula((p * t).sum((0, 2)), p.sum((0, 2)), t.sum((0, 2)))

    return loss


def generalized_dice(tp, p, t):
    return (2 * (tp / t**2).sum()[None] + 1e-6) / (((p + t) / t**2).sum() + 1e-6)


def lovasz(xp, x, y):
    p, t = (each.swapaxes(0, 1).reshape(x.shape[1], -1) for each in probabilities(xp, x, y))
    errors = abs(t - p)
    order = xp.descending(errors)
    t, size = xp.gather(t, order), t.sum(1)[:, None]
    jaccard = 1 - (size - t.cumsum(1)) / (size + (1 - t).cumsum(1))
    steps = xp.concatenate([jaccard[:, :1], jaccard[:, 1:] - jaccard[:, :-1]], 1)
    return (xp.gather(errors, order) * steps).sum(1)


def earth_mover(xp, x, y):
    return ((xp.softmax(x, 1).cumsum(1) - xp.float(y[:, None] <= xp.arange(x.shape[1]))) ** 2).mean(
        1
    )


def thresholds(xp, x, y):
    return xp.bce(x, xp.float(y[:, None] > xp.arange(x.shape[1])))


def corn(xp, x, y):
    asked = xp.float(y[:, None] >= xp.arange(x.shape[1]))
    return (asked * thresholds(xp, x, y)).sum(1), asked.sum(1)


def ssim_factors(xp, x, y):
    mx, my = xp.blur(x, TAPS), xp.blur(y, TAPS)
    energy, product = mx**2 + my**2, mx * my
    covariance, variances = xp.blur(x * y, TAPS) - product, xp.blur(x**2 + y**2, TAPS) - energy
    return (2 * product + 1e-4) / (energy + 1e-4), (2 * covariance + 9e-4) / (variances + 9e-4)


def msssim(xp, x, y):
    def halve(image):
        image = xp.pad_front(image, image.shape[2] % 2, image.shape[3] % 2)
        return image.reshape(*image.shape[:2], image.shape[2] // 2, 2, -1, 2).mean((3, 5))

    coarse = math.prod(ssim_factors(xp, halve(x), halve(y))).mean((2, 3))
    return 1 - (ssim_factors(xp, x, y)[1].mean((2, 3)) ** 0.4 * coarse**0.6).mean(1)


def ssim(xp, x, y):
    luminance, structure = ssim_factors(xp, x, y)
    return 1 - (luminance * structure).mean((1, 2, 3))


def clip(xp, a, b, log_scale):
    logits, own = xp.exp(log_scale) * cosines(xp, a, b), xp.arange(len(a))
    return (xp.cross_entropy(logits, own) + xp.cross_entropy(logits.T, own)) / 2


def siglip(xp, a, b, log_scale, bias):
    own = xp.float(one_hot(xp, xp.arange(len(a)), len(a)))
    return xp.bce(xp.exp(log_scale) * cosines(xp, a, b) + bias, own).sum(1)


def labelled(formula):
    def loss(xp, x, y):
        same, own = y[:, None] == y, one_hot(xp, xp.arange(len(y)), len(y))
        return formula(xp, cosines(xp, x, x), same & ~own, ~same)

    return loss


def ntxent(xp, cos, positive, negative):
    rivals = xp.logsumexp(xp.where(negative, cos / 0.07, -math.inf), 1)[:, None]
    pairs = xp.where(positive, xp.softplus(rivals - cos / 0.07), 0)
    return pairs.sum(1), xp.float(positive).sum(1)


def supcon(xp, cos, positive, negative):
    total = xp.logsumexp(xp.where(positive | negative, 10 * cos, -math.inf), 1)
    count = xp.float(positive).sum(1)
    counted = xp.float(count > 0)
    mean_positive = xp.where(positive, cos, 0).sum(1) / xp.clip(count, 1, None)
    return counted * (total - 10 * mean_positive), counted


def multi_similarity(xp, cos, positive, negative):
    pull = xp.log1p(xp.where(positive, xp.exp(-2 * (cos - 0.5)), 0).sum(1))
    return pull / 2 + xp.log1p(xp.where(negative, xp.exp(50 * (cos - 0.5)), 0).sum(1)) / 50


def contrastive(xp, a, b, t):
    distance = xp.norm(a - b)
    return xp.where(t == 1, distance, xp.relu(1 - distance)) ** 2 / 2


def cosine_embedding(xp, a, b, t):
    cos = (a * b).sum(1) / (xp.norm(a) * xp.norm(b))
    return xp.where(t == 1, 1 - cos, xp.relu(cos))


def ctc(xp, logits, labels, frames, lengths):
    """For numpy, which has no library to call."""
    states = xp.concatenate([xp.zeros_like(labels)[..., None], labels[..., None]], 2)
    states = xp.concatenate([states.reshape(len(labels), -1), xp.zeros_like(labels[:, :1])], 1)
    emissions = xp.gather(xp.log_softmax(logits, 2), states[:, None])
    barred = xp.float(states[:, 2:] == states[:, :-2]) * -1e30
    alpha = emissions[:, 0] + xp.float(xp.arange(states.shape[1]) > 1) * -1e30
    for time in range(1, logits.shape[1]):
        new = alpha.copy()
        new[:, 1:] = xp.logaddexp(alpha[:, 1:], alpha[:, :-1])
        new[:, 2:] = xp.logaddexp(new[:, 2:], alpha[:, :-2] + barred)
        alpha = xp.where(time < frames[:, None], new + emissions[:, time], alpha)
    return -xp.logaddexp(at(xp, alpha, 2 * lengths), at(xp, alpha, 2 * lengths - 1))


LEAN = {
    "BCE": lambda xp, x, t: xp.bce(x, t),
    "SigmoidFocal": sigmoid_focal,
    "MAE": lambda xp, x, y: abs(x - y),
    "MSE": lambda xp, x, y: (x - y) ** 2,
    "Huber": huber,
    "SmoothL1": huber,
    "LogCosh": lambda xp, x, y: xp.softplus(2 * (x - y)) - (x - y) - math.log(2),
    "Charbonnier": lambda xp, x, y: xp.sqrt((x - y) ** 2 + 1e-6),
    "Quantile": lambda xp, x, y: (y - x) * (0.5 - xp.float(y < x)),
    "PoissonNLL": lambda xp, x, t: xp.exp(x) - t * x,
    "GaussianNLL": gaussian,
    "Hinge": lambda xp, x, t: xp.relu(1 - t * x),
    "SoftMargin": lambda xp, x, t: xp.softplus(-t * x),
    "MarginRanking": lambda xp, a, b, t: xp.relu(t * (b - a)),
    "CrossEntropy": lambda xp, x, y: xp.cross_entropy(x, y),
    "CrossEntropy+head": lambda xp, x, y, weight, bias: xp.cross_entropy(x @ weight.T + bias, y),
    "CrossEntropy+soft": lambda xp, x, t: -(t * xp.log_softmax(x, 1)).sum(1),
    "SoftmaxFocal": softmax_focal,
    "FocalLoss": lambda xp, x, y: softmax_focal(xp, x, y) / 4,
    "Poly1": poly1,
    "MultiMargin": lambda xp, x, y: xp.relu(1 - at(xp, x, y)[:, None] + x).mean(1) - 1 / x.shape[1],
    "Sparsemax": sparsemax,
    "KLDivergence": lambda xp, x, t: t * (xp.log(t) - xp.log_softmax(x, 1)),
    "Distillation": distillation,
    "CTC": ctc,
    "AMSoftmax": lambda xp, x, y, weight: with_margin(
        xp, cosines(xp, x, weight), y, 30, lambda c: c - 0.3
    ),
    "ArcFace": lambda xp, x, y, weight: arcface(xp, cosines(xp, x, weight), y),
    "ASoftmax": asoftmax,
    "OCSoftmax": ocsoftmax,
    "SubCenterArcFace": sub_center_arcface,
    "AdaFace": adaface,
    "CenterLoss": lambda xp, x, y, weight: ((x - weight[y]) ** 2).sum(1) / 2,
    "ProxyAnchor": proxy_anchor,
    "Dice": overlap(lambda tp, p, t: (2 * tp + 1e-6) / (p + t + 1e-6)),
    "SoftF1": overlap(lambda tp, p, t: (2 * tp + 1e-6) / (p + t + 1e-6)),
    "IoU": overlap(lambda tp, p, t: (tp + 1e-6) / (p + t - tp + 1e-6)),
    "Tversky": overlap(lambda tp, p, t: (tp + 1e-6) / (tp + (p - tp) / 2 + (t - tp) / 2 + 1e-6)),
    "GeneralizedDice": overlap(generalized_dice),
    "Lovasz": lovasz,
    "EarthMover": earth_mover,
    "CORAL": lambda xp, x, y: thresholds(xp, x, y).sum(1),
    "CORN": corn,
    "SSIM": ssim,
    "MSSSIM": msssim,
    "Perceptual": lambda xp, x, y: ((x - y) ** 2).mean((1, 2, 3)),
    "InfoNCE": lambda xp, a, b: xp.cross_entropy(cosines(xp, a, b) / 0.07, xp.arange(len(a))),
    "CLIP": clip,
    "SigLIP": siglip,
    "NTXent": labelled(ntxent),
    "SupCon": labelled(supcon),
    "MultiSimilarity": labelled(multi_similarity),
    "Triplet": lambda xp, a, p, n: xp.relu(xp.norm(a - p + 1e-6) - xp.norm(a - n + 1e-6) + 1),
    "Contrastive": contrastive,
    "CosineEmbedding": cosine_embedding,
}


def score(name, xp, x, weight=None, bias=None):
    """What `get_score` returns."""
    if name == "EarthMover":
        return xp.float(xp.softmax(x, 1).cumsum(1)[:, :-1] < 0.5).sum(1)
    if name in ("CORAL", "CORN"):
        return xp.float(x > 0 if name == "CORAL" else xp.sigmoid(x).cumprod(1) > 0.5).sum(1)
    if weight is None:
        return x[:, 1]
    if bias is not None:
        return x @ weight[1] + bias[1]
    if name == "CenterLoss":
        logits = x @ weight[:2].T - (weight[:2] ** 2).sum(1) / 2
        return logits[:, 1] - logits[:, 0] if len(weight) == 2 else logits[:, 1]
    if name == "SubCenterArcFace":
        return xp.amax(cosines(xp, x, weight[3:6]), 1)
    return cosines(xp, x, weight if name == "OCSoftmax" else weight[1:2])[:, 0]
