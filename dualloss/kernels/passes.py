"""Single passes over memory, for steps that eager torch would take several to make."""

import triton
import triton.language as tl


@triton.jit
def round_rows(
    WEIGHT,
    ROUNDED,
    INVERSE_NORM,
    n_rows,
    DIM: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Round each row to ROUNDED's dtype, and take 1 / its length afterwards; 0 for a zero row."""
    rows = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    entries = rows[:, None] * DIM + tl.arange(0, WIDTH)[None, :]
    inside = (rows < n_rows)[:, None] & (tl.arange(0, WIDTH) < DIM)[None, :]
    rounded = tl.load(WEIGHT + entries, inside, 0.0).to(tl.float32).to(ROUNDED.dtype.element_ty)
    tl.store(ROUNDED + entries, rounded, inside)
    square = tl.sum(rounded.to(tl.float32) * rounded.to(tl.float32), 1)
    tl.store(INVERSE_NORM + rows, tl.where(square == 0, 0.0, 1 / tl.sqrt_rn(square)), rows < n_rows)


@triton.jit
def remove_radial(
    GRADIENT,
    WEIGHT,
    INVERSE_NORM,
    n_rows,
    DIM: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Take from each row of GRADIENT its part along the weight's row."""
    rows = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    entries = rows[:, None] * DIM + tl.arange(0, WIDTH)[None, :]
    inside = (rows < n_rows)[:, None] & (tl.arange(0, WIDTH) < DIM)[None, :]
    inverse = tl.load(INVERSE_NORM + rows, rows < n_rows, 0.0)
    unit = tl.load(WEIGHT + entries, inside, 0.0).to(tl.float32) * inverse[:, None]
    gradient = tl.load(GRADIENT + entries, inside, 0.0)
    tl.store(GRADIENT + entries, gradient - unit * tl.sum(gradient * unit, 1)[:, None], inside)


@triton.jit
def scale_unless_one(VALUES, FACTOR, size, BLOCK: tl.constexpr):
    """`VALUES *= FACTOR`. The device decides to skip it, so the host never waits to find out."""
    factor = tl.load(FACTOR)
    if factor != 1:
        entries = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        tl.store(
            VALUES + entries, tl.load(VALUES + entries, entries < size) * factor, entries < size
        )
