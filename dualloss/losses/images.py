"""Losses on the structure of images."""

import math

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec import Call, Features, Image, NonNegative, Positive, Window, register_loss


def _at_least_zero(loss: Array) -> Array:
    """A variance of almost 0 can round to below it."""
    return ops.clip_value(loss, 0.0, math.inf)


@register_loss("SSIM")
class SSIM(Image):
    """One minus the structural similarity, averaged over Gaussian windows.

        loss = 1 − (2·μx·μy + c₁) / (μx² + μy² + c₁) · (2·σxy + c₂) / (σx² + σy² + c₂)
        c₁ = (k1 · data_range)²,   c₂ = (k2 · data_range)²

    Shapes: prediction and target alike, with a batch axis, a channel axis and 1 to 3 spatial axes.
    Under a mask, a window counts only if all of its pixels do.

    Paper: Wang et al., Image Quality Assessment: From Error Visibility to Structural Similarity,
    2004.

    >>> import numpy as np
    >>> print(f"{SSIM()(np.full((1, 3, 16, 16), 0.5), np.ones((1, 3, 16, 16))):.4f}")
    0.2000
    """

    data_range: Positive = 1.0
    k1: Positive = 0.01
    k2: Positive = 0.03

    def check_integers(self, call: Call, name: str, image: Array) -> None:
        fits = (ops.abs(image) <= 1) | (self.data_range != 1)
        call.require(fits, image, name, "lie within data_range, which is 1 (set 255 for 8 bits)")

    def formula(self, x: Array, y: Array, window: Window) -> Array:
        luminance, luminance_gap, structure_gap = self.factors(x, y, window)
        return _at_least_zero(window.average(luminance_gap + luminance * structure_gap))

    def factors(self, x: Array, y: Array, window: Window) -> tuple[Array, Array, Array]:
        """In every window: SSIM's first factor, one minus it, and one minus the second.

        With the variances of x + y and x − y they take four blurs, not five, and keep their digits
        as x nears y.
        """
        c1, c2 = (self.k1 * self.data_range) ** 2, (self.k2 * self.data_range) ** 2
        (x, level_x), (y, level_y) = window.centred(x), window.centred(y)
        mean_x, mean_y = window.mean(x), window.mean(y)
        variance_sum = window.mean((x + y) ** 2) - (mean_x + mean_y) ** 2
        variance_gap = window.mean((x - y) ** 2) - (mean_x - mean_y) ** 2
        mean_x, mean_y = mean_x + level_x, mean_y + level_y
        per_energy = 1 / (mean_x**2 + mean_y**2 + c1)
        return (
            (2 * mean_x * mean_y + c1) * per_energy,
            (mean_x - mean_y) ** 2 * per_energy,
            2 * variance_gap / (variance_sum + variance_gap + 2 * c2),
        )


def _log_of(mean: Array, gap: Array) -> Array:
    """log max(0, mean). Near 1 its digits are in `gap`, which is 1 − mean."""
    far = ops.where(mean <= 0, -math.inf, ops.log(ops.where(mean <= 0, 1.0, mean)))
    return ops.where(gap < 0.5, ops.log1p(-ops.where(gap < 0.5, gap, 0.0)), far)


@register_loss("MSSSIM")
class MSSSIM(SSIM):
    """One minus the structural similarity over several scales, each half the size of the last.

        loss = 1 − Π mⱼ^wⱼ,   mⱼ the mean of SSIM's second factor; at the last scale, of both

    Shapes: as `SSIM`, with sides over (window_size − 1) · 2^(scales − 1). There is a scale for each
    of `scale_weights`. A negative mⱼ would end all gradient, so it adds wⱼ·|mⱼ| to the loss.

    Paper: Wang, Simoncelli and Bovik, Multiscale Structural Similarity for Image Quality
    Assessment, 2003.

    >>> import numpy as np
    >>> spec = MSSSIM(scale_weights=[0.5, 0.5])
    >>> print(f"{spec(np.full((1, 3, 32, 32), 0.5), np.ones((1, 3, 32, 32))):.4f}")
    0.1056
    """

    scale_weights: tuple[NonNegative, ...] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)

    def smallest_side(self) -> int:
        return (self.window_size - 1) * int(2 ** (len(self.scale_weights) - 1)) + 1

    def counted_channels(self, window: Window) -> Array | None:
        for _ in self.scale_weights[1:]:
            window = window.halved()
        return window.counted_channels()

    def formula(self, x: Array, y: Array, window: Window) -> Array:
        log_similarity, inversion = 0.0, 0.0
        for scale, weight in enumerate(self.scale_weights, 1):
            luminance, luminance_gap, structure_gap = self.factors(x, y, window)
            if scale == len(self.scale_weights):
                mean = window.average(luminance * (1 - structure_gap))
                gap = window.average(luminance_gap + luminance * structure_gap)
            else:
                gap = window.average(structure_gap)
                mean, x, y, window = 1 - gap, window.halve(x), window.halve(y), window.halved()
            log_similarity = log_similarity + ops.weigh(weight, _log_of(mean, gap))
            inversion = inversion + weight * ops.relu(-mean)
        return _at_least_zero(inversion - ops.expm1(log_similarity))


@register_loss("Perceptual")
class Perceptual(Features):
    """The squared distance between two images' feature maps, from a network that you run.

        loss = Σ over the maps of layer_weight · mean((prediction − target)²)

    Shapes: two like lists or dicts of maps [batch, ...], or two single maps. `layer_weights`
    goes with lists.

    Paper: Johnson, Alahi and Fei-Fei, Perceptual Losses for Real-Time Style Transfer and
    Super-Resolution, 2016.

    >>> import numpy as np
    >>> maps = [np.ones((2, 8, 4, 4)), np.ones((2, 16))]
    >>> print(Perceptual(layer_weights=[1, 0.5])(maps, [3 * x for x in maps]))
    6.0
    """

    def formula(self, prediction: Array, target: Array) -> Array:
        return (prediction - target) ** 2
