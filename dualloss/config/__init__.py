"""Specs from configs and config files, and back."""

from dualloss.config.entries import build, to_config
from dualloss.config.files import load

__all__ = ["build", "load", "to_config"]
