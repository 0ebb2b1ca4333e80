"""Reading and changing the files in one folder."""

from loopwright.tools.files.toolset import Files

__all__ = ["Files"]
