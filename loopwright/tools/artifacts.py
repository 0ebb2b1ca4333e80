"""`Artifacts`: documents that a model saves for people, and that outlast the run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence
from typing import ClassVar, TypeVar

from pydantic import Field

from loopwright.core.api.context import Context
from loopwright.core.definitions.fields import Count, Positive, Seconds
from loopwright.core.runtime import engine
from loopwright.llm.tools import Tool
from loopwright.tools.artifact_store import ArtifactInfo, ArtifactStore, ArtifactType, Busy
from loopwright.tools.base import BuiltInToolset, LocalPath
from loopwright.tools.shared.places import store_path
from loopwright.tools.shared.text import PAGE

T = TypeVar("T")
_LISTED = 50


class Artifacts(BuiltInToolset):
    """Lets a model create, read, update and list artifacts, in `file` or by default beside the run's store."""

    _names: ClassVar[Sequence[str]] = ("create_artifact", "read_artifact", "update_artifact", "list_artifacts")

    file: LocalPath | None = Field(default=None, kw_only=False)
    timeout: Seconds | None = 30

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        """The tools, for one execution of an agent."""
        file = self.file or ArtifactStore.beside(store_path(ctx)).path
        own = _ArtifactTools(ArtifactStore(file, busy_timeout=0.1), ctx.run_id, ctx.path)
        reading = self._reading(own.read_artifact), self._reading(own.list_artifacts)
        yield self._offered([self._changing(own.create_artifact), self._changing(own.update_artifact), *reading])


class _ArtifactTools:
    def __init__(self, store: ArtifactStore, run_id: str, agent: str) -> None:
        self._store = store
        self._create = functools.partial(store.create, run_id=run_id, agent=agent)
        self._update = functools.partial(store.update, run_id=run_id, agent=agent)
        self._run_id = run_id
        self._queue = engine.Lock(fast_acquire=True)

    async def create_artifact(self, title: str, content: str, type: ArtifactType = "text") -> str:
        """Save a finished piece of work, such as a report, for people to read later."""
        return f"Created {_described(await self._done(lambda: self._create(title, content, type)))}"

    async def update_artifact(self, id: int, content: str, base_version: int, title: str | None = None) -> str:
        """Save a new version of an artifact. The old versions are kept.

        Args:
            content: The whole new content.
            base_version: The version that you last read or saved.
        """
        saved = await self._done(lambda: self._update(id, content, title=title, base_version=base_version))
        return f"Saved {_described(saved)}"

    async def read_artifact(self, id: int, version: Positive | None = None, offset: Count = 0) -> str:
        """Read an artifact, by default its latest version. A long one comes a page at a time."""
        artifact = await self._done(lambda: self._store.get(id, version))
        if offset and offset >= artifact.size:
            raise ValueError(f"that is past the end: the artifact has {artifact.size} characters")
        end = offset + PAGE
        more = f"\n[There is more. Read on with version={artifact.version}, offset={end}.]" * (end < artifact.size)
        return f"{_described(artifact)}\n{artifact.content[offset:end]}{more}"

    async def list_artifacts(self, type: ArtifactType | None = None, this_run: bool = False, offset: Count = 0) -> str:
        """List the saved artifacts, newest first."""
        found = await self._done(lambda: self._store.list(run_id=self._run_id if this_run else None, type=type))
        end = offset + _LISTED
        more = [f"[There are more. List on with offset={end}.]"] * (end < len(found))
        return "\n".join([*map(_described, found[offset:end]), *more]) or "No artifacts."

    async def _done(self, work: Callable[[], T]) -> T:
        """Wait for the file in short spells, so that a cancelled call ends promptly and saves nothing later."""
        async with self._queue:
            while True:
                with contextlib.suppress(Busy):
                    return await engine.in_thread(work, abandon=False)


def _described(info: ArtifactInfo) -> str:
    return f"artifact {info.id}, version {info.version}: {info.title} ({info.type}, {info.size:,} characters)"
