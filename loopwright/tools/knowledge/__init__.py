"""Full-text search over a folder of documents."""

from loopwright.tools.knowledge.toolset import Knowledge

__all__ = ["Knowledge"]
