"""Searching the web, through Brave or SearXNG."""

from loopwright.tools.web_search.toolset import WebSearch

__all__ = ["WebSearch"]
