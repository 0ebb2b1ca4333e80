"""A connection that commits on the event loop, since a thread would double what a commit costs.

psycopg's own async connections work only on asyncio, and only on the event loop that made them.
"""

from __future__ import annotations

import select
from collections.abc import Sequence

import anyio
import psycopg
from psycopg import pq

from loopwright.store.postgres import schema

QUICK = 0.002
"""Seconds for which a reply may be awaited without letting the event loop turn."""
_APPLY = b"SELECT loopwright.apply($1)"


class Line:
    """One caller at a time may use it. It may have settings of its own, so no other user gets it afterwards."""

    def __init__(self, connection: psycopg.Connection, lease: float) -> None:
        self.connection = connection
        self._libpq = connection.pgconn
        # A pooler tells its client a process id of its own making, and may lose what was prepared.
        self._is_prepared = connection.execute("SELECT pg_backend_pid()").fetchall() == [(self._libpq.backend_pid,)]
        if self._is_prepared:
            connection.execute(schema.prepare_insert(lease))

    def insert_if_quick(self, arguments: Sequence[bytes]) -> bool:
        """Whether the prepared insert has committed a row. If the reply is slow, it may yet."""
        libpq = self._libpq
        if not self._is_prepared:
            return False
        try:
            libpq.send_query_prepared(b"put", arguments)
            if not select.select([libpq.socket], [], [], QUICK)[0]:
                return False
            libpq.consume_input()
            if libpq.is_busy() or (result := libpq.get_result()) is None:
                return False
            # The commit comes after the count of rows, so its failure would be a second result.
            return not libpq.is_busy() and libpq.get_result() is None and result.command_tuples == 1
        except ValueError:  # `select` cannot watch a socket with a high number
            self._is_prepared = False
            return False
        except (psycopg.Error, OSError):
            return False

    async def apply(self, changes: bytes) -> bytes | None:
        """What `loopwright.apply` gives, or None if it fails."""
        try:
            await self._results()  # of an insert that was given up on
            self._libpq.send_query_params(_APPLY, [changes], param_formats=[pq.Format.BINARY])
            results = await self._results()
        except (psycopg.Error, OSError):
            return None
        is_committed = [result.status for result in results] == [pq.ExecStatus.TUPLES_OK]
        return results[0].get_value(0, 0) if is_committed else None

    async def _results(self) -> list[pq.abc.PGresult]:
        libpq = self._libpq
        while libpq.flush():
            await anyio.wait_writable(libpq.socket)
        results: list[pq.abc.PGresult] = []
        while True:
            while libpq.is_busy():
                await anyio.wait_readable(libpq.socket)
                libpq.consume_input()
            if (result := libpq.get_result()) is None:
                return results
            results.append(result)
