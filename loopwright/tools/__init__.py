"""Built-in toolsets, to list in an `LlmAgent`'s `tools`."""

from loopwright.tools.artifact_store import Artifact, ArtifactConflict, ArtifactInfo, ArtifactStore, UnknownArtifact
from loopwright.tools.artifacts import Artifacts
from loopwright.tools.browser import Browser
from loopwright.tools.files import Files
from loopwright.tools.knowledge import Knowledge
from loopwright.tools.mcp import Mcp
from loopwright.tools.shell import Shell
from loopwright.tools.todos import Todos
from loopwright.tools.web_search import WebSearch

__all__ = [
    "Artifact",
    "ArtifactConflict",
    "ArtifactInfo",
    "ArtifactStore",
    "Artifacts",
    "Browser",
    "Files",
    "Knowledge",
    "Mcp",
    "Shell",
    "Todos",
    "UnknownArtifact",
    "WebSearch",
]
