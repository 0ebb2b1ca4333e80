"""Keeping a store's runs its own, from a thread, so that a blocked event loop loses none."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from loopwright.core.base.errors import StoreError

if TYPE_CHECKING:
    from loopwright.store.postgres.database import Database

_POLL = 0.2
_RELEASE_WAIT = 1.0

# A row that is locked is left for the next round, so this never waits and cannot be part of a deadlock.
_RENEW = """
    WITH mine AS (SELECT * FROM unnest(%s::bigint[], %s::bigint[]) AS mine (owner, number)), renewed AS (
        UPDATE loopwright.runs SET lease = clock_timestamp() + make_interval(secs => %s) WHERE number IN (
            SELECT number FROM loopwright.runs JOIN mine USING (number, owner)
            WHERE lease < clock_timestamp() + make_interval(secs => %s) FOR NO KEY UPDATE OF runs SKIP LOCKED
        )
    )
    SELECT owner, cancel, newest FROM loopwright.runs JOIN mine USING (number, owner), LATERAL (
        SELECT max(mail.number) AS newest FROM loopwright.mail WHERE run = runs.number AND data IS NOT NULL
    ) AS untaken WHERE cancel OR newest IS NOT NULL
"""


class Leases:
    """Renews the lease of each run that a store owns, and learns in the same query which have mail or must cancel."""

    def __init__(self, database: Database, seconds: float) -> None:
        self.seconds = seconds
        self.asked_to_cancel: set[int] = set()
        """The owners that had been asked at the last look."""
        self.newest_mail: dict[int, int] = {}
        """By owner, the number of the newest mail that was untaken then."""
        self._database = database
        self._runs: dict[int, int] = {}
        """The run of each owner."""
        self._mutex = threading.Lock()
        self._is_running = False

    def add(self, owner: int, run: int) -> None:
        """Keep a lease alive from now on."""
        with self._mutex:
            self._runs[owner] = run
            if not self._is_running:
                threading.Thread(target=self._work, name="loopwright leases", daemon=True).start()
                self._is_running = True

    def remove(self, owner: int, *, release: bool) -> None:
        """Stop renewing a lease, and with `release` end it now. If the server is away, it runs out by itself."""
        with self._mutex:
            run = self._runs.pop(owner, None)
        if run is not None and release and not self._database.is_away:
            end = "UPDATE loopwright.runs SET owner = NULL, lease = NULL WHERE number = %s AND owner = %s"
            with suppress(StoreError):
                self._database.query(end, run, owner, timeout=_RELEASE_WAIT)

    def _work(self) -> None:
        listed: dict[int, int] = {}
        arrays: list[str] = []
        while True:
            time.sleep(min(_POLL, self.seconds / 10))
            with self._mutex:
                if not (runs := dict(self._runs)):
                    self._is_running = False
                    return
            if runs != listed:  # as text, since psycopg is slow to send a long list
                listed, arrays = runs, [f"{{{','.join(map(str, column))}}}" for column in (runs, runs.values())]
            with suppress(StoreError):  # the run's next commit reports it
                rows = self._database.query(_RENEW, *arrays, self.seconds, self.seconds * 0.8)
                self.asked_to_cancel = {owner for owner, is_asked, _ in rows if is_asked}
                self.newest_mail = {owner: newest or 0 for owner, _, newest in rows}
