"""The `dualloss` command."""

from dualloss.cli.commands import app

__all__ = ["app"]
