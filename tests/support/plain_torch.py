"""Losses in torch's built-in ops alone, which every way of differentiating can see through."""

import itertools
import math

import torch
import torch.nn.functional as F


def sigmoid_focal(spec, x, t):
    p = x.sigmoid()
    entropy = -t * p.log() - (1 - t) * (1 - p).log()
    alpha, miss = spec.alpha * t + (1 - spec.alpha) * (1 - t), t * (1 - p) + (1 - t) * p
    return (alpha * miss**spec.gamma * entropy).mean()


def arcface(spec, x, y, weight):
    cos, m = F.normalize(x, dim=-1) @ F.normalize(weight).T, spec.margin
    widened = torch.where(cos > -math.cos(m), (cos.acos() + m).cos(), cos - m * math.sin(m))
    logits = spec.scale * torch.where(y[:, None] == torch.arange(len(weight)), widened, cos)
    return F.cross_entropy(logits, y, x.new_tensor(spec.class_weights))


def unreduced_cross_entropy(spec, x, y, weight, bias):
    return F.cross_entropy(x @ weight.T + bias, y, reduction="none")


def ssim(spec, x, y):
    offsets = torch.arange(spec.window_size, dtype=x.dtype) - spec.window_size // 2
    window = torch.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * spec.sigma**2))

    def mean(image):
        return F.conv2d(image.flatten(0, 1)[:, None], (window / window.sum())[None, None])

    product, energy = mean(x) * mean(y), mean(x) ** 2 + mean(y) ** 2
    luminance = (2 * product + spec.k1**2) / (energy + spec.k1**2)
    structure = (2 * (mean(x * y) - product) + spec.k2**2) / (
        mean(x * x + y * y) - energy + spec.k2**2
    )
    return 1 - (luminance * structure).mean()


def nt_xent(spec, x, y):
    odds = (F.normalize(x) @ F.normalize(x).T / spec.temperature).exp()
    same = y[:, None] == y
    positive = same & ~torch.eye(len(y), dtype=torch.bool)
    rivals = (odds * ~same).sum(1, keepdim=True)
    return (torch.log1p(rivals / odds) * positive).sum() / positive.sum()


def ctc(spec, x, labels, frames, lengths):
    """The definition: a sum over every path that collapses to the labels. With none, it is 0."""
    log_p, total = x.log_softmax(2), 0
    for row, (time, length) in enumerate(zip(frames.tolist(), lengths.tolist(), strict=True)):
        wanted = labels[row, :length].tolist()
        paths = [
            path
            for path in itertools.product({spec.blank, *wanted}, repeat=time)
            if [each for each, _ in itertools.groupby(path) if each != spec.blank] == wanted
        ]
        if paths:
            scores = log_p[torch.arange(time), row, torch.tensor(paths)].sum(1)
            total = total - scores.logsumexp(0) / max(length, 1)
    return total / len(labels)
