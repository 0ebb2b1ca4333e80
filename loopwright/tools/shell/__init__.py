"""Commands and Python code, in a sandbox."""

from loopwright.tools.shell.toolset import Shell

__all__ = ["Shell"]
