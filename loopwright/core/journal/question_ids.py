"""The ids of questions. Format 1's have 40 bits, so two of a run's may be the same, and then neither may be used."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from loopwright.core.base.errors import InvalidAnswer, hint
from loopwright.core.journal.store import RunLog, Store, encode_entry
from loopwright.core.values.fingerprint import fingerprint


def new_id(run_id: str, address: str, shown: Any) -> str:
    """128 bits, which every process derives alike from what is asked and where."""
    return fingerprint((run_id, address, shown), ordered=True)


def format_1_id(run_id: str, address: str, encoded: str) -> str:
    """The id that the first release gave, which a replay of its Temporal histories must give again."""
    return hashlib.sha256(f"{run_id}\n{address}\n{encoded}".encode("utf-8", "surrogatepass")).hexdigest()[:10]


def require_pending(store: Store, log: RunLog, answers: Mapping[str, Any]) -> None:
    """Raise `InvalidAnswer` unless each of `answers` is to exactly one open question."""
    known = Counter(store.decode(record.data)["id"] for record in log.questions()) if answers else Counter()
    for identity in answers:
        if identity not in known:
            advice = hint(str(identity), list(known)) or " The run has none."
            raise InvalidAnswer(f"no question with the id {identity!r} is pending.{advice}")
        if known[identity] > 1:
            raise shared(identity, "Resume the run with no answers")


def shared(identity: str, cure: str) -> InvalidAnswer:
    """The refusal of an id that might approve the wrong step."""
    return InvalidAnswer(f"several questions have the id {identity!r}. {cure}, which gives each an id of its own")


def replace_shared(store: Store, log: RunLog) -> None:
    """Give a new id to each open question that shares its own."""
    questions = [(record, store.decode(record.data)) for record in log.questions()]
    counts = Counter(asked["id"] for _, asked in questions)
    for record, asked in questions:
        if counts[asked["id"]] > 1:
            identity = new_id(log.info.run_id, record.address, asked)
            log.put(record._replace(data=encode_entry(store, {**asked, "id": identity})))
