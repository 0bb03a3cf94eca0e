"""Losses on the structure of images."""

from dualloss.ops import Array
from dualloss.registry import register_loss
from dualloss.spec import Image, Positive, Window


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

    def formula(self, x: Array, y: Array, window: Window) -> Array:
        luminance, structure = self.dissimilarities(x, y, window)
        return window.average(luminance + structure - luminance * structure)

    def dissimilarities(self, x: Array, y: Array, window: Window) -> tuple[Array, Array]:
        """One minus each of SSIM's two factors, in every window.

        Written in x + y and x − y they take four blurs, not five, and keep their digits as x
        nears y.
        """
        c1, c2 = (self.k1 * self.data_range) ** 2, (self.k2 * self.data_range) ** 2
        mean_sum, variance_sum = window.moments(x + y)
        mean_gap, variance_gap = window.moments(x - y)
        luminance = 2 * mean_gap**2 / (mean_sum**2 + mean_gap**2 + 2 * c1)
        structure = 2 * variance_gap / (variance_sum + variance_gap + 2 * c2)
        return luminance, structure
