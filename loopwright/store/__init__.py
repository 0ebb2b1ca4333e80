"""Durable runs in one SQLite file, and the protocol that another store would follow."""

from loopwright.core.journal.store import BatchReads, Record, RunInfo, RunLog, Store
from loopwright.store.sqlite import SqliteStore

__all__ = ["BatchReads", "Record", "RunInfo", "RunLog", "SqliteStore", "Store"]
