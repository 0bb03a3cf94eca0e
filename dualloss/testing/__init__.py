"""The parity check: one spec, every backend and device present, against numpy in float64."""

from dualloss.testing.parity import check, compare
from dualloss.testing.report import Report

__all__ = ["Report", "check", "compare"]
