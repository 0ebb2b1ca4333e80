"""Reports on a stored run."""

from loopwright.debugger.page import Report, report

__all__ = ["Report", "report"]
