"""psycopg's pool, made to keep quiet about what the store recovers from, and to say why it cannot connect."""

from __future__ import annotations

import logging
import weakref
from typing import Any, Self

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

_NAME = "loopwright"
_WAIT = 0.5
"""The pool's own attempts to connect back off for minutes. Cut short, they begin again with each request."""


class _Connection(psycopg.Connection[Any]):
    @classmethod
    def connect(cls, *arguments: Any, **settings: Any) -> Self:
        pool = settings.pop("pool")
        try:
            connection = super().connect(*arguments, **settings)
        except psycopg.Error as error:
            pool.refusal = str(error)
            raise
        pool.refusal = None
        return connection


class Pool(ConnectionPool[_Connection]):
    """It opens no connection until one is asked for."""

    def __init__(self, settings: dict[str, Any], size: int) -> None:
        self.refusal: str | None = None
        """Why the latest attempt to connect failed."""
        super().__init__(
            connection_class=_Connection,
            kwargs={**settings, "pool": weakref.proxy(self)},
            min_size=0,
            max_size=size,
            open=False,
            name=_NAME,
            reconnect_timeout=_WAIT,
        )

    def take(self) -> _Connection:
        """A connection, or raise `OperationalError` if none comes in a moment."""
        try:
            return self.getconn(_WAIT)
        except PoolTimeout:
            raise psycopg.OperationalError(self.refusal or "no connection came free, or opened, in time") from None


def _is_anothers(record: logging.LogRecord) -> bool:
    subject = record.args[0] if isinstance(record.args, tuple) and record.args else None
    return not (isinstance(subject, _Connection) or subject == _NAME)


# All pools share one logger. Ours would warn several times a second while a server restarts.
logging.getLogger("psycopg.pool").addFilter(_is_anothers)
