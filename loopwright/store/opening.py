"""Opening whichever store a path or URL names."""

from __future__ import annotations

import os

from loopwright.store.base import BaseStore
from loopwright.store.locations import is_url
from loopwright.store.sqlite import SqliteStore


def open_store(location: str | os.PathLike[str], *, create: bool = True, compact: bool = False) -> BaseStore:
    """A `PostgresStore` for a `postgresql://` or `postgres://` URL, and a `SqliteStore` for a path. Close it after."""
    if not is_url(location):
        return SqliteStore(location, create=create, compact=compact)
    from loopwright.store.postgres.store import PostgresStore

    return PostgresStore(os.fspath(location), create=create, compact=compact)
