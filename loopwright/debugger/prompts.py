"""What a model was sent in one call of a stored run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from loopwright.core.base.errors import StoreError, UsageError
from loopwright.core.base.messages import Message
from loopwright.core.base.model import ModelRequest
from loopwright.core.journal.addresses import path_of
from loopwright.core.journal.contents import flattened
from loopwright.core.journal.records import LEAF_KINDS
from loopwright.core.journal.sessions import Exchange
from loopwright.core.journal.store import Record, Store
from loopwright.debugger.lookup import Lookup
from loopwright.llm.handoffs import Team
from loopwright.models.prompts import read_prompt


class Prompt(NamedTuple):
    """A call's `request` and the `model` that it was sent to, or else a sentence on why it is `missing`."""

    request: ModelRequest | None = None
    model: str | None = None
    missing: str | None = None


def prompt_of(store: Store, run_id: str, at: str, lookup: Lookup | None = None) -> Prompt:
    """The prompt of the model call at `at`: its address, or its path, which stands for the last attempt."""
    lookup = lookup or Lookup(store, run_id)
    if (record := _call_at(store, run_id, lookup, at.strip("/"))) is None:
        return Prompt(missing=f"The run has no record of a model call at {at}.")

    def read(address: str) -> Any:
        if (content := lookup.get(address)) is None:
            raise StoreError(f"Its record {address} is gone.")
        return store.decode(content.data)

    @functools.cache
    def session() -> list[Message]:
        place = store.info(run_id).details["follows"]
        try:
            exchange = Exchange.at(store, place)
        except UsageError:
            raise StoreError(f"It goes on from the session {place[0]!r}, which this store does not have.") from None
        return [] if exchange is None else exchange.past.messages

    def past(team: Any) -> Sequence[Message]:
        if team is None:
            return session()
        lead, names, agent = team
        return Team(lead, dict.fromkeys(names, ""), None, False).shown_to(agent, session())

    try:
        if digest := store.decode(record.data).get("prompt"):
            model, request = read_prompt(flattened(digest, functools.cache(read)), past)
            return Prompt(request, model)
    except StoreError as error:
        return Prompt(missing=f"The prompt cannot be read. {error}")
    if digest is not None:
        return Prompt(missing="The request held a value that cannot be stored.")
    unsent = "This record holds no request: it is no model call, its reply came from the cache, or it was undone."
    return Prompt(missing=lookup.why_no_content() or unsent)


def _call_at(store: Store, run_id: str, lookup: Lookup, at: str) -> Record | None:
    record = lookup.get(at)
    if record is None or ("@" not in at and record.kind != "done"):  # a path has no marks of attempts or branches
        calls = (each for each in store.records(run_id) if each.kind in LEAF_KINDS and "/@error" not in each.address)
        record = next(reversed([each for each in calls if path_of(each.address) == at]), None)
    return record if record is not None and record.kind in LEAF_KINDS else None
