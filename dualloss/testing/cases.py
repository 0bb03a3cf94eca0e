"""The inputs that a spec is checked on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualloss import tree
from dualloss.ops import Array
from dualloss.spec import Spec
from dualloss.spec.families.headed import Headed

_REPEATS = 96
"""Enough for a sum in bfloat16 to go wrong."""


class Case(NamedTuple):
    name: str
    inputs: tuple[Any, ...]
    params: dict[str, Any]
    options: dict[str, Any]
    """The mask and the sample weights."""
    half_params: bool = False
    """Whether the parameters take the inputs' dtype, which is then always a half one."""
    autocast: bool = False

    def differentiable(self, spec: Spec) -> dict[str, Any]:
        """The inputs and parameters by name; those that are floating get gradients."""
        return {"inputs": spec.name_inputs(self.inputs, {}), "params": self.params}


def cases(spec: Spec, inputs: tuple[Any, ...] | None, seed: int) -> Iterator[Case]:
    """Random inputs, then harder ones made from them, as far as the spec accepts those."""
    rng = np.random.default_rng(seed)
    params = _on_floats(_exact_in_half, spec.init(seed))
    given = tuple(spec.examples(rng) if inputs is None else inputs)
    random = _on_floats(_exact_in_half, tree.map_leaves(np.asarray, _boxed(given)))
    first, *rest = random.values()
    yield Case("random", (first, *rest), params, {})
    harder = [
        Case("kinks", tuple(_on_floats(np.round, random).values()), params, {}),
        Case("saturated", (_on_floats(_scale_rows(32), first), *rest), params, {}),
        Case("zero vectors", (_on_floats(_scale_rows(0), first), *rest), params, {}),
        _masked(random, params, rng),
    ]
    terms = [term.spec for term in spec.as_sum().parts]
    if all(isinstance(term, Headed) for term in terms) and np.ndim(rest[0]) == 1:
        n_classes = terms[0].listed_classes() or terms[0].classes_for(first.shape[-1])  # type: ignore[attr-defined]
        one_hot = np.eye(n_classes)[rest[0].astype(int) % n_classes]
        harder.append(Case("soft targets", (first, (3 * one_hot + one_hot[::-1]) / 4), params, {}))
    is_labelled = len(rest) == 1 and getattr(rest[0], "ndim", 0) == 1 and not is_floating(rest[0])
    if is_labelled and getattr(first, "ndim", 0) == 2 and len(first) == len(rest[0]):
        harder.append(Case("tight clusters", _clustered(first, rest[0]), params, {}))
    has_head = bool(spec.class_parameters()) or (bool(params) and spec.is_mean())
    if has_head and are_rows(spec, random):
        rows = np.tile(np.arange(len(next(iter(tree.by_path(random).values())))), _REPEATS)
        harder.append(Case("repeated labels", rows_of(random.values(), rows), params, {}, True))
    for case in harder:
        try:
            value = spec(*case.inputs, params=params, **case.options)
        except ValueError:
            continue  # outside the spec's domain, as 32 times a probability is
        if case.options or np.isfinite(value).all():
            yield case


def under_autocast(case: Case) -> Case:
    """`case`, moved off the numbers that half precision holds, so that any rounding shows."""
    rng = np.random.default_rng(0)

    def nudged(x: Array) -> Array:
        return x * rng.uniform(1 - 2**-7, 1, x.shape)

    first, params = _on_floats(nudged, case.inputs[0]), _on_floats(nudged, case.params)
    return Case(f"{case.name} under autocast", (first, *case.inputs[1:]), params, {}, autocast=True)


def are_rows(spec: Spec, inputs: Any) -> bool:
    """Whether axis 0 of every input runs over the examples, or is shared by them."""
    first, *others = tree.by_path(inputs).values()
    aligned = all(x.shape[:1] in ((), (1,), first.shape[:1]) for x in others)
    return aligned and first.ndim > 0 and spec.leads_with_examples(first.ndim)


def rows_of(inputs: Any, rows: Array) -> tuple[Any, ...]:
    """Those examples of inputs that `are_rows`."""
    picked = tree.map_leaves(lambda x: x if x.shape[:1] in ((), (1,)) else x[rows], _boxed(inputs))
    return tuple(picked.values())


def _clustered(x: Array, labels: Array) -> tuple[Array, Array]:
    """Two classes, each close to one point, as late in training."""
    leaders = np.resize(np.unique(labels, return_index=True)[1][:2], len(x))
    return _exact_in_half(x[leaders] + x[::-1] / 8), labels[leaders]


def is_floating(x: Array) -> bool:
    return bool(x.dtype.kind == "f")


def _boxed(inputs: tuple[Any, ...]) -> dict[int, Any]:
    return dict(enumerate(inputs))


def _on_floats(function: Any, arrays: Any) -> Any:
    return tree.map_leaves(lambda x: function(x) if is_floating(x) else x, arrays)


def _exact_in_half(x: Array) -> Array:
    """Rounded to fit both half-precision types, so that one float64 reference serves all."""
    mantissa, exponent = np.frexp(np.asarray(x, np.float64))
    rounded = np.ldexp(np.round(mantissa * 256) / 256, exponent)
    return np.where(np.abs(rounded) < 2.0**-14, 0.0, rounded)


def _scale_rows(factor: float) -> Any:
    def scale(x: Array) -> Array:
        scaled = x.copy()
        scaled[1::3] *= factor
        return scaled

    return scale


def _masked(inputs: dict[int, Any], params: dict[str, Any], rng: np.random.Generator) -> Case:
    size = len(next(iter(tree.by_path(inputs).values())))
    mask = np.arange(size) % 3 != 1

    def spoil(x: Array) -> Array:
        if x.shape[:1] != (size,):
            return x
        return np.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, np.nan)

    options = {"mask": mask, "sample_weight": rng.integers(1, 8, size) / 4}
    return Case("masked", tuple(_on_floats(spoil, inputs).values()), params, options)
