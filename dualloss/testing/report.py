"""What the parity check found."""

import dataclasses
import math
from typing import Any, NamedTuple


class Measurement(NamedTuple):
    backend: str
    device: str
    dtype: str
    case: str
    kind: str
    """One of `KINDS`."""
    quantity: str
    error: float
    """The error's norm over the reference's norm."""
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def severity(self) -> float:
        return math.inf if math.isnan(self.error) else self.error / self.tolerance


KINDS = ("values", "gradients", "differences")


@dataclasses.dataclass
class Report:
    spec: str
    measurements: list[Measurement] = dataclasses.field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(measurement.passed for measurement in self.measurements)

    def rows(self) -> list[dict[str, Any]]:
        """The worst error of each kind, for each backend, device and dtype."""
        groups: dict[tuple[str, ...], list[Measurement]] = {}
        for measurement in self.measurements:
            groups.setdefault(measurement[:3], []).append(measurement)
        rows = []
        for (backend, device, dtype), group in groups.items():
            ranked = sorted(group, key=lambda measurement: measurement.severity)
            errors = dict.fromkeys(KINDS) | {each.kind: each.error for each in ranked}
            worst = ranked[-1]
            failure = f"FAILED: {worst.quantity}, {worst.case} (limit {worst.tolerance:.0e})"
            result = "ok" if worst.passed else failure
            rows.append(
                {"backend": backend, "device": device, "dtype": dtype, **errors, "result": result}
            )
        return rows

    def __str__(self) -> str:
        rows = self.rows()
        cells = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
        widths = [max(len(cell) for cell in column) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([self.spec, *lines])


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.1e}" if isinstance(value, float) else str(value)
