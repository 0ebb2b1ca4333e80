"""Opening a stored run: a new one, one to resume, or a fork of another."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from loopwright.core.api.changes import description, has_changed, read, require_fit
from loopwright.core.base.errors import LoopwrightError, RunConflict, UnstorableValue, UsageError
from loopwright.core.base.lazy import import_providers
from loopwright.core.journal import contents, question_ids
from loopwright.core.journal.addresses import FAILURE, LOOKALIKES, OUTLINE, PATCHES, START, WIRING, path_of
from loopwright.core.journal.journal import in_plain_words
from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.patches import Patches
from loopwright.core.journal.records import LEAF_KINDS, NOTES, QUESTION, undo
from loopwright.core.journal.rewind import Changes, History
from loopwright.core.journal.shape_check import outline, walk
from loopwright.core.journal.store import Record, RunInfo, RunLog, Store, encode_entry, off_loop, own_modules
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent
    from loopwright.core.execution.run import Run

StoreLike = Store | str | os.PathLike[str]
_OF_ONE_STRETCH = ("stop_reason", "iterations", "errors", "usage", "output", "wake_at", "waits", "put_off", "unfit")
"""Details that say how the run last ended, and are out of date once it goes on."""
CRASH_COUNT = ("crashes", "crashed_after")
"""Details that count a run's crashes since it last got further."""
_MOST_CRASHES = 10


@dataclass
class Opened:
    """A run that this process now owns."""

    log: RunLog
    details: dict[str, Any]
    input: Any
    state: dict[str, Any]
    resuming: bool = False
    patches: Patches | None = None
    has_wiring: bool = False


@contextlib.asynccontextmanager
async def store_at(location: str | os.PathLike[str], *, create: bool) -> AsyncIterator[Any]:
    """The store at a path or URL. Its module is found by name because `core` imports nothing above it."""
    with engine.CancelScope(shield=True):
        store = await engine.in_thread(
            lambda: import_providers("default store")[0].open_store(location, create=create), abandon=False
        )
    try:
        yield store
    finally:
        with engine.CancelScope(shield=True):
            await engine.in_thread(store.close)


def _run_record(store: Store, address: str, value: Any) -> Record:
    """A record about the whole run. It has no agent, and no going back removes it."""
    try:
        return Record(address, address.removeprefix("@"), "", 0.0, 0.0, encode_entry(store, value))
    except UnstorableValue as error:
        raise UnstorableValue(f"the run's input or state cannot be stored: {in_plain_words(error)}") from None


def _run_records(store: Store, values: Mapping[str, Any]) -> list[Record]:
    return [_run_record(store, address, value) for address, value in values.items()]


async def create(
    store: Store, agent: BaseAgent, run_id: str, input: Any, state: dict[str, Any], details: dict[str, Any]
) -> Opened:
    """Start a run."""
    details = {**details, "compact": store.compact}
    first = {START: {"input": input, "state": state}, **description(agent, with_wiring=True)}
    log = await store.create(run_id, agent.name, details, _run_records(store, first))
    return Opened(log, details, input, state, has_wiring=True)


async def resume(
    store: Store, agent: BaseAgent, run: Run, retry_failed: bool, details: dict[str, Any], waking: RunInfo | None
) -> Opened:
    """Take a run over. If anything is refused, the run is left as it was."""
    log = await store.claim(run.id)
    try:
        lasting = {name: value for name, value in log.info.details.items() if name not in _OF_ONE_STRETCH}
        details = {**lasting, **details, "pending": [], "message": ""}
        if (last := log.last()) is not None:
            details["elapsed"] = max(details.get("elapsed", 0.0), last.at)
        if waking is not None:
            details |= await _count_crash(log, waking)
        start = await off_loop(store, read, store, log, START)
        if retry_failed:
            _require_history(details, "retry_failed")
        now, outdated = description(agent, with_wiring=log.get(WIRING) is not None), []
        if "unfit" in log.info.details or has_changed(store, agent, log, now):
            copy = MemoryLog(log.info, await off_loop(store, log.records))
            if retry_failed:
                _forget_failures(store, agent, copy)
            outdated = await require_fit(store, agent, log.info, copy.records(), run)
        question_ids.require_pending(store, log, run.answers)
        question_ids.replace_shared(store, log)
        if retry_failed:
            changes = await off_loop(store, _forget_failures, store, agent, log)
        else:
            changes = read(store, log, PATCHES, {})
        for address in outdated:
            log.drop(address, beneath=True)
        if log.info.status != "completed":
            log.drop(FAILURE)
        if LOOKALIKES not in now and log.get(LOOKALIKES) is not None:
            log.drop(LOOKALIKES)
        for record in _run_records(store, now):
            if (stored := log.get(record.address)) is None or stored.data != record.data:
                log.put(record)
        log.update("running", details)
        await log.commit()
        patches = Patches(changes) if changes else None
        return Opened(log, details, start["input"], start["state"], True, patches, WIRING in now)
    except BaseException:
        log.close()
        raise


async def _count_crash(log: RunLog, listed: RunInfo) -> dict[str, Any]:
    """The details that a woken run goes on with. One that keeps crashing at the same place fails instead."""
    info, last = log.info, log.last()
    if (info.status, info.updated) != (listed.status, listed.updated):
        raise RunConflict(f"Run {info.run_id!r} was woken by another process.")
    if info.status != "crashed" or last is None:
        return {}
    earlier = info.details.get("crashed_after")
    place = earlier if last.kind in NOTES else [last.address, last.kind]
    crashes = 1 + (info.details.get("crashes", 0) if place == earlier else 0)
    if crashes < _MOST_CRASHES:
        return {"crashes": crashes, "crashed_after": place}
    message = (
        f"Its process died {crashes} times in a row before another step finished, so it is no longer woken. "
        "Mend the cause, and resume it by its id."
    )
    log.update(
        "failed", {name: v for name, v in info.details.items() if name not in CRASH_COUNT} | {"message": message}
    )
    await log.commit()
    raise LoopwrightError(message)


async def check(store: Store, agent: BaseAgent, run_id: str) -> None:
    """Raise what would keep `agent` from resuming the run. It is only read, so another process may own it."""
    before = own_modules.set(agent._source.modules)
    try:
        info = await off_loop(store, store.info, run_id)
        await require_fit(store, agent, info, await off_loop(store, store.records, run_id), None)
    finally:
        own_modules.reset(before)


def _require_history(details: dict[str, Any], wish: str) -> None:
    if details["compact"]:
        raise UsageError(f"{wish} needs the run's whole history, and this run kept only what resuming needs")


def _history(agent: BaseAgent, records: list[Record]) -> History:
    return History(
        records, {path for path, each, _ in walk(agent) if each._plan.is_user_composite and not each._plan.repeats}
    )


def _forget_failures(store: Store, agent: BaseAgent, log: RunLog) -> Changes:
    """Undo what follows from the failures that were passed over. Return a fork's changes as they now stand."""
    history, changes = _history(agent, list(log.records())), read(store, log, PATCHES, {})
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
    store: Store, agent: BaseAgent, source: str, at: str, run: Run, state: dict[str, Any], details: dict[str, Any]
) -> Opened:
    """Start a run from a copy of all that another recorded before the call at `at`."""
    earlier = (info := await off_loop(store, store.info, source)).details
    _require_history(earlier, "a fork")
    records = list(await off_loop(store, store.records, source))
    history = _history(agent, records)
    point = history.find(at, store)
    dropped = history.from_start_of(point)
    kept = [record for index, record in enumerate(records) if record.agent and index not in dropped]
    kept = [record for record in kept if record.kind != QUESTION]  # asked again, under ids of the new run's own
    about = MemoryLog(info, (record for record in records if not record.agent))
    changes = history.inherited(read(store, about, PATCHES, {}), point, dropped)
    if state:
        changes[point.address] = {**changes.pop(point.address, {}), **state}
    patches = _run_record(store, PATCHES, changes)
    now, outdated = description(agent, with_wiring=about.get(WIRING) is not None), []
    copied = MemoryLog(info, [*about.records(), patches, *kept])
    if has_changed(store, agent, copied, now):
        outdated = await require_fit(store, agent, info, copied.records(), run, forking=True)
    if state:
        _require_step(agent, read(store, about, OUTLINE), at)
    start = await off_loop(store, read, store, about, START)
    inherited: dict[str, Any] = {
        key: earlier[key] for key in ("model", "override_model", "file", "capture_content") if key in earlier
    }
    elapsed = max((record.at for record in kept), default=0.0)
    origin = [source, path_of(point.address)]
    details = {**inherited, **details, "compact": False, "elapsed": elapsed, "forked_from": origin}
    kept = [*contents.used_by(store, kept, records), *kept]
    copy = MemoryLog(info, [*filter(None, [about.get(START)]), *_run_records(store, now), patches, *kept])
    for address in outdated:
        copy.drop(address, beneath=True)
    log = await store.create(run.id, agent.name, details, list(copy.records()))
    applied = Patches(store.decode(patches.data)) if changes else None
    return Opened(log, details, start["input"], start["state"], True, applied, WIRING in now)


def _require_step(agent: BaseAgent, stored: list[Any], at: str) -> None:
    declared = {path.rpartition("/")[2] for path, *_ in stored}  # a model's call, say, is part of its agent
    name = next(part for part in reversed(at.strip("/").split("/")) if part in declared)
    if agent._plan.is_user_composite or any(
        node.path.endswith(f"/{name}") or node.path == name for node in outline(agent)
    ):
        return
    raise UsageError(f"the state changes at {at}, but this workflow has no such step. Fork from one that it has")
