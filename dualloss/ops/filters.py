"""Separable filters, as shifted sums: compilers fuse them, and no convolution rounds to TF32."""

import math

from dualloss.backends.dispatch import backend_of
from dualloss.backends.shared import Taps
from dualloss.frameworks import Array


def gaussian_taps(size: int, sigma: float) -> Taps:
    """`size` samples of a Gaussian that sum to 1, as plain numbers for `blur`."""
    bell = [math.exp(-((i - (size - 1) / 2) ** 2) / (2 * sigma**2)) for i in range(size)]
    return tuple([height / sum(bell) for height in bell])


def blur(x: Array, taps: Taps, axes: tuple[int, ...]) -> Array:
    """Correlate `x` with `taps` along each of `axes`, without padding."""
    return backend_of(x).blur(x, taps, axes)
