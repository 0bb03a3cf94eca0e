"""Runs a spec on numpy inputs through one backend."""

from typing import NamedTuple

import numpy as np
import torch

from dualloss import tree, tuning
from dualloss.testing.cases import Case
from dualloss.testing.oracle import upstream_for
from dualloss.testing.parity import relative_error
from dualloss.testing.routes import ROUTES


class Result(NamedTuple):
    loss: np.ndarray
    grad: np.ndarray
    """For the first input."""
    grads: dict


def run(
    backend, spec, *inputs, params=None, dtype="float32", device="cpu", half_params=False, **options
):
    arrays = tree.map_leaves(np.asarray, {"inputs": dict(enumerate(inputs)), "options": options})
    params = tree.map_leaves(np.asarray, params or {})
    case = Case("given", tuple(arrays["inputs"].values()), params, arrays["options"], half_params)
    with tuning.override(inductor=False):
        values, gradients = ROUTES[backend](spec, case, dtype, device)
    upstream = upstream_for(())
    grads = {path.partition(".")[2]: x / upstream for path, x in gradients.items()}
    return Result(values["loss"], next(iter(grads.values())), grads)


def assert_close(actual, expected, tolerance=1e-5):
    if hasattr(actual, "detach"):
        actual = actual.detach().double().cpu()
    if hasattr(expected, "detach"):
        expected = expected.detach().double().cpu()
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    error = relative_error(actual, expected)
    assert error <= tolerance, f"off by {error:.1e}:\n{actual}\n{expected}"


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
