"""Which of a SQLite store's open runs are asked to cancel or have mail, found in one query for them all."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.runtime import polling

_QUERY = """
    SELECT number, cancel, (
        SELECT max(mail.number) FROM mail INDEXED BY untaken WHERE run = runs.number AND data IS NOT NULL
    ) AS newest FROM runs WHERE number IN ({}) AND (cancel OR newest)
"""


class News:
    """What it tells is at most half a poll old."""

    def __init__(self, read: Callable[[str], list[Any]]) -> None:
        self.runs: dict[int, int] = {}
        """The numbers of the runs to look at, by their owners."""
        self._read = read
        self._found: dict[int, tuple[bool, int]] = {}
        self._seen: tuple[list[Any], dict[int, int]] | None = None
        self._fresh_until = -math.inf
        self._looking = threading.Lock()

    def latest(self) -> dict[int, tuple[bool, int]]:
        """For each run with news, whether it is asked to cancel, and the number of its newest untaken mail or 0."""
        if time.monotonic() > self._fresh_until:
            with self._looking:
                self._look()
                self._fresh_until = time.monotonic() + polling.INTERVAL / 2
        return self._found

    def _look(self) -> None:
        try:
            now = self._read("PRAGMA data_version"), self.runs.copy()  # the version moves with any commit to the file
            if now != self._seen:
                rows = self._read(_QUERY.format(",".join(map(str, now[1].values()))))
                self._found, self._seen = {run: (bool(cancel), newest or 0) for run, cancel, newest in rows}, now
        except LoopwrightError:  # a broken store fails the next commit, with its step's path
            self._found, self._seen = {}, None
