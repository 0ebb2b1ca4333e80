"""One run's journal, open in its owner."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from loopwright.core.journal.addresses import CONTENTS
from loopwright.core.journal.store import Mail, Record, RunInfo
from loopwright.store import refusals
from loopwright.store.buffer import BufferedLog, Update, puts_of
from loopwright.store.codec.contents import Content
from loopwright.store.postgres import media
from loopwright.store.postgres.commits import Commit, Writer, apply
from loopwright.store.postgres.leases import Leases
from loopwright.store.postgres.sql import HEAD, RECORD, Sql, between, find_run, questions_of, record_at, select_records
from loopwright.store.references import References, Referring, contents_in
from loopwright.store.whole_run import WholeRun

if TYPE_CHECKING:
    from loopwright.store.postgres.database import Database

_BATCH = f"""
    SELECT {RECORD} FROM (
        SELECT *, sum(size) OVER (ORDER BY address) - size AS before FROM (
            SELECT * FROM loopwright.records WHERE run = %s AND head >= left(%s, {HEAD}) AND address >= %s
            ORDER BY head, address LIMIT %s
        ) AS first
    ) AS summed WHERE before < %s ORDER BY address
"""


class PostgresLog(BufferedLog):
    """The `RunLog` of a `PostgresStore`. It reads all that opening a run needs while it takes the run, in a thread."""

    def __init__(
        self,
        database: Database,
        writer: Writer,
        leases: Leases,
        references: References,
        run_id: str,
        on_close: Callable[[PostgresLog], object],
    ) -> None:
        super().__init__(run_id)
        self._database = database
        self._writer = writer
        self._leases = leases
        self._references = references
        self._on_close = on_close
        self._owner = new_owner()
        self._number = 0
        self._is_closed = False
        self.holds_media = False
        """Whether decoding a record that it was opened with may take a query."""
        self._has_lease = True
        """A commit that ends or pauses the run also ends its lease, which spares `close` a round trip."""
        self._media_due: dict[str, Content] = {}
        self._media_held: set[str] = set()
        self._about_run: dict[str, Record] | None = None
        """The records whose address starts with `@`, contents aside, as they were when the run was claimed."""
        self._questions: list[Record] = []
        self._last: Record | None = None

    async def create(self, name: str, details: dict[str, Any], records: Iterable[Record]) -> None:
        created = time.time()
        run = WholeRun(self._run_id, name, "running", created, created, json.dumps(details), None, [*records], [], [])

        def insert(sql: Sql) -> int:
            number, is_new = add_run(sql, self._database.url, run, self._owner, self._leases.seconds)
            if is_new and "forked_from" in details:
                media.inherit(sql, number, details["forked_from"][0])
            media.keep(sql, self._references, number, contents_in(record.data for record in run.records))
            self.holds_media = "forked_from" in details and media.holds_any(sql, number)
            return number

        await self._database.in_thread(self._own, insert)
        self.info = RunInfo(self._run_id, name, "running", created, created, json.loads(run.details))
        self._position, self._last = len(run.records), run.records[-1] if run.records else None
        self._questions = [record for record in run.records if record.kind == "question"]

    async def claim(self) -> None:
        def take(sql: Sql) -> int:
            run = find_run(sql, self._database.url, self._run_id, lock=True)
            if run.owner != self._owner:  # or else an attempt whose acknowledgement was lost has taken it
                if run.is_owned:
                    raise refusals.owned(self._run_id, is_leased=True)
                self.info = run.describe()
            before, after = between("@", CONTENTS), between(f"{CONTENTS[:-1]}0", "A")  # "0" follows "/"
            about = [*select_records(sql, run.number, *before), *select_records(sql, run.number, *after)]
            self._about_run = {record.address: record for record in about}
            self.holds_media = media.holds_any(sql, run.number)
            self._questions = questions_of(sql, run.number)
            last = f"SELECT position, {RECORD} FROM loopwright.records WHERE run = %s ORDER BY position DESC LIMIT 1"
            for position, *record in sql(last, run.number):
                self._position, self._last = position, Record(*record)
            sql(
                "UPDATE loopwright.runs SET owner = %s, lease = clock_timestamp() + make_interval(secs => %s),"
                " cancel = false, changes_made = 0 WHERE number = %s",
                *(self._owner, self._leases.seconds, run.number),
            )
            return run.number

        await self._database.in_thread(self._own, take)

    def get(self, address: str) -> Record | None:
        if self._about_run is not None and address.startswith("@") and not address.startswith(CONTENTS):
            return self._about_run.get(address)
        return record_at(self._database.query, self._number, address)

    def has(self, address: str, *, ignoring: str) -> bool:
        beneath, *values = between(f"{address}/", f"{address}0")
        others = "SELECT 1 FROM loopwright.records WHERE run = %s AND kind != %s"
        either = f"{others} AND head = left(%s, {HEAD}) AND address = %s UNION ALL {others} {beneath} LIMIT 1"
        return bool(
            self._database.query(either, self._number, ignoring, address, address, self._number, ignoring, *values)
        )

    async def records_from(self, address: str, count: int, size: int) -> list[Record]:
        rows = await self._database.in_thread(self._database.query, _BATCH, self._number, address, address, count, size)
        return [Record(*row) for row in rows]

    def records(self) -> Iterator[Record]:
        return iter(select_records(self._database.query, self._number, "ORDER BY position"))

    def questions(self) -> list[Record]:
        return list(self._questions)

    def last(self) -> Record | None:
        return self._last

    def cancel_requested(self) -> bool:
        return self._owner in self._leases.asked_to_cancel

    def news_stamp(self) -> object:
        return self._leases.asked_to_cancel, self._leases.newest_mail

    def has_news(self, *, is_listening: bool) -> bool:
        newest_mail = self._leases.newest_mail.get(self._owner, 0)
        return self._owner in self._leases.asked_to_cancel or (is_listening and self._is_behind(newest_mail))

    def put(self, record: Record) -> None:
        super().put(record)
        if isinstance(record.data, Referring):
            self._media_due |= {key: each for key, each in record.data.contents.items() if key not in self._media_held}

    def close(self) -> None:
        self._is_closed = True
        self._leases.remove(self._owner, release=self._has_lease)
        self._on_close(self)

    def abandon(self) -> None:
        """Close without giving the run up. It is a parent process's."""
        self._is_closed, self._leases = True, Leases(self._database, self._leases.seconds)

    def next_commit(self, wanted: int) -> Commit | None:
        """What it takes to have `wanted` changes committed in all, if anything."""
        self._check_open()
        if wanted <= self._committed:
            return None
        changes = self._changes[: wanted - self._committed]
        return Commit(self._number, self._owner, wanted, time.time(), self._leases.seconds, changes)

    def settle(self, commit: Commit, *, is_refused: bool) -> None:
        """Take note of a commit's outcome, and raise if it is a refusal."""
        if is_refused:
            raise refusals.superseded(self._run_id)
        for change in commit.changes:
            if isinstance(change, Update):
                self._has_lease = change.status == "running"
        self._mark_committed(len(commit.changes))

    async def _commit(self, wanted: int) -> None:
        self._check_open()
        while due := dict(self._media_due):  # apart and ahead, so that a large file holds up no other run's commit
            await self._database.in_thread(self._database.transact, lambda sql: self._keep(sql, due))
            self._media_held.update(due)
            self._media_due = {key: each for key, each in self._media_due.items() if key not in due}
        if len(self._changes) == 1 and self._writer.put_if_quick(
            self._number, self._owner, self._buffered, self._changes[0]
        ):
            self._mark_committed(1)
        else:
            await self._writer.commit(self, self._buffered)

    def _keep(self, sql: Sql, wanted: dict[str, Content]) -> None:
        fence = "SELECT 1 FROM loopwright.runs WHERE number = %s AND owner = %s FOR KEY SHARE"
        if not sql(fence, self._number, self._owner):
            raise refusals.superseded(self._run_id)
        media.keep(sql, self._references, self._number, wanted)

    def _committed_beneath(self, address: str) -> Iterable[Record]:
        return select_records(self._database.query, self._number, *between(f"{address}/", f"{address}0"))

    async def _mail_after(self, number: int) -> list[Mail]:
        untaken = (
            "SELECT number, kind, name, data, at FROM loopwright.mail"
            " WHERE run = %s AND data IS NOT NULL AND number > %s ORDER BY number"
        )
        return [
            Mail(*row) for row in await self._database.in_thread(self._database.query, untaken, self._number, number)
        ]

    def _own(self, take: Callable[[Sql], int]) -> None:
        self._number = self._database.transact(take)
        self._leases.add(self._owner, self._number)
        if self._is_closed:  # its task was cancelled meanwhile
            self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise refusals.given_up(self._run_id)


def new_owner() -> int:
    """A fencing token, which no other owner of any run has had."""
    return secrets.randbits(63)


def add_run(sql: Sql, url: str, run: WholeRun, owner: int, lease: float) -> tuple[int, bool]:
    """Add a run's row and records. Return its number, and False if an earlier attempt by `owner` had added them."""
    for (number,) in sql(
        "INSERT INTO loopwright.runs (id, name, status, created, updated, details, due, owner, lease, last_mail,"
        " changes_made) VALUES (%s, %s, %s, %s, %s, %s, %s, %s, clock_timestamp(), %s, %s)"
        " ON CONFLICT DO NOTHING RETURNING number",
        *(*run[:7], owner, len(run.mail), -1 - len(run.records)),  # the owner's own count starts after these
    ):
        apply(sql, [Commit(number, owner, 0, run.updated, lease, puts_of(run.records, run.updated))])
        return number, True
    for (number,) in sql("SELECT number FROM loopwright.runs WHERE id = %s AND owner = %s", run.id, owner):
        return number, False
    raise refusals.taken(url, run.id)
