"""These tests run on a GPU, and on the CPU in the process that test_kernels.py starts."""

import os

import jax
import numpy as np
import pytest
import torch

from dualloss import tuning
from dualloss.primitives.jax import tiles as jax_tiles
from dualloss.primitives.torch import tiles as torch_tiles

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def interpreted_launch(programs, inputs, outputs, odds, options):
    """Stands in for jax-triton, which needs a GPU: the same kernel and arguments, on the host."""
    *arrays, n_rows, n_columns, odds_lines = inputs

    def to_torch(x):
        wide = np.array(x, np.int32 if x.dtype == np.int32 else np.float32)
        return torch.from_numpy(wide).to(getattr(torch, x.dtype.name))

    def on_host(arrays, odds):
        given = [*map(to_torch, arrays), n_rows, n_columns, odds_lines]
        odds = None if odds is None else to_torch(odds)
        results = torch_tiles.launch(programs, given, outputs, odds, options)
        return [x.float().numpy().astype(t.dtype) for x, t in zip(results, types, strict=True)]

    types = [jax.ShapeDtypeStruct(shape, jax.numpy.dtype(dtype)) for shape, dtype in outputs]
    return jax.pure_callback(on_host, types, arrays, odds, vmap_method="sequential")


@pytest.fixture(params=["cpu" if INTERPRETED else pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if INTERPRETED:
        monkeypatch.setattr(jax_tiles, "launch", interpreted_launch)
    with tuning.override(triton=True if INTERPRETED else None):
        yield request.param
