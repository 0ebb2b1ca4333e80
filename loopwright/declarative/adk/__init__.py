"""Google ADK's agent config files: their translation to a file of ours, and the `adk_*` agents that it names."""

from loopwright.declarative.adk.translation import converted

__all__ = ["converted"]
