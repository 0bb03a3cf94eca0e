"""The family of losses that compare images window by window."""

from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, keep
from dualloss.spec.fields import Count, Positive
from dualloss.spec.targets import find_axis

if TYPE_CHECKING:
    import numpy as np


class Window:
    """A Gaussian window that slides over the spatial axes, without padding."""

    def __init__(self, taps: tuple[float, ...], axes: tuple[int, ...], holes: Array | None) -> None:
        """`holes` is positive at masked pixels. A window counts only if it covers none."""
        self.taps, self.axes, self.holes = taps, axes, holes
        self.counted = None
        if holes is not None:
            spanned = tuple([axis for axis in axes if holes.shape[axis] > 1])
            self.counted = ops.blur(holes, (1.0,) * len(taps), spanned) == 0

    def mean(self, x: Array) -> Array:
        """The weighted mean of `x` in each window."""
        return ops.blur(x, self.taps, self.axes)

    def centred(self, x: Array) -> tuple[Array, Array]:
        """`x` less each channel's level, and that level. Take variances of the former."""
        share = 1.0
        if self.holes is not None:
            share = ops.mean(1 - ops.minimum(self.holes, 1.0), self.axes, keepdims=True)
        level = ops.divide_or_zero(ops.mean(ops.stop_gradient(x), self.axes, keepdims=True), share)
        return x - level, level

    def average(self, values: Array) -> Array:
        """[batch, channels]: the mean of one value a window, over the windows that count."""
        if self.counted is None:
            return ops.mean(values, self.axes)
        share = ops.mean(ops.cast_like(self.counted, values), self.axes)
        return ops.divide_or_zero(ops.mean(keep(self.counted, values), self.axes), share)

    def halve(self, x: Array) -> Array:
        """`x` averaged over pairs of pixels along each spatial axis; an odd one starts with a 0."""
        for axis in self.axes:
            if x.shape[axis] > 1:
                x = ops.pad(x, axis, 1, 0) if x.shape[axis] % 2 else x
                pairs = x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
                x = ops.mean(pairs, axis + 1)
        return x

    def halved(self) -> "Window":
        """The window for halved images."""
        return Window(self.taps, self.axes, None if self.holes is None else self.halve(self.holes))

    def counted_channels(self) -> Array | None:
        return None if self.counted is None else ops.any(self.counted, self.axes)


class Image(Spec):
    """`formula` takes two batches of 1-D to 3-D images and a `Window`; it gives [batch, channels].

    An example is an image, and its loss is the mean over its channels.
    """

    window_size: Count = 11
    sigma: Positive = 1.5
    channel_axis: int | None = None

    input_names: ClassVar[tuple[str, ...]] = ("prediction", "target")
    fixed_fields: ClassVar[tuple[str, ...]] = ("sigma",)
    example_priority: ClassVar[int] = 4

    def formula(self, x: Array, y: Array, window: Window) -> Array:
        return super().formula()

    def smallest_side(self) -> int:
        return self.window_size

    def evaluate(self, call: Call) -> Array:
        x, y = call.floating(call.inputs[0]), call.floating(call.inputs[1])
        call.require_same_shape((x, y))
        window, counted = self._window(call, x)
        values = self.formula(keep(counted, x), keep(counted, y), window)
        channels = self.counted_channels(window)
        if channels is None:
            return call.reduce(self.reduction, ops.mean(values, 1), None)
        share = ops.mean(call.floating(channels), 1)
        per_image = ops.divide_or_zero(ops.mean(keep(channels, values), 1), share)
        return call.reduce(self.reduction, per_image, ops.any(channels, 1))

    def counted_channels(self, window: Window) -> Array | None:
        return window.counted_channels()

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        channels = self.counted_channels(self._window(call, call.inputs[0])[0])
        return call.count(
            call.inputs[0].shape[:1], None if channels is None else ops.any(channels, 1)
        )

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        side = self.smallest_side()
        shape = [2, side + 2, side + 3]
        shape.insert(
            1 if self.channel_axis is None else self.channel_axis % 4, 2 if side > 2 else 1
        )
        target = rng.uniform(size=shape)
        return target + rng.normal(0, 0.2, shape), target

    def _window(self, call: Call, x: Array) -> tuple[Window, Array | None]:
        shape, side = tuple(x.shape), self.smallest_side()
        if not 3 <= len(shape) <= 5:
            raise call.error(
                call.names[0], "have a batch, a channel and 1 to 3 spatial axes", shape
            )

        def spatial(channel_axis: int) -> tuple[int, ...]:
            return tuple([axis for axis in range(1, len(shape)) if axis != channel_axis])

        channel_axis = find_axis(
            call.name,
            ("channel_axis", self.channel_axis),
            shape,
            lambda axis: axis > 0 and all([shape[each] >= side for each in spatial(axis)]),
            lambda: f"each spatial axis needs {side} pixels",
        )
        counted = call.counted(shape)
        holes = None if counted is None else call.floating(~counted)
        taps = ops.gaussian_taps(self.window_size, self.sigma)
        return Window(taps, spatial(channel_axis), holes), counted
