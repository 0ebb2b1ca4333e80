"""Statements and transactions on a pool of connections, tried again while the server is away."""

from __future__ import annotations

import functools
import math
import select
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from loopwright.core.base.errors import StoreError
from loopwright.core.runtime import engine
from loopwright.store.locations import bad_url, without_password
from loopwright.store.postgres import schema
from loopwright.store.postgres.sql import Sql, Unreachable
from loopwright.store.postgres.text import escape, unescape
from loopwright.store.turns import turn

T = TypeVar("T")

# A lost connection, a server that stops or starts, too many connections, and another transaction in the way.
_PASSING = ("08", "57P", "53300", "25P03", "40001", "40P01", "55P03")
_CURES = {
    "25006": "Connect to the primary server, not to a replica.",
    "42501": "Grant this role CREATE on the database, or make it the owner of the schema `loopwright`.",
    "53100": "Free some space and resume; what was committed is safe.",
    "54000": "Write a value this large to a file, and pass its path on.",
}
_OTHERWISE = "If another program changed the schema `loopwright`, restore it from a backup."
_QUICK = 0.002
"""Seconds for which a reply may be awaited without letting the event loop turn."""
_POOL_WAIT = 0.5
"""The pool's own attempts to connect back off for minutes. Cut short, they begin again with each request."""


class Database:
    """One store's connections. They keep no state between transactions, so a pooler may swap them."""

    def __init__(self, url: str, *, create: bool, connections: int, timeout: float, lease: float) -> None:
        self.url = without_password(url)
        self.is_away = False
        """Whether the latest attempt to use the server failed."""
        self._size = connections
        self._is_quick = True
        self._timeout = timeout
        self._settings = _settings(url, timeout)
        self._pools: list[ConnectionPool] = []
        """The last is in use. Any others are a parent process's, which this one must neither use nor close."""
        # A process that is frozen or cut off in a transaction must not keep its locks for longer than its runs.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f" SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(lease)};"
            f" SET LOCAL lock_timeout = {_milliseconds(timeout)}"
        )
        try:  # not through the pool, which would only say that it timed out
            with psycopg.connect(**self._settings) as connection:
                self._in_transaction(connection, lambda sql: schema.prepare(sql, self.url, create=create))
        except psycopg.Error as error:
            raise self._explained(error) from None
        self.start_afresh()

    def start_afresh(self) -> None:
        """Use new connections from now on, as a forked process must."""
        pool: ConnectionPool = ConnectionPool(
            kwargs=self._settings,
            min_size=0,
            max_size=self._size,
            open=False,
            name="loopwright",
            reconnect_timeout=_POOL_WAIT,
        )
        self._pools.append(pool)
        self._is_started = False
        self._at_hand: list[psycopg.Connection] = []
        """A connection kept out of the pool for `call`, unless that is using it. Taking one from the pool may block."""
        self._may_keep = threading.Lock()

    def close(self) -> None:
        """Close the connections."""
        self._is_started = True
        self._pools[-1].close()
        while self._at_hand:
            self._at_hand.pop().close()

    def check_open(self) -> None:
        """Refuse to go on after `close`."""
        if self._is_started and self._pools[-1].closed:
            raise StoreError(f"The store {self.url} is closed. Open it again with PostgresStore(url).")

    def query(self, statement: str, *values: Any, timeout: float | None = None) -> list[Any]:
        """Run a statement that is safe to repeat, as a transaction of its own."""
        return self._retrying(lambda connection: _execute(connection, statement, values), timeout)

    async def call(self, statement: str, arguments: Sequence[Any], *, is_alone: bool) -> str | bytes:
        """The text that a statement gives, if it is safe to repeat. A thread would double what a commit costs.

        If the caller `is_alone` and the server has been quick, it waits in place for a moment, which costs less still.
        """
        if (connection := self._take_at_hand()) is not None:
            result, started = None, time.monotonic()
            try:
                with suppress(psycopg.Error, OSError):
                    result = await _exchange(connection.pgconn, statement, arguments, is_alone and self._is_quick)
                self._is_quick = time.monotonic() - started < _QUICK
            finally:
                if result is None or self._pools[-1].closed:
                    connection.close()
                    self._pools[-1].putconn(connection)
                    self._may_keep.release()
                else:
                    self._at_hand.append(connection)
            if result is not None:
                self.is_away = False
                return result
        return await self.in_thread(self._call_and_keep, statement, arguments)

    def transact(self, work: Callable[[Sql], T]) -> T:
        """Run `work` in a transaction. It is run again if that fails, also if only the acknowledgement was lost."""
        return self._retrying(lambda connection: self._in_transaction(connection, work), None)

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that uses the database, without holding up the event loop."""
        async with turn(self, self._size):
            return await engine.in_thread(function, *arguments, abandon=False)

    def _take_at_hand(self) -> psycopg.Connection | None:
        try:
            return self._at_hand.pop()
        except IndexError:
            return None

    def _call_and_keep(self, statement: str, arguments: Sequence[Any]) -> str:
        """The way that waits for the server and explains errors. It leaves a connection at hand for the next call."""
        [(result,)] = self.query(statement, *arguments)
        if self._may_keep.acquire(blocking=False):
            try:
                self._at_hand.append(self._pools[-1].getconn(_POOL_WAIT))
            except psycopg.Error:
                self._may_keep.release()
        return str(result)

    def _in_transaction(self, connection: psycopg.Connection, work: Callable[[Sql], T]) -> T:
        try:
            connection.execute(self._begin)
            result = work(lambda statement, *values: _execute(connection, statement, values))
            connection.commit()
        except BaseException:
            with suppress(psycopg.Error):
                connection.rollback()
            raise
        return result

    def _retrying(self, use: Callable[[psycopg.Connection], T], timeout: float | None) -> T:
        deadline = time.monotonic() + (self._timeout if timeout is None else timeout)
        while True:
            self.check_open()
            pool = self._pools[-1]
            if not self._is_started:
                pool.open()
                self._is_started = True
            try:
                connection = pool.getconn(_POOL_WAIT)
                try:
                    result = use(connection)
                finally:
                    pool.putconn(connection)
                self.is_away = False
                return result
            except psycopg.Error as error:
                if not _may_pass(error):
                    raise self._explained(error) from None
                if time.monotonic() >= deadline:
                    self.is_away = True
                    raise self._explained(error) from None
                time.sleep(0.02)

    def _explained(self, error: psycopg.Error) -> StoreError:
        # Only the first line: the rest may quote a statement's values. The error itself knows the password.
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        if _may_pass(error):
            return Unreachable(
                f"The store {self.url} cannot be reached ({cause}). Check the URL, the password and that the server "
                "is up and not held by a lock, and resume; what was committed is safe."
            )
        return StoreError(
            f"The store {self.url} cannot be used ({cause}). {_CURES.get(error.sqlstate or '', _OTHERWISE)}"
        )


def _settings(url: str, timeout: float) -> dict[str, Any]:
    given = None
    with suppress(psycopg.Error, ValueError):  # libpq's message quotes the URL, so it must not even be the context
        given = conninfo_to_dict(url)
    if given is None:
        raise bad_url()
    # Without these, a connection to a machine that vanished would hang for a quarter of an hour or more.
    patience = {
        "connect_timeout": math.ceil(min(timeout, 10)),
        "tcp_user_timeout": _milliseconds(timeout),
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "keepalives_count": 5,
    }
    ours = {"client_encoding": "utf8", "autocommit": True, "prepare_threshold": None}
    return {"fallback_application_name": "loopwright", **patience, **given, **ours}


def _execute(connection: psycopg.Connection, statement: str, values: tuple[Any, ...]) -> list[Any]:
    # Binary, since the text of a float depends on the server's settings.
    cursor = connection.execute(statement, [_escaped(value) for value in values] or None, binary=True)
    if cursor.rownumber is None:
        return []
    return [[unescape(value) if type(value) is str else value for value in row] for row in cursor.fetchall()]


async def _exchange(
    connection: pq.abc.PGconn, statement: str, arguments: Sequence[Any], in_place: bool
) -> bytes | None:
    """Run a statement on the event loop, and give its one value, or None if it fails.

    psycopg's own async connections work only on asyncio, and only on the event loop that made them.
    """
    if type(arguments[0]) is bytes:
        connection.send_query_params(_numbered(statement), arguments, param_formats=[pq.Format.BINARY])
    else:
        texts = [(escape(value) if isinstance(value, str) else repr(value)).encode() for value in arguments]
        connection.send_query_params(_numbered(statement), texts)
    while connection.flush():
        await anyio.wait_writable(connection.socket)
    with suppress(ValueError):  # `select` cannot watch a socket with a high number
        if in_place and select.select([connection.socket], [], [], _QUICK)[0]:
            connection.consume_input()
    results = []
    while True:
        while connection.is_busy():
            await anyio.wait_readable(connection.socket)
            connection.consume_input()
        if (result := connection.get_result()) is None:
            break
        results.append(result)
    # The commit comes after the rows, so its failure would be a second result.
    is_committed = [result.status for result in results] == [pq.ExecStatus.TUPLES_OK]
    return results[0].get_value(0, 0) if is_committed else None


@functools.cache
def _numbered(statement: str) -> bytes:
    """The statement with its placeholders as libpq spells them."""
    return (statement % tuple(f"${index + 1}" for index in range(statement.count("%s")))).encode()


def _escaped(value: Any) -> Any:
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return str(escape(value)) if isinstance(value, str) else value


def _may_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_PASSING)


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds * 1000, 2**31 - 1))
