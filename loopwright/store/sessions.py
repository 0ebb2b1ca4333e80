"""Sessions, each kept as the log of a run that is never listed. So owners, media and copying are as for runs."""

from __future__ import annotations

import dataclasses
import time
from contextlib import suppress
from typing import Any

from loopwright.core.base.errors import RunConflict, UnknownRun
from loopwright.core.journal.sessions import Session, read_session, run_of
from loopwright.core.journal.store import Record, RunLog
from loopwright.core.runtime import engine
from loopwright.store.whole_run import WholeRun

SESSION = "session"
"""The status of such a run. Nothing prunes, wakes or cancels it."""


def log_id(name: str) -> str:
    """The id of the run that holds a session."""
    return f"@session/{name}"


class SessionKeeping:
    """Makes a `BaseStore` keep `Sessions`."""

    def session(self: Any, name: str) -> Session:
        """A session as its last run left it. One that has had no message is empty."""
        session = read_session(self, name, records := self.session_records(name))
        with suppress(UnknownRun):
            pending = self.pending(run_of(self, name, records[-1]).run_id) if records else []
            return dataclasses.replace(session, pending=pending)
        return session

    def sessions(self: Any) -> list[str]:
        """The name of every session, newest first."""
        return [info.name for info in self._listed(sessions=True)]

    def delete_session(self: Any, name: str) -> bool:
        """Delete a session and its runs, and say whether there was one. Raise `RunConflict` if a message is running."""
        for record in reversed(self.session_records(name)):
            with suppress(UnknownRun):
                self.delete(run_of(self, name, record).run_id)
        try:
            self.delete(log_id(name))
        except UnknownRun:
            return False
        return True

    async def claim_session(self: Any, name: str) -> RunLog:
        """Own a session's log, making it if it is new, or raise `RunConflict` if its owner lives."""
        while True:
            with suppress(UnknownRun):
                log: RunLog = await self.claim(log_id(name))
                return log
            now = time.time()
            with suppress(RunConflict):  # another process was quicker
                await engine.in_thread(
                    self.import_run, WholeRun(log_id(name), name, SESSION, now, now, "{}", None, [], [], [])
                )

    def session_records(self: Any, name: str) -> list[Record]:
        """A session's committed records, in the order written, whoever owns it. An unknown session has none."""
        with suppress(UnknownRun):
            return list(self.records(log_id(name)))
        return []
