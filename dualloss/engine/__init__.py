"""Runs a spec's maths on the framework that its arrays belong to, plain or fused."""

from dualloss.engine.dispatch import run
from dualloss.engine.job import Context

__all__ = ["Context", "run"]
