"""Titled, typed and versioned documents in a SQLite file."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Literal, Self, get_args

from loopwright.core.base.errors import StoreError, UsageError, hint
from loopwright.store import failures
from loopwright.tools.shared.places import own_folder

ArtifactType = Literal["text", "markdown", "code", "json", "csv", "html"]

_APPLICATION_ID = int.from_bytes(b"LWa1")
_SCHEMA = (
    "CREATE TABLE artifacts (id INTEGER PRIMARY KEY AUTOINCREMENT)",  # so a deleted artifact's id is never reused
    """CREATE TABLE versions (
        id INTEGER NOT NULL, version INTEGER NOT NULL, title TEXT NOT NULL, type TEXT NOT NULL, run_id TEXT, agent TEXT,
        saved REAL NOT NULL, size INTEGER NOT NULL, content TEXT NOT NULL, PRIMARY KEY (id, version))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
)
_SUFFIXES = {"markdown": ".md", "json": ".json", "csv": ".csv", "html": ".html"}
_INFO = "id, version, title, type, run_id, agent, saved, size"


@dataclass(frozen=True, slots=True)
class ArtifactInfo:
    """One version of an artifact, without its content. `run_id` and `agent` say who saved it, if a run did."""

    id: int
    version: int
    title: str
    type: ArtifactType
    run_id: str | None
    agent: str | None
    saved: float
    """A Unix time."""
    size: int
    """In characters."""

    @property
    def file_name(self) -> str:
        """A name that is safe to save it under."""
        words = "".join(letter if letter.isalnum() else " " for letter in self.title.lower()[:50]).split()
        return "-".join([str(self.id), *words]) + _SUFFIXES.get(self.type, ".txt")


@dataclass(frozen=True, slots=True)
class Artifact(ArtifactInfo):
    """One version of an artifact."""

    content: str


class UnknownArtifact(UsageError):
    """There is no artifact with this id, or it has no such version."""


class ArtifactConflict(UsageError):
    """The artifact has changed since the version that an update was based on."""


class Busy(StoreError):
    """Another connection held the file for all of `busy_timeout`. Nothing was changed."""


class ArtifactStore:
    """The artifacts in one file, which is made by the first `create`. Any threads and processes may share it."""

    def __init__(self, path: str | os.PathLike[str], *, busy_timeout: float = 30) -> None:
        self.path = Path(path).expanduser().absolute()
        self._busy_timeout = busy_timeout

    @classmethod
    def beside(cls, store: str | os.PathLike[str] | None) -> Self:
        """Where runs with this store keep artifacts by default: in the `.loopwright` folder around or next to it."""
        folder = own_folder(None if store is None else Path(store).expanduser().resolve())
        return cls(folder / "artifacts.db")

    def create(
        self,
        title: str,
        content: str,
        type: ArtifactType = "text",
        *,
        run_id: str | None = None,
        agent: str | None = None,
    ) -> Artifact:
        """Save version 1 of a new artifact."""
        draft = _checked(Artifact(0, 1, title, type, run_id, agent, 0, 0, content))
        with self._transaction(write=True, create=True) as database:
            identity = database.execute("INSERT INTO artifacts DEFAULT VALUES RETURNING id").fetchall()[0][0]
            return _save(database, replace(draft, id=identity))

    def update(
        self,
        id: int,
        content: str | None = None,
        *,
        title: str | None = None,
        base_version: int | None = None,
        run_id: str | None = None,
        agent: str | None = None,
    ) -> Artifact:
        """Save a new version. With `base_version`, raise `ArtifactConflict` unless that is still the latest."""
        with self._transaction(write=True) as database:
            latest = _get(database, id, None)
            if base_version not in (None, latest.version):
                raise ArtifactConflict(
                    f"artifact {id} is at version {latest.version}, not {base_version}. Read it, and redo the change"
                )
            title, content = latest.title if title is None else title, latest.content if content is None else content
            draft = Artifact(id, latest.version + 1, title, latest.type, run_id, agent, 0, 0, content)
            return _save(database, _checked(draft))

    def restore(self, id: int, version: int, *, base_version: int | None = None) -> Artifact:
        """Save an earlier version's title and content as a new version. `base_version` is as for `update`."""
        earlier = self.get(id, version)
        return self.update(id, earlier.content, title=earlier.title, base_version=base_version)

    def get(self, id: int, version: int | None = None) -> Artifact:
        """One version, by default the latest."""
        with self._transaction() as database:
            return _get(database, id, version)

    def list(self, *, run_id: str | None = None, type: ArtifactType | None = None) -> builtins.list[ArtifactInfo]:
        """The latest version of each artifact, newest artifact first. `run_id` keeps those that the run saved to."""
        query = f"""SELECT {_INFO} FROM versions AS v
            WHERE version = (SELECT max(version) FROM versions WHERE id = v.id) AND (:type IS NULL OR type = :type)
            AND (:run IS NULL OR id IN (SELECT id FROM versions WHERE run_id = :run)) ORDER BY id DESC"""
        if type is not None:
            _require_type(type)
        with self._transaction() as database:
            return [ArtifactInfo(*row) for row in database.execute(query, {"type": type, "run": run_id})]

    def history(self, id: int) -> builtins.list[ArtifactInfo]:
        """Every version of an artifact, oldest first."""
        with self._transaction() as database:
            _get(database, id, None)
            rows = database.execute(f"SELECT {_INFO} FROM versions WHERE id = ? ORDER BY version", (id,))
            return [ArtifactInfo(*row) for row in rows]

    def delete(self, id: int) -> None:
        """Delete an artifact with all its versions."""
        with self._transaction(write=True) as database:
            _get(database, id, None)
            database.execute("DELETE FROM versions WHERE id = ?", (id,))
            database.execute("DELETE FROM artifacts WHERE id = ?", (id,))

    @contextlib.contextmanager
    def _transaction(self, *, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            target = self.path if create or self.path.exists() else ":memory:"
            with contextlib.closing(
                sqlite3.connect(target, timeout=self._busy_timeout, isolation_level=None)
            ) as database:
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                is_ours = database.execute("PRAGMA application_id").fetchall() == [(_APPLICATION_ID,)]
                if not is_ours and database.execute("SELECT 1 FROM sqlite_master").fetchall():
                    raise StoreError(f"{self.path} holds other data. Give artifacts a file of their own.")
                if is_ours or write:
                    yield database if is_ours else _with_schema(database)
                    database.execute("COMMIT")
                else:  # a reader must not write, even to a file that its creator has yet to fill
                    with contextlib.closing(sqlite3.connect(":memory:")) as blank:
                        yield _with_schema(blank)
        except sqlite3.Error as error:
            if failures.is_busy(error):
                raise Busy(str(failures.locked(self.path, self._busy_timeout))) from error
            raise failures.explained(self.path, error) from error
        except OSError as error:
            raise StoreError(f"Cannot open {self.path} ({error}). Choose a path in a writable folder.") from error


def _with_schema(database: sqlite3.Connection) -> sqlite3.Connection:
    for statement in _SCHEMA:
        database.execute(statement)
    return database


def _get(database: sqlite3.Connection, id: int, version: int | None) -> Artifact:
    query = f"""SELECT {_INFO}, content FROM versions WHERE id = :id AND (:version IS NULL OR version = :version)
        ORDER BY version DESC LIMIT 1"""
    with contextlib.suppress(OverflowError):
        if rows := database.execute(query, {"id": id, "version": version}).fetchall():
            return Artifact(*rows[0])
    if version is None:
        raise UnknownArtifact(f"there is no artifact {id}. List the artifacts to see their ids")
    raise UnknownArtifact(f"artifact {id} has no version {version}. Its latest is {_get(database, id, None).version}")


def _save(database: sqlite3.Connection, draft: Artifact) -> Artifact:
    artifact = replace(draft, saved=time.time(), size=len(draft.content))
    database.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(artifact))
    return artifact


def _require_type(type: str) -> None:
    if type not in get_args(ArtifactType):
        raise UsageError(f"unknown type of artifact {type!r}.{hint(type, get_args(ArtifactType))}")


def _checked(draft: Artifact) -> Artifact:
    _require_type(draft.type)
    title = " ".join(draft.title.split())
    if not 0 < len(title) <= 200:
        raise UsageError("an artifact needs a title of 1 to 200 characters")
    try:
        (title + draft.content).encode()
        if draft.type == "json":
            json.loads(draft.content, parse_constant=int)  # `int` refuses NaN and Infinity, as other parsers do
    except (ValueError, RecursionError) as error:
        raise UsageError(f"that is not valid {draft.type} ({error}). Correct it, and save it again") from None
    return replace(draft, title=title)
