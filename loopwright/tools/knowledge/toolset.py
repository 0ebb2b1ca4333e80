"""`Knowledge`: the search tool, and how it words its results."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.llm.tools import Tool
from loopwright.tools.base import BuiltInToolset, LocalPath
from loopwright.tools.knowledge.index import Hit, Index


class Knowledge(BuiltInToolset):
    """The `search_knowledge` tool: full-text search over the documents beneath `root`.

    `index` is the SQLite file, by default in the user's cache folder. `encoding` is for files that are not Unicode;
    by default it is guessed.
    """

    root: LocalPath = Field(kw_only=False)
    index: LocalPath | None = None
    encoding: str | None = None

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}: use one of Python's names, such as cp1252") from None
        return name

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        self._folder()
        yield self._offered(self.tools())

    def tools(self) -> Sequence[Tool]:
        def search_knowledge(
            ctx: Context,
            query: str,
            type: str | None = None,
            tags: list[str] | None = None,
            limit: Annotated[int, Field(ge=1, le=20)] = 5,
        ) -> str:
            """Search the knowledge base. Gives the best documents, each with its best passage.

            Args:
                query: Plain words to look for. There are no operators.
                type: Only documents of this type.
                tags: Only documents that have all of these tags.
                limit: The most documents to return.
            """
            root = self._folder()
            file = Path(self.index or _cached_index(root)).resolve()
            with Index.opened(file, lambda: ctx.cancelled) as index:
                index.refresh(root, self.encoding, file)
                hits = index.search(query, type, tags or (), limit)
                return "\n\n".join(_shown(rank, hit) for rank, hit in enumerate(hits, 1)) or _nothing_in(index)

        return [self._reading(search_knowledge)]

    def _folder(self) -> Path:
        if not Path(self.root).is_dir():
            raise UsageError(f"the knowledge base {self.root} is not a folder: create it, or correct `root`")
        return Path(self.root).resolve()


def _cached_index(root: Path) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(cache, "loopwright", "knowledge", f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:24]}.db")


def _shown(rank: int, hit: Hit) -> str:
    tags = f"; tags: {', '.join(hit.tags)}" if hit.tags else ""
    return f"{rank}. {hit.title} ({hit.path}; type: {hit.type}{tags})\n{hit.passage}".rstrip()


def _nothing_in(index: Index) -> str:
    documents, unread = index.contents()
    lists = {
        "Types": _some(kind for kind, _ in documents),
        "Tags": _some(tag for _, tags in documents for tag in tags),
        "Not searched (binary, too big or unreadable)": _some(unread),
    }
    summary = f"No match in {len(documents):,} document{'s' * (len(documents) != 1)}. Try other words or no filter."
    return "\n".join([summary, *(f"{label}: {listed}" for label, listed in lists.items() if listed)])


def _some(names: Iterable[str]) -> str:
    ranked = [name for name, _ in Counter(names).most_common()]
    return ", ".join(ranked[:20]) + (f" and {len(ranked) - 20:,} more" if len(ranked) > 20 else "")
