"""Durable runs in one SQLite file."""

from loopwright.store.sqlite import SqliteStore

__all__ = ["SqliteStore"]
