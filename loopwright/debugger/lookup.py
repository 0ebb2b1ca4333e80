"""Reading single records of a run, from any store."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from loopwright.core.journal.addresses import WIRING
from loopwright.core.journal.store import Record, Store


class Lookup:
    """One run's records by address. A store that cannot read a single one is read whole, once.

    Whoever reads the run already gives their own `get`.
    """

    def __init__(self, store: Store, run_id: str, get: Callable[[str], Record | None] | None = None) -> None:
        self._store, self._run_id = store, run_id
        self.get = get or self._get

    def _get(self, address: str) -> Record | None:
        # Looked up on the class: a wrapper that forwards unknown names must not have its own `records` passed over.
        read = getattr(type(self._store), "record", None)
        return self._all.get(address) if read is None else read(self._store, self._run_id, address)

    def why_no_content(self) -> str | None:
        """Why the run has no prompts and no inputs, if that holds for all of it."""
        details = self._details
        if details.get("capture_content") is False:
            return "The run was started with `capture_content` off, so it keeps no prompts or inputs."
        if details.get("compact"):
            return "A compact run, like any run on Temporal, keeps only what resuming needs: no prompts or inputs."
        if self.get(WIRING) is None:
            return "The run was stored in format 1, which kept no prompts or inputs."
        return None

    @cached_property
    def _details(self) -> dict[str, Any]:
        return self._store.info(self._run_id).details

    @cached_property
    def _all(self) -> dict[str, Record]:
        return {record.address: record for record in self._store.records(self._run_id)}
