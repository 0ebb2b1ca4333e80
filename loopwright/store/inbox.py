"""Sending a run signals and answers, from any process."""

from __future__ import annotations

import functools
import json
import time
from typing import Any

from pydantic_core import to_jsonable_python

from loopwright.core.base.errors import InvalidAnswer, StoreError, UsageError, hint
from loopwright.core.base.results import Pending, moment_text
from loopwright.core.definitions.output_types import type_from_schema, validated
from loopwright.core.definitions.wait_options import signal_name
from loopwright.core.execution.questions import check_by_kind, pending_of
from loopwright.core.journal import question_ids
from loopwright.core.journal.records import QUESTION
from loopwright.core.journal.store import Record, RunInfo
from loopwright.core.values.conversion import to_json
from loopwright.store.codec import plain


class Mailing:
    """Gives a `Store` with an `Inbox` its `signal`, `answer` and `pending`."""

    _addresses: tuple[str, dict[str, list[str]]] = ("", {})
    """The last run that was answered, and where its questions are. So many answers in a row read them only once."""

    def signal(self: Any, run_id: str, name: str, value: Any = None, key: str | None = None) -> bool:
        """Send a signal, which is kept until a wait takes it. Return False if one with this `key` was sent before.

        Raise `UnknownRun`, or `RunConflict` if the run has completed.
        """
        try:
            signal_name(name)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if key is not None and not isinstance(key, str):
            raise UsageError(f"a signal's key is text, not {key!r}: write str(key)")
        return bool(self.post(run_id, "signal", name, self.encode(value), key))

    def answer(self: Any, run_id: str, id: str, value: Any) -> None:
        """Answer a pending question, for the run to find when it wakes. Raise `InvalidAnswer` if that is refused."""
        asked = self._open_question(run_id, id)
        if (deadline := asked.get("deadline")) is not None and time.time() > deadline:
            raise InvalidAnswer(f"the question {id} ({asked['path']}) expired at {moment_text(deadline)}")
        try:
            _check(asked, value)
        except ValueError as error:
            raise InvalidAnswer(f"the answer to {id} ({asked['path']}) was refused: {error}") from None
        if not self.post(run_id, "answer", id, self.encode(value), f"{id}/{asked.get('answers', 0)}"):
            raise InvalidAnswer(f"the question {id} ({asked['path']}) already has an answer, and the first one stands")

    def pending(self: Any, run_id: str) -> list[Pending]:
        """The questions that a run waits on. One that `answer` has answered is listed until the run wakes."""
        info = self.info(run_id)
        is_live = info.status in ("paused", "running", "crashed")
        return [pending_of(asked) for _, asked in self._open_questions(info)] if is_live else []

    def _open_questions(self: Any, info: RunInfo, read: list[Record] | None = None) -> list[tuple[str, dict[str, Any]]]:
        """Each with its address. `read` are the run's questions, if the caller has them."""
        records = self.questions(info.run_id) if read is None else read
        found = [(record.address, self._asked_in(record)) for record in records]
        found = [(address, asked) for address, asked in found if "closed" not in asked]
        if info.status != "paused" or "put_off" in info.details:
            return found
        # The losers of a race leave their questions behind.
        places = {each["id"]: place for place, each in enumerate(info.details.get("pending", ()))}
        return sorted((each for each in found if each[1]["id"] in places), key=lambda each: places[each[1]["id"]])

    def _open_question(self: Any, run_id: str, id: str) -> dict[str, Any]:
        known_run, addresses = self._addresses
        for is_fresh in (False, True):
            if is_fresh:
                known_run, addresses = run_id, {}
                for address, each in self._open_questions(self.info(run_id)):
                    addresses.setdefault(each["id"], []).append(address)
                self._addresses = known_run, addresses
            found = addresses.get(id, []) if known_run == run_id else []
            if len(found) > 1 and is_fresh:
                raise question_ids.shared(id, "Resume the run with no answers")
            if len(found) == 1 and (record := self.record(run_id, found[0])) and record.kind == QUESTION:
                asked: dict[str, Any] = self._asked_in(record)
                if asked["id"] == id and "closed" not in asked:
                    return asked
        advice = hint(str(id), [each.id for each in self.pending(run_id)]) or " The run has none."
        raise InvalidAnswer(f"no question with the id {id!r} is pending.{advice}")

    def _asked_in(self: Any, record: Record) -> Any:
        try:
            return self.decode(record.data)
        except StoreError:  # a sender need not have the classes of what is shown
            if not isinstance(asked := plain.read(record.data), dict):
                raise
            return asked


def _check(asked: dict[str, Any], value: Any) -> None:
    """Raise `ValueError` for what can be seen to be wrong without the workflow."""
    if asked["kind"] != "question":
        check_by_kind(asked["kind"], asked["input"], value)
    elif "schema" in asked:
        # The schema knows a model's fields by their aliases.
        data = to_jsonable_python(value, by_alias=True, bytes_mode="base64", fallback=lambda v: json.loads(to_json(v)))
        validated(_type_of(json.dumps(asked["schema"])), data)


@functools.lru_cache(64)
def _type_of(schema: str) -> Any:
    try:
        return type_from_schema(json.loads(schema))
    except ValueError:  # a recursive schema, say: the run checks the answer when it wakes
        return None
