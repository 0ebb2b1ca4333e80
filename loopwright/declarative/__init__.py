"""Workflows written in YAML, and the data files that they read."""

from loopwright.declarative.data.read import read_data
from loopwright.declarative.loading import load
from loopwright.declarative.registry import register

__all__ = ["load", "read_data", "register"]
