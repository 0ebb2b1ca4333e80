"""Workflows written in YAML."""

from loopwright.declarative.loading import load

__all__ = ["load"]
