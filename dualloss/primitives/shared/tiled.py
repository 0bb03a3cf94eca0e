"""The log-sum-exp primitive over the Triton kernel, for either framework.

The kernel writes E = exp(logits − shift) once, in half precision if the operands are, and two
library products turn E into both gradients. They need one shift a row before its largest logit is
known. So the shift is guessed from the first tile, and a last launch, in which tiles with no bad
guess return at once, mends E. The sums never depend on the guess.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from dualloss.frameworks import Array, Shape
from dualloss.ops.arrays import cast, dtype_name
from dualloss.ops.elementwise import abs, log, where
from dualloss.ops.reductions import merge_logsumexp

_SAFE_EXPONENT = 40.0
"""How far a guess may miss: e^±40 leaves half of float32's and bfloat16's range for the rest."""

Launch = Callable[[int, list[Any], list[tuple[Shape, str]], Array, dict[str, Any]], list[Array]]
"""Runs `exp_product`: (programs, inputs, outputs' shapes and dtypes, odds to update, options)."""


class Operands(NamedTuple):
    """Packed arrays. The first two share a dtype, the scales and bias are float32, ids int32."""

    rows: Array
    weight: Array
    row_scale: Array
    column_scale: Array | None
    bias: Array | None
    row_ids: Array
    column_ids: Array


def odds_layout(n_rows: int, n_columns: int, operand_dtype: str | None) -> tuple[Shape, str]:
    """Rows are padded to keep the library products aligned. float16 lacks the range."""
    half = operand_dtype not in (None, "float32")
    return (n_rows, (n_columns + 63) // 64 * 64), "bfloat16" if half else "float32"


class Tiled:
    def __init__(self, operands: Operands, launch: Launch, tf32: bool) -> None:
        self.operands, self.launch, self.tf32 = operands, launch, tf32
        self.half = dtype_name(operands.rows) != "float32"
        # Three stages of either fit the 99 KB of shared memory that every card since Ampere has.
        self.tile = (128, 128, 64) if self.half else (64, 64, 32)

    def logsumexp(self) -> tuple[Array, Array]:
        _, maxima, sums = self._run(None, sums=True)
        return merge_logsumexp(maxima, log(sums))

    def odds(self, shift: Array) -> Array:
        """exp(logits − shift) × column scale, for a shift that is known to be safe."""
        return self._run(shift, sums=False)[0]

    def logsumexp_and_odds(self, room: Array | None = None) -> tuple[Array, Array, Array]:
        """The split log-sum-exp, and `odds` of its shift. `room` is a buffer for them."""
        first_tile = min(self.tile[1], self.operands.weight.shape[0])
        guess = self._run(None, sums=True, n_columns=first_tile)[1][0]
        odds, maxima, sums = self._run(guess, sums=True, odds=room)
        largest, rest = merge_logsumexp(maxima, log(sums))
        stale = ~(abs(largest - guess) < _SAFE_EXPONENT)
        shift = where(stale, largest, guess)
        odds = self._run(shift, sums=False, odds=odds, stale=cast(stale, "int32"))[0]
        return shift, rest + (largest - shift), odds

    def _run(
        self,
        shift: Array | None,
        sums: bool,
        odds: Array | None = None,
        stale: Array | None = None,
        n_columns: int | None = None,
    ) -> list[Array]:
        given = self.operands
        n_rows, dim = given.rows.shape
        n_columns = n_columns or given.weight.shape[0]
        row_tiles, column_tiles = -(-n_rows // self.tile[0]), -(-n_columns // self.tile[1])
        odds_shape, odds_dtype = odds_layout(n_rows, n_columns, dtype_name(given.rows))
        per_tile = ((column_tiles, n_rows) if sums else (1,), "float32")
        # The kernel reads no array that its options switch off, so any may stand in for one.
        arrays = [given.row_scale if array is None else array for array in (*given, shift, stale)]
        options = {
            "DIM": dim,
            "HAS_COLUMN_SCALE": given.column_scale is not None,
            "HAS_BIAS": given.bias is not None,
            "WRITE_ODDS": shift is not None,
            "WRITE_SUMS": sums,
            "ONLY_STALE": stale is not None,
            "PRECISION": "tf32" if self.tf32 or self.half else "ieee",
            **dict(zip(("TILE_ROWS", "TILE_COLUMNS", "TILE_DEPTH"), self.tile, strict=True)),
            "num_warps": 4,
            "num_stages": 3,
        }
        return self.launch(
            row_tiles * column_tiles,
            [*arrays, n_rows, n_columns, odds_shape[1] // 64],
            [((1,) if shift is None else odds_shape, odds_dtype), per_tile, per_tile],
            odds,
            options,
        )
