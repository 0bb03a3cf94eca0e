"""Specs from configs and config files."""

from dualloss.config.entries import build
from dualloss.config.files import load

__all__ = ["build", "load"]
