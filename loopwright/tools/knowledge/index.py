"""The SQLite FTS5 index of a folder."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import stat
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from loopwright.core.base.errors import UsageError
from loopwright.tools.knowledge.documents import read_document
from loopwright.tools.knowledge.words import words
from loopwright.tools.shared.text import printable

LARGEST_FILE = 20_000_000
FORMAT = 1
"""Raise this when the tables or the words change, so that old indexes are rebuilt."""
_APPLICATION = 0x4C574B4E
_TABLES = {
    "files": "TABLE files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, stamp TEXT, title TEXT, type TEXT, tags TEXT)",
    "passages": "TABLE passages (id INTEGER PRIMARY KEY, file INTEGER, text TEXT)",
    "terms": """VIRTUAL TABLE terms USING fts5(heading, body, tokenize="porter ascii tokenchars '+#'")""",
}
_SEARCH = """
    WITH hits AS MATERIALIZED (SELECT rowid AS id, bm25(terms, 3, 1) AS score FROM terms WHERE terms MATCH ?)
    SELECT path, title, type, tags, text, min(score) AS best
    FROM hits JOIN passages USING (id) JOIN files ON files.id = file
    WHERE wanted(type, tags) GROUP BY file ORDER BY best, path LIMIT ?
"""


class Hit(NamedTuple):
    """A document, and its passage that matches best."""

    path: str
    title: str
    type: str
    tags: list[str]
    passage: str


class Index:
    """One search's hold on an index. Others wait for it, in this process or another."""

    def __init__(self, db: sqlite3.Connection, cancelled: Callable[[], bool]) -> None:
        self._db = db
        self._cancelled = cancelled

    @classmethod
    @contextlib.contextmanager
    def opened(cls, file: Path, cancelled: Callable[[], bool]) -> Iterator[Index]:
        """The index in `file`, made if need be."""
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(file, timeout=1, isolation_level=None)) as db:
                index = cls(db, cancelled)
                index._patiently("BEGIN IMMEDIATE")
                index._prepare(file)
                yield index
                index._patiently("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise UsageError(f"cannot use the index {file} ({error}): set `index` to another file") from None

    def refresh(self, root: Path, encoding: str | None, own_file: Path) -> None:
        """Read the files that are new or have changed, and forget those that are gone."""
        known = {path: (id, stamp) for id, path, stamp in self._db.execute("SELECT id, path, stamp FROM files")}
        for file, status in _files_in(root, own_file):
            if self._cancelled():
                self._db.execute("COMMIT")  # the next search goes on from here
                raise InterruptedError
            path = os.fsencode(file.relative_to(root).as_posix())
            stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {encoding}"
            id, before = known.pop(path, (None, None))
            if stamp != before:
                self._forget(id)
                # File clocks are coarse, so a file saved just now could change again and keep its stamp.
                self._add(file, path, stamp if abs(time.time() - status.st_mtime) > 2 else "", encoding)
        for id, _ in known.values():
            self._forget(id)

    def search(self, query: str, type: str | None, tags: Sequence[str], limit: int) -> list[Hit]:
        """The documents of `type`, with all of `tags`, that best match any words of `query`."""

        def wanted(its_type: str, its_tags: str) -> bool:
            has_tags = not tags or set(map(_key, tags)) <= set(map(_key, json.loads(its_tags)))
            return has_tags and (not type or _key(type) == _key(its_type))

        self._db.create_function("wanted", 2, wanted)
        # A word holds no quotation mark, so nothing in a query is FTS5 syntax.
        match = " OR ".join(f'"{word}"' for word in list(dict.fromkeys(words(query, in_query=True)))[:200])
        rows = self._db.execute(_SEARCH, (match, limit)) if match else ()
        return [Hit(_shown(path), title, kind, json.loads(held), text) for path, title, kind, held, text, _ in rows]

    def contents(self) -> tuple[list[tuple[str, list[str]]], list[str]]:
        """The type and tags of each document, and the paths of the files that could not be read as one."""
        rows = self._db.execute("SELECT path, type, tags FROM files ORDER BY path").fetchall()
        documents = [(kind, json.loads(tags)) for _, kind, tags in rows if kind is not None]
        return documents, [_shown(path) for path, kind, _ in rows if kind is None]

    def _patiently(self, statement: str) -> None:
        while True:
            try:
                self._db.execute(statement)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or self._cancelled():
                    raise

    def _prepare(self, file: Path) -> None:
        def value(statement: str) -> object:
            return self._db.execute(statement).fetchone()[0]

        if value("PRAGMA application_id") != _APPLICATION and value("SELECT count(*) FROM sqlite_master"):
            raise UsageError(f"{file} is some other database: set `index` to another file")
        if value("PRAGMA user_version") != FORMAT:
            for name, definition in _TABLES.items():
                self._db.execute(f"DROP TABLE IF EXISTS {name}")
                self._db.execute(f"CREATE {definition}")
            self._db.execute("CREATE INDEX by_file ON passages (file)")
            self._db.execute(f"PRAGMA application_id = {_APPLICATION}")
            self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def _forget(self, id: int | None) -> None:
        self._db.execute("DELETE FROM terms WHERE rowid IN (SELECT id FROM passages WHERE file = ?)", (id,))
        self._db.execute("DELETE FROM passages WHERE file = ?", (id,))
        self._db.execute("DELETE FROM files WHERE id = ?", (id,))

    def _add(self, file: Path, path: bytes, stamp: str, encoding: str | None) -> None:
        try:
            document = read_document(file, encoding) if file.stat().st_size <= LARGEST_FILE else None
        except OSError:
            document, stamp = None, ""
        facts = (document.title, document.type, json.dumps(document.tags)) if document else (None, None, None)
        id = self._db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?)", (path, stamp, *facts)).lastrowid
        if document is not None:
            heading = " ".join(dict.fromkeys(words(" ".join([document.title, file.stem, *document.tags]))))
            for text in document.passages:
                row = self._db.execute("INSERT INTO passages VALUES (NULL, ?, ?)", (id, text)).lastrowid
                body = " ".join(words(text))
                self._db.execute("INSERT INTO terms (rowid, heading, body) VALUES (?, ?, ?)", (row, heading, body))


def _key(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().strip()


def _shown(path: bytes) -> str:
    return printable(os.fsdecode(path))


def _files_in(root: Path, own_file: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The ordinary files beneath `root`, without hidden ones, the index itself, or links that lead out."""
    own = {own_file, own_file.with_name(f"{own_file.name}-journal")}
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            try:
                status = file.stat()
            except OSError:
                continue  # a broken link, or a file that has just gone
            is_inside = not file.is_symlink() or file.resolve().is_relative_to(root)
            if is_inside and stat.S_ISREG(status.st_mode) and file not in own:
                yield file, status
