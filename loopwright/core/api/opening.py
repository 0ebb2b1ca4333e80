"""Opening a stored run: a new one, one to resume, or a fork of another."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from loopwright.core.base.errors import StoreError, UnstorableValue, UsageError
from loopwright.core.base.lazy import import_providers
from loopwright.core.journal import question_ids
from loopwright.core.journal.addresses import LOOKALIKES, OUTLINE, PATCHES, START, path_of
from loopwright.core.journal.journal import in_plain_words
from loopwright.core.journal.lookalikes import likenesses, moves
from loopwright.core.journal.patches import Patches
from loopwright.core.journal.records import LEAF_KINDS, QUESTION, undo
from loopwright.core.journal.rewind import Changes, History
from loopwright.core.journal.shape_check import outline, require_fit, require_unmoved, walk
from loopwright.core.journal.store import Record, RunLog, Store, encode_entry
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent

StoreLike = Store | str | os.PathLike[str]
_OF_ONE_SESSION = ("stop_reason", "iterations", "errors", "usage", "output")
"""Details that say how the run last ended, and are out of date once it goes on."""


@dataclass
class Opened:
    """A run that this process now owns."""

    log: RunLog
    details: dict[str, Any]
    input: Any
    state: dict[str, Any]
    resuming: bool = False
    patches: Patches | None = None


async def open_store(path: str | os.PathLike[str], *, create: bool) -> Any:
    """The default store, which is found by name because `core` imports nothing above it."""
    return await engine.in_thread(
        lambda: import_providers("default store")[0].SqliteStore(path, create=create), abandon=False
    )


def _run_record(store: Store, address: str, value: Any) -> Record:
    """A record about the whole run. It has no agent, and no going back removes it."""
    try:
        return Record(address, address.removeprefix("@"), "", 0.0, 0.0, encode_entry(store, value))
    except UnstorableValue as error:
        raise UnstorableValue(f"the run's input or state cannot be stored: {in_plain_words(error)}") from None


def _shape_records(store: Store, agent: BaseAgent) -> list[Record]:
    records = [_run_record(store, OUTLINE, [list(node) for node in outline(agent)])]
    return [*records, _run_record(store, LOOKALIKES, alike)] if (alike := likenesses(agent)) else records


def _require_same_shape(
    store: Store,
    agent: BaseAgent,
    about: Callable[[str], Record | None],
    records: Callable[[], Iterable[Record]],
    *,
    forking: bool,
    compact: bool,
) -> None:
    stored = _read(store, about(OUTLINE))
    require_fit(stored, agent, records(), forking=forking, compact=compact)
    if (alike := about(LOOKALIKES)) is not None:
        require_unmoved(stored, list(moves(_read(store, alike), likenesses(agent))), records(), compact)


def _read(store: Store, record: Record | None) -> Any:
    if record is None:
        raise StoreError("the run's first records are missing from the store: restore the file from a backup")
    return store.decode(record.data)


async def create(
    store: Store, agent: BaseAgent, run_id: str, input: Any, state: dict[str, Any], details: dict[str, Any]
) -> Opened:
    """Start a run."""
    details = {**details, "compact": store.compact}
    records = [_run_record(store, START, {"input": input, "state": state}), *_shape_records(store, agent)]
    return Opened(await store.create(run_id, agent.name, details, records), details, input, state)


async def resume(
    store: Store, agent: BaseAgent, run_id: str, answers: Mapping[str, Any], retry_failed: bool, details: dict[str, Any]
) -> Opened:
    """Take a run over. If anything is refused, the run is left as it was."""
    log = await store.claim(run_id)
    try:
        lasting = {name: value for name, value in log.info.details.items() if name not in _OF_ONE_SESSION}
        details = {**lasting, **details, "pending": [], "message": ""}
        if (last := log.last()) is not None:
            details["elapsed"] = max(details.get("elapsed", 0.0), last.at)
        start = _read(store, log.get(START))
        _require_same_shape(store, agent, log.get, lambda: _lazily(log), forking=False, compact=details["compact"])
        question_ids.require_pending(store, log, answers)
        question_ids.replace_shared(store, log)
        changes = _read(store, patches) if (patches := log.get(PATCHES)) else {}
        if retry_failed:
            _require_history(details, "retry_failed")
            changes = _forget_failures(store, agent, log, changes)
        for record in _shape_records(store, agent):
            if (stored := log.get(record.address)) is None or stored.data != record.data:
                log.put(record)
        log.update("running", details)
        await log.commit()
        return Opened(log, details, start["input"], start["state"], True, Patches(changes) if changes else None)
    except BaseException:
        log.close()
        raise


def _lazily(log: RunLog) -> Any:
    yield from log.records()


def _require_history(details: dict[str, Any], wish: str) -> None:
    if details["compact"]:
        raise UsageError(f"{wish} needs the run's whole history, and this run kept only what resuming needs")


def _history(agent: BaseAgent, records: list[Record]) -> History:
    return History(
        records, {path for path, each, _ in walk(agent) if each._plan.is_user_composite and not each._plan.repeats}
    )


def _forget_failures(store: Store, agent: BaseAgent, log: RunLog, changes: Changes) -> Changes:
    """Undo what follows from the failures that were passed over. Return the fork's `changes` as they now stand."""
    history = _history(agent, list(log.records()))
    moved, dropped = history.reopened(changes, history.following(history.failures()))
    if list(moved) != list(changes):
        log.put(_run_record(store, PATCHES, moved))
    for position in sorted(dropped):
        record = history.records[position]
        value = store.decode(record.data) if record.kind in LEAF_KINDS else {}
        # What was spent stays spent, and what is unknown, unknown. An answer about one start must not serve another.
        lasts = value.get("usage") or value.get("unknown") or value.get("starts", 0) > 1
        undo(
            store,
            log,
            record,
            {name: value[name] for name in ("usage", "unknown", "starts") if lasts and name in value},
        )
    return moved


async def fork(
    store: Store, agent: BaseAgent, source: str, at: str, run_id: str, state: dict[str, Any], details: dict[str, Any]
) -> Opened:
    """Start a run from a copy of all that another recorded before the call at `at`."""
    earlier = store.info(source).details
    _require_history(earlier, "a fork")
    records = list(store.records(source))
    history = _history(agent, records)
    point = history.find(at, store)
    dropped = history.from_start_of(point)
    kept = [record for index, record in enumerate(records) if record.agent and index not in dropped]
    kept = [record for record in kept if record.kind != QUESTION]  # asked again, under ids of the new run's own
    about = {record.address: record for record in records if not record.agent}
    _require_same_shape(store, agent, about.get, lambda: kept, forking=True, compact=False)
    if state:
        _require_step(agent, _read(store, about[OUTLINE]), at)
    changes = history.inherited(_read(store, about[PATCHES]) if PATCHES in about else {}, point, dropped)
    if state:
        changes[point.address] = {**changes.pop(point.address, {}), **state}
    start = _read(store, about.get(START))
    inherited: dict[str, Any] = {key: earlier[key] for key in ("model", "override_model", "file") if key in earlier}
    elapsed = max((record.at for record in kept), default=0.0)
    origin = [source, path_of(point.address)]
    details = {**inherited, **details, "compact": False, "elapsed": elapsed, "forked_from": origin}
    first = [about[START], *_shape_records(store, agent), _run_record(store, PATCHES, changes)]
    log = await store.create(run_id, agent.name, details, [*first, *kept])
    return Opened(
        log, details, start["input"], start["state"], True, Patches(store.decode(first[-1].data)) if changes else None
    )


def _require_step(agent: BaseAgent, stored: list[Any], at: str) -> None:
    declared = {path.rpartition("/")[2] for path, *_ in stored}  # a model's call, say, is part of its agent
    name = next(part for part in reversed(at.strip("/").split("/")) if part in declared)
    if agent._plan.is_user_composite or any(
        node.path.endswith(f"/{name}") or node.path == name for node in outline(agent)
    ):
        return
    raise UsageError(f"the state changes at {at}, but this workflow has no such step. Fork from one that it has")
