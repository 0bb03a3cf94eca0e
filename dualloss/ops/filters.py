"""Separable filters, as shifted sums: compilers fuse them, and no convolution rounds to TF32."""

import math

from dualloss.ops.arrays import slice_axis
from dualloss.ops.dispatch import Array, framework_of

Taps = tuple[float, ...]


def gaussian_taps(size: int, sigma: float) -> Taps:
    bell = [math.exp(-((i - (size - 1) / 2) ** 2) / (2 * sigma**2)) for i in range(size)]
    return tuple([height / sum(bell) for height in bell])


def blur(x: Array, taps: Taps, axes: tuple[int, ...]) -> Array:
    """Correlate `x` with `taps` along each of `axes`, without padding."""
    if framework_of(x) == "torch":
        import dualloss.ops.torch_filters as torch_filters

        return torch_filters.blur(x, taps, axes)
    if framework_of(x) == "jax":
        import dualloss.ops.jax_filters as jax_filters

        return jax_filters.blur(x, taps, axes)
    return shifted_sums(x, taps, axes)


def shifted_sums(x: Array, taps: Taps, axes: tuple[int, ...]) -> Array:
    for axis in axes:
        length = x.shape[axis] - len(taps) + 1
        total = taps[0] * slice_axis(x, axis, 0, length)
        for offset in range(1, len(taps)):
            total = total + taps[offset] * slice_axis(x, axis, offset, offset + length)
        x = total
    return x
