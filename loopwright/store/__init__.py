"""Durable runs in one SQLite file, and the protocol that another store would follow."""

from loopwright.core.journal.store import BatchReads, Inbox, InboxLog, Mail, Record, RunInfo, RunLog, Store
from loopwright.store.sqlite import SqliteStore

__all__ = ["BatchReads", "Inbox", "InboxLog", "Mail", "Record", "RunInfo", "RunLog", "SqliteStore", "Store"]
