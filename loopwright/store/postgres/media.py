"""Contents, such as those of `Media` and big arrays, each kept once for as long as a run or a cache entry holds it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from loopwright.store.codec.contents import Content
from loopwright.store.postgres.sql import Sql
from loopwright.store.references import Copy, References

Holder = int | str
"""A run's number, or the digest of a cache entry's key."""

_COPIES = "SELECT number, data, bytes FROM loopwright.media WHERE digest = %s"
_HELD = "FROM loopwright.media JOIN loopwright.holders ON holders.media = number WHERE holder = %s"
_HOLD = "INSERT INTO loopwright.holders VALUES (%s, %s) ON CONFLICT DO NOTHING"


def copies_of(sql: Sql, digest: str, lock: str = "") -> list[tuple[int, Copy]]:
    """The stored copies of a content."""
    return [(number, raw if text is None else text) for number, text, raw in sql(f"{_COPIES} {lock}", digest)]


def keep(sql: Sql, references: References, holder: Holder, wanted: Mapping[str, Content]) -> None:
    """Store these contents within the caller's transaction, except those of which the store can read a copy."""
    for digest in sorted(wanted):
        if sql(f"SELECT 1 {_HELD} AND digest = %s", str(holder), digest):
            continue
        _lock(sql, digest)
        if (number := references.reusable(digest, copies_of(sql, digest, "FOR KEY SHARE"))) is not None:
            sql(_HOLD, str(holder), number)
        else:
            hold(sql, holder, digest, references.copy_of(wanted[digest]))


def hold(sql: Sql, holder: Holder, digest: str, data: Copy) -> None:
    """Let `holder` hold just this copy, which is added if it is new."""
    _lock(sql, digest)
    same = [row for row in copies_of(sql, digest, "FOR KEY SHARE") if type(row[1]) is type(data) and row[1] == data]
    column = "data" if isinstance(data, str) else "bytes"
    insert = f"INSERT INTO loopwright.media (digest, {column}) VALUES (%s, %s) RETURNING number"
    rows = same or sql(insert, digest, data)
    sql(_HOLD, str(holder), rows[0][0])


def held_by(sql: Sql, holder: Holder) -> list[tuple[str, Copy]]:
    """The digest and the copy of each content that `holder` holds."""
    rows = sql(f"SELECT digest, data, bytes {_HELD} ORDER BY number", str(holder))
    return [(digest, raw if text is None else text) for digest, text, raw in rows]


def holds_any(sql: Sql, holder: Holder) -> bool:
    """Whether `holder` holds any content."""
    return bool(sql("SELECT 1 FROM loopwright.holders WHERE holder = %s LIMIT 1", str(holder)))


def inherit(sql: Sql, run: int, source_id: str) -> None:
    """Let a fork hold all that its source does."""
    for (source,) in sql("SELECT number FROM loopwright.runs WHERE id = %s FOR KEY SHARE", source_id):
        sql(f"INSERT INTO loopwright.holders SELECT %s, number {_HELD}", str(run), str(source))


def release(sql: Sql, holders: Iterable[Holder]) -> None:
    """Let go of these holders' media, and delete those that no other holds."""
    rows = sql("DELETE FROM loopwright.holders WHERE holder = ANY(%s) RETURNING media", [*map(str, holders)])
    if numbers := [number for (number,) in rows]:
        # Locked first, so that the next statement sees whoever took or let go of them meanwhile.
        sql("SELECT 1 FROM loopwright.media WHERE number = ANY(%s) ORDER BY number FOR UPDATE", numbers)
        unheld = "NOT EXISTS (SELECT FROM loopwright.holders WHERE holders.media = number)"
        sql(f"DELETE FROM loopwright.media WHERE number = ANY(%s) AND {unheld}", numbers)


def _lock(sql: Sql, digest: str) -> None:
    """Wait for any other transaction that is adding this content."""
    sql("SELECT pg_advisory_xact_lock(%s)", int(digest[:15], 16))
