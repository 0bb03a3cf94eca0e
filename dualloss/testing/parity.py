"""Compares every backend with the reference."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dualloss import tree, tuning
from dualloss.frameworks import HALF_DTYPES, Array
from dualloss.spec import Spec
from dualloss.testing import oracle
from dualloss.testing.cases import Case, are_rows, cases, rows_of, under_autocast
from dualloss.testing.report import Measurement, Report
from dualloss.testing.routes import ROUTES, Outcome, Route, run_numpy

TOLERANCES = {
    "float64": {"values": 1e-10, "gradients": 1e-10},
    "float32": {"values": 1e-5, "gradients": 1e-4},
    "bfloat16": {"values": 1e-5, "gradients": 1e-2},
    "float16": {"values": 1e-5, "gradients": 1e-2},
}
DIFFERENCES_TOLERANCE = 1e-5


def check(spec: Spec, inputs: tuple[Any, ...] | None = None, **options: Any) -> Report:
    """Raise `AssertionError`, with a table, unless all backends agree. Options: see `compare`."""
    report = compare(spec, inputs, **options)
    if not report.passed:
        raise AssertionError(f"the check fails on {report}")
    return report


def compare(
    spec: Spec,
    inputs: tuple[Any, ...] | None = None,
    *,
    backends: Sequence[str] = tuple(ROUTES),
    devices: Sequence[str] | None = None,
    dtypes: Sequence[str] = tuple(TOLERANCES),
    inductor: bool = True,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Measure each backend's values and gradients on random and on hard inputs.

    Values are compared with numpy's. Float64 gradients are compared with finite differences, and
    all gradients with the first backend's in float64. Under autocast, fused torch is compared with
    eager torch. It changes settings for the whole process, so run it in one thread at a time.

    `inputs` are small numpy arrays, for a spec whose `examples` do not suit it. `devices` are
    "cpu" and "gpu"; unset, all that are present. `inductor=False` runs torch's fused graph without
    generating code for it, which is much quicker. `progress` is told the runs done and in all.
    """
    if not dtypes or not set(dtypes) <= set(TOLERANCES):
        raise ValueError(f"dtypes must be among {list(TOLERANCES)}, got {dtypes!r}")
    places = _places(spec, backends, devices)
    report, all_cases = Report(repr(spec)), list(cases(spec, inputs, seed))
    with tuning.override(inductor=inductor):
        for number, case in enumerate(all_cases):
            fitting = [dtype for dtype in dtypes if dtype in HALF_DTYPES or not case.half_params]
            runs = [(backend, device, dtype) for backend, device in places for dtype in fitting]
            if not runs:
                continue
            values, state = run_numpy(spec, case)
            slopes = {} if case.half_params else oracle.finite_differences(spec, case, state)
            reference = Outcome(values, places[0][0](spec, case, "float64", places[0][1]).gradients)
            for index, (backend, device, dtype) in enumerate(runs):
                outcome = backend(spec, case, dtype, device)
                judged = outcome if dtype == "float64" else reference if index == 0 else None
                errors = list(_errors(outcome, reference, dtype))
                errors += [] if judged is None else _differences(judged, slopes)
                where = (backend.name, device, dtype, case.name)
                report.measurements += [Measurement(*where, *error) for error in errors]
                if progress is not None:
                    progress(number * len(runs) + index + 1, len(all_cases) * len(runs))
            if case.name in ("random", "tight clusters") and "float32" in dtypes:
                report.measurements += _autocast(spec, under_autocast(case), places)
    report.measurements += _independence(spec, all_cases[0])
    return report


def _autocast(spec: Spec, case: Case, places: list[tuple[Route, str]]) -> Iterator[Measurement]:
    """Autocast rounds some operands, and the fused path must round as the plain one does."""
    try:
        spec(*case.inputs, params=case.params)
    except ValueError:
        return  # the nudge left the spec's domain
    for backend, device in places:
        if backend.name == "torch fused":
            plain = ROUTES["torch eager"](spec, case, "float32", device)
            outcome = backend(spec, case, "float32", device)
            for error in _errors(outcome, plain, "bfloat16"):
                yield Measurement(backend.name, device, "float32", case.name, *error)


def _independence(spec: Spec, case: Case) -> Iterator[Measurement]:
    """Masking examples, leaving them out and, in a mean, giving them weight 0 must be the same."""

    def total(inputs: Any, **options: Any) -> Array:
        return np.sum(spec(*inputs, params=case.params, **options))

    is_mean = all(term.spec.is_mean() for term in spec.as_sum().parts)
    can_leave_out = are_rows(spec, dict(enumerate(case.inputs)))
    batch = next(iter(tree.by_path(case.inputs[0 if can_leave_out else -1]).values()))
    places, limit = np.arange(np.prod(batch.shape[:1], dtype=int)), TOLERANCES["float64"]["values"]
    fault = "the formula couples examples, and so is wrong under mask= or normalizer="
    for rows in (places % 3 != 1, places % 3 == 1):
        try:
            masked = total(case.inputs, mask=rows)
            others = [total(case.inputs, sample_weight=rows)] if is_mean else []
            others += [total(rows_of(case.inputs, rows))] if can_leave_out else []
        except (ValueError, IndexError):
            continue  # it takes no batch of that size
        for other in others:
            if other != masked and not (error := relative_error(other, masked, 1e-4)) <= limit:
                yield Measurement(
                    "numpy", "cpu", "float64", "masked", "values", fault, error, limit
                )


def _places(
    spec: Spec, names: Sequence[str], devices: Sequence[str] | None
) -> list[tuple[Route, str]]:
    if not set(names) <= set(ROUTES):
        raise ValueError(f"backends must be among {list(ROUTES)}, got {names!r}")
    if "jax" in names and not spec.works_in_blocks():
        names = [name for name in names if name != "jax blocked"]  # it would repeat "jax"
    present = {name: ROUTES[name].devices() for name in names}
    required = devices or (["gpu"] if os.environ.get("DUALLOSS_REQUIRE_GPU") == "1" else [])
    for name, found in present.items():
        if found and not set(required) <= set(found):
            raise AssertionError(f"{name} must run on {list(required)}, but finds only {found}")
    places = [
        (ROUTES[name], device)
        for name, found in present.items()
        for device in found
        if devices is None or device in devices
    ]
    if not places:
        raise ModuleNotFoundError('the check needs a framework: `pip install "dualloss[all]"`')
    return places


def _errors(outcome: Outcome, reference: Outcome, dtype: str) -> Iterator[tuple[Any, ...]]:
    limits = TOLERANCES[dtype]
    wanted = "float64" if dtype == "float64" else "float32"
    if outcome.values["loss"].dtype != wanted:
        yield "values", f"a loss in {outcome.values['loss'].dtype}", np.inf, limits["values"]
    for name, expected in reference.values.items():
        # State is stored in float32, whatever the inputs are.
        limit = TOLERANCES["float32"]["values"] if name.startswith("state") else limits["values"]
        yield "values", name, relative_error(outcome.values[name], expected), limit
    for path, expected in reference.gradients.items():
        actual = outcome.gradients[path]
        if dtype == "float16":
            # A gradient that float16 cannot hold must overflow in the right direction, or be
            # rounded to the nearest subnormal.
            actual, expected = (np.clip(x, -65504, 65504) for x in (actual, expected))
            actual = np.where(np.abs(actual - expected) <= 2.0**-25, expected, actual)
        error = relative_error(actual, expected)
        yield "gradients", _gradient_name(path), error, limits["gradients"]


def _differences(outcome: Outcome, slopes: dict[str, oracle.Slopes]) -> list[tuple[Any, ...]]:
    errors = []
    for path, (entries, expected) in slopes.items():
        gradient = outcome.gradients[path]
        # A difference quotient is only as good as the rounding of the loss allows.
        noise = 1e-4 * np.abs(outcome.values["loss"]).sum() * np.sqrt(len(entries))
        error = relative_error(gradient.flat[entries], expected, floor=noise)
        errors.append(("differences", _gradient_name(path), error, DIFFERENCES_TOLERANCE))
    return errors


def _gradient_name(path: str) -> str:
    return f"gradient of {path.partition('.')[2]}"


def relative_error(actual: Array, expected: Array, floor: float = 0.0) -> float:
    """The error's norm over the reference's norm; the plain norm if the reference is 0."""
    if np.shape(actual) != np.shape(expected):
        return np.inf
    error = np.linalg.norm(np.ravel(np.asarray(actual, np.float64) - expected))
    return float(error / (max(float(np.linalg.norm(np.ravel(expected))), floor) or 1.0))
