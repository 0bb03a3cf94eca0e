"""The family of losses that compare images window by window."""

from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, keep
from dualloss.spec.fields import Count, Positive
from dualloss.spec.logits.targets import find_axis

if TYPE_CHECKING:
    import numpy as np

_MOST_COLOURS = 4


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
        """`x` averaged over pairs of pixels along each spatial axis; an odd last one stays."""
        for axis in self.axes:
            size = x.shape[axis]
            if size > 1:
                half = (size + 1) // 2
                if not ops.is_number(size) or size % 2:  # a symbolic size may be odd
                    longer = ops.concatenate([x, ops.slice_axis(x, axis, -1, None)], axis)
                    x = ops.slice_axis(longer, axis, 0, 2 * half)
                x = ops.mean(x.reshape(*x.shape[:axis], half, 2, *x.shape[axis + 1 :]), axis + 1)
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

    def check_integers(self, call: Call, name: str, image: Array) -> None:
        """State any conditions on an image that came as integers."""

    def evaluate(self, call: Call) -> Array:
        x, y = call.floating(call.inputs[0]), call.floating(call.inputs[1])
        call.require_same_shape((x, y))
        window, counted = self._window(call, x)
        x, y = keep(counted, x), keep(counted, y)
        for name, given, image in zip(call.names, call.inputs, (x, y), strict=True):
            if "int" in ops.dtype_name(given):
                self.check_integers(call, name, image)
        values = self.formula(x, y, window)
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

        def fits(axis: int) -> bool:
            return axis > 0 and all([shape[each] >= self.window_size for each in spatial(axis)])

        needs = f"each spatial axis needs {side} pixels"
        field = ("channel_axis", self.channel_axis)
        channel_axis = find_axis(call.name, field, shape, fits, lambda: needs)
        if not all([shape[axis] >= side for axis in spatial(channel_axis)]):
            raise ValueError(
                f"{call.name}: {needs}, got {shape} with channel_axis at {channel_axis}"
            )
        if self.channel_axis is None and len(shape) == 3 and shape[channel_axis] > _MOST_COLOURS:
            raise ValueError(
                f"{call.name}: the shape {shape} could be grey images, which need a channel axis "
                "of size 1, or signals, for which you set channel_axis"
            )
        counted = call.counted(shape)
        holes = None if counted is None else call.floating(~counted)
        taps = ops.gaussian_taps(self.window_size, self.sigma)
        return Window(taps, spatial(channel_axis), holes), counted
