"""The `loopwright` command."""

from loopwright.cli.app import main

__all__ = ["main"]
