"""The forward half of the log-sum-exp primitive: a matrix product that ends in `exp`."""

import triton
import triton.language as tl


@triton.jit
def exp_product(
    ROWS,
    WEIGHT,
    ROW_SCALE,
    COLUMN_SCALE,
    BIAS,
    ROW_IDS,
    COLUMN_IDS,
    SHIFT,
    STALE,
    n_rows,
    n_columns,
    odds_lines,
    ALIASED_ODDS,
    ODDS,
    MAXIMA,
    SUMS,
    DIM: tl.constexpr,
    HAS_COLUMN_SCALE: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    WRITE_ODDS: tl.constexpr,
    WRITE_SUMS: tl.constexpr,
    ONLY_STALE: tl.constexpr,
    PRECISION: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
):
    """One tile of z = row_scale × (column_scale × rows·weightᵀ + bias), less the ids that match.

    MAXIMA and SUMS, [column tiles, rows], get the tile's max z and Σ exp(z − max z), whatever
    SHIFT is. ODDS, [rows, 64 × odds_lines], gets exp(z − SHIFT) × column_scale. With ONLY_STALE,
    a tile with no STALE row does nothing. ALIASED_ODDS is unused: jax-triton 0.3 passes a buffer
    twice if it is updated in place.
    """
    LOG2E: tl.constexpr = 1.4426950408889634
    LOWEST: tl.constexpr = -3.4028234663852886e38
    # Neighbouring programs share a tile of the weight, so it leaves memory once for each band.
    BAND: tl.constexpr = 16
    band_programs = BAND * tl.cdiv(n_columns, TILE_COLUMNS)
    first_in_band = tl.program_id(0) // band_programs * BAND
    band_height = tl.minimum(tl.cdiv(n_rows, TILE_ROWS) - first_in_band, BAND)
    place = tl.program_id(0) % band_programs
    column_tile = place // band_height
    rows = (first_in_band + place % band_height) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    columns = column_tile * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    # Past the edge, a tile reads the last row or column again; only its stores need a mask.
    row = tl.minimum(rows, n_rows - 1).to(tl.int64)
    column = tl.minimum(columns, n_columns - 1).to(tl.int64)
    if ONLY_STALE:  # noqa: SIM102  (decided when compiling)
        if tl.max(tl.load(STALE + row)) == 0:
            return

    depth = tl.arange(0, TILE_DEPTH)
    left = ROWS + row[:, None] * DIM + depth[None, :]
    right = WEIGHT + column[None, :] * DIM + depth[:, None]
    z = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    for start in range(0, DIM, TILE_DEPTH):
        if DIM % TILE_DEPTH == 0:
            a, b = tl.load(left), tl.load(right)
        else:
            a = tl.load(left, depth[None, :] < DIM - start, 0.0)
            b = tl.load(right, depth[:, None] < DIM - start, 0.0)
        z = tl.dot(a, b, z, input_precision=PRECISION)
        left += TILE_DEPTH
        right += TILE_DEPTH

    if HAS_COLUMN_SCALE:
        column_scale = tl.load(COLUMN_SCALE + column)[None, :]
        z *= column_scale
    if HAS_BIAS:
        z += tl.load(BIAS + column)[None, :]
    z *= tl.load(ROW_SCALE + row)[:, None]
    counts = tl.load(ROW_IDS + row)[:, None] != tl.load(COLUMN_IDS + column)[None, :]
    z = tl.where(counts & (columns < n_columns)[None, :], z, float("-inf"))

    if WRITE_SUMS:
        largest = tl.maximum(tl.max(z, 1), LOWEST)
        odds = tl.exp2((z - largest[:, None]) * LOG2E)
        entries = column_tile.to(tl.int64) * n_rows + rows
        tl.store(MAXIMA + entries, largest, rows < n_rows)
        tl.store(SUMS + entries, tl.sum(odds, 1), rows < n_rows)
        if WRITE_ODDS:
            odds *= tl.exp2((largest - tl.load(SHIFT + row)) * LOG2E)[:, None]
    else:
        odds = tl.exp2((z - tl.load(SHIFT + row)[:, None]) * LOG2E)
    if WRITE_ODDS:
        if HAS_COLUMN_SCALE:
            odds *= column_scale
        odds_width = 64 * odds_lines  # so that the compiler knows the stores to be aligned
        inside = (rows < n_rows)[:, None] & (columns < odds_width)[None, :]
        tl.store(ODDS + row[:, None] * odds_width + columns[None, :], odds, inside)
