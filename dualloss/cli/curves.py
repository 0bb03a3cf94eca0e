"""A loss and its slope along one line through its inputs, in numpy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualloss.ops import Array
from dualloss.spec import Overlap, Pointwise, Spec
from dualloss.spec.families.headed import Headed
from dualloss.testing.oracle import HeldLoss


class Line(NamedTuple):
    label: str
    points: Array
    inputs: Callable[[float], tuple[Any, ...]]
    params: dict[str, Any]


def line_for(spec: Spec) -> Line:
    rng, params = np.random.default_rng(0), spec.init(0)
    first, *rest = spec.examples(rng)
    if isinstance(spec, Pointwise):
        label = f"{spec.input_names[0]}, with {' and '.join(spec.input_names[1:])} at 1"
        shape = (1, first.shape[-1])
        ones = [np.ones(shape)] * len(rest)
        return Line(label, np.linspace(-4, 5, 181), lambda x: (np.full(shape, x), *ones), params)
    if isinstance(spec, Headed) and spec.embedding_dim is not None and "bias" not in params:
        # Every class but the target is at a right angle to the embedding's plane.
        axes, weight = np.eye(spec.embedding_dim), params["weight"]
        weight[:], own = axes[-1], len(weight) // (spec.n_classes or 1) or 1
        label_index = spec.bonafide_label if len(weight) > 1 else 0
        weight[label_index * own : (label_index + 1) * own] = axes[0]

        def at_angle(degrees: float) -> tuple[Any, ...]:
            angle = np.radians(degrees)
            x = np.cos(angle) * axes[0] + np.sin(angle) * axes[1]
            return 10 * x[None], np.array([spec.bonafide_label])

        return Line(
            "degrees between an embedding and its class", np.linspace(1, 179, 179), at_angle, params
        )
    if isinstance(spec, Headed) and spec.embedding_dim is None and spec.takes_probabilities():
        last = np.eye(first.shape[-1])[-1:]
        target = np.array([spec.classes_for(first.shape[-1]) - 1])
        label = "the last class's logit, when it is the target and the others are 0"
        return Line(label, np.linspace(-6, 8, 141), lambda x: (x * last, target), params)
    if isinstance(spec, Overlap) and spec.activation is None and rest[0].shape == first.shape:
        label = "the probability given to the right side of each pixel"
        mask = rest[0]
        return Line(
            label, np.linspace(0.01, 0.99, 99), lambda p: (np.where(mask, p, 1 - p), mask), params
        )
    noise = rng.normal(size=first.shape)
    start = rest[0] if rest and np.shape(rest[0]) == first.shape else first
    label = f"the size of the noise added to {spec.input_names[0]}"
    return Line(label, np.linspace(0, 1, 41), lambda x: (start + x * noise, *rest), params)


def curves(spec: Spec, line: Line) -> tuple[list[float], list[float]]:
    """The loss at each point, and the slope that a framework's gradient gives there."""
    values, slopes, step = [], [], 1e-5

    def arguments(point: float) -> dict[str, Any]:
        return {"inputs": spec.name_inputs(line.inputs(point), {}), "params": line.params}

    for point in line.points:
        loss = HeldLoss(spec, arguments(point))
        values.append(float(np.sum(loss.value)))
        rise = np.sum(loss(arguments(point + step)) - loss(arguments(point - step)))
        slopes.append(float(rise) / (2 * step))
    return values, slopes


def draw(specs: dict[str, Spec], loss_axes: Any, slope_axes: Any = None) -> None:
    for name, spec in specs.items():
        line = line_for(spec)
        for axes, curve in zip((loss_axes, slope_axes), curves(spec, line), strict=True):
            if axes is not None:
                axes.plot(line.points, curve, label=name.replace("$", r"\$"))
                axes.set_xlabel(line.label)
                axes.grid(alpha=0.3)
    loss_axes.legend(fontsize="small")
