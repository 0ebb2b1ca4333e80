"""Durable runs in a SQLite file or a PostgreSQL database, and the protocol that another store would follow."""

from typing import TYPE_CHECKING

from loopwright.core.base.lazy import lazy_exports
from loopwright.core.journal.sessions import Session, Sessions
from loopwright.core.journal.store import BatchReads, Inbox, InboxLog, Mail, Record, RunInfo, RunLog, Store
from loopwright.store.base import BaseStore
from loopwright.store.opening import open_store
from loopwright.store.search import RunQuery, RunSearch
from loopwright.store.sqlite import SqliteStore

if TYPE_CHECKING:
    from loopwright.store.postgres.store import PostgresStore
else:
    __getattr__, __dir__ = lazy_exports(__name__, {"PostgresStore": "loopwright.store.postgres.store"})

__all__ = [
    "BaseStore",
    "BatchReads",
    "Inbox",
    "InboxLog",
    "Mail",
    "PostgresStore",
    "Record",
    "RunInfo",
    "RunLog",
    "RunQuery",
    "RunSearch",
    "Session",
    "Sessions",
    "SqliteStore",
    "Store",
    "open_store",
]
