"""Statements and transactions on a pool of connections, tried again while the server is away."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from loopwright.core.base.errors import StoreError
from loopwright.core.runtime import engine
from loopwright.store.locations import bad_url, without_password
from loopwright.store.postgres import schema
from loopwright.store.postgres.line import QUICK, Line
from loopwright.store.postgres.pool import Pool
from loopwright.store.postgres.sql import APPLY, Sql, Unreachable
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


class Database:
    """One store's connections. Behind a pooler, they keep no state between transactions."""

    def __init__(self, url: str, *, create: bool, connections: int, timeout: float, lease: float) -> None:
        self.url = without_password(url)
        self.is_away = False
        """Whether the latest attempt to use the server failed."""
        self._size = connections
        self._is_quick = True
        self._timeout = timeout
        self._lease = lease
        self._settings = _settings(url, timeout)
        self._pools: list[Pool] = []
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
        self._pools.append(Pool(self._settings, self._size))
        self._is_started = False
        self._at_hand: list[Line] = []
        """A connection kept out of the pool for commits, unless one is using it. Taking one from the pool may block."""
        self._may_keep = threading.Lock()

    def close(self) -> None:
        """Close the connections."""
        self._is_started = True
        self._pools[-1].close()
        while self._at_hand:
            self._at_hand.pop().connection.close()

    def check_open(self) -> None:
        """Refuse to go on after `close`."""
        if self._is_started and self._pools[-1].closed:
            raise StoreError(f"The store {self.url} is closed. Open it again with PostgresStore(url).")

    def query(self, statement: str, *values: Any, timeout: float | None = None) -> list[Any]:
        """Run a statement that is safe to repeat, as a transaction of its own."""
        return self._retrying(lambda connection: _execute(connection, statement, values), timeout)

    def insert_if_quick(self, arguments: Sequence[bytes]) -> bool:
        """Whether `Line.insert_if_quick` succeeded. It is tried only if the server was quick last time."""
        if not self._is_quick or (line := self._take_at_hand()) is None:
            return False
        try:
            return line.insert_if_quick(arguments)
        finally:
            self._put_back(line, is_sound=True)

    async def apply(self, changes: bytes) -> str | bytes:
        """What `loopwright.apply` gives. It runs on the event loop, unless that fails."""
        if (line := self._take_at_hand()) is not None:
            result, started = None, time.monotonic()
            try:
                result = await line.apply(changes)
            finally:
                self._put_back(line, is_sound=result is not None)
            if result is not None:
                self._is_quick, self.is_away = time.monotonic() - started < QUICK, False
                return result
        return await self.in_thread(self._apply_and_keep, changes)

    def transact(self, work: Callable[[Sql], T]) -> T:
        """Run `work` in a transaction. It is run again if that fails, also if only the acknowledgement was lost."""
        return self._retrying(lambda connection: self._in_transaction(connection, work), None)

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that uses the database, without holding up the event loop."""
        async with turn(self, self._size):
            return await engine.in_thread(function, *arguments, abandon=False)

    def _take_at_hand(self) -> Line | None:
        try:
            return self._at_hand.pop()
        except IndexError:
            return None

    def _put_back(self, line: Line, *, is_sound: bool) -> None:
        if is_sound and not self._pools[-1].closed:
            self._at_hand.append(line)
        else:
            self._discard(line.connection)

    def _discard(self, kept: Any) -> None:
        kept.close()
        self._pools[-1].putconn(kept)
        self._may_keep.release()

    def _apply_and_keep(self, changes: bytes) -> str:
        """The way that waits for the server and explains errors. It leaves a connection at hand for the next commit."""
        [(result,)] = self.query(APPLY, changes)
        if self._may_keep.acquire(blocking=False):
            connection = None
            try:
                self._put_back(Line(connection := self._pools[-1].take(), self._lease), is_sound=True)
            except psycopg.Error:
                self._may_keep.release() if connection is None else self._discard(connection)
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
                connection = pool.take()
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
