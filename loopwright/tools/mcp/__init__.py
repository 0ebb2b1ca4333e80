"""The tools of a Model Context Protocol server."""

from loopwright.tools.mcp.toolset import Mcp

__all__ = ["Mcp"]
