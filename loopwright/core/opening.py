"""Opening a stored run: a new one, one to resume, or a fork of another."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from loopwright.core import engine
from loopwright.core.context import path_of
from loopwright.core.errors import InvalidAnswer, StoreError, UnstorableValue, UsageError, hint
from loopwright.core.journal import LEAF_KINDS, UNFINISHED, in_plain_words, is_within
from loopwright.core.lookalikes import likenesses, moves
from loopwright.core.outline import outline, require_fit, require_unmoved
from loopwright.core.rewinding import find_point, following
from loopwright.core.store import Record, RunLog, Store, encode_entry

if TYPE_CHECKING:
    from loopwright.core.agent import BaseAgent

StoreLike = Store | str | os.PathLike[str]
_OF_ONE_SITTING = ("stop_reason", "iterations", "errors", "usage", "output")
"""Details that say how the run last ended, and are out of date once it goes on."""


@dataclass
class Opened:
    """A run that this process now owns."""

    log: RunLog
    details: dict[str, Any]
    input: Any
    state: dict[str, Any]
    resuming: bool = False
    patches: dict[str, dict[str, Any]] = field(default_factory=dict)


async def open_store(path: str | os.PathLike[str], *, create: bool) -> Any:
    """The default store, which is found by name because `core` imports nothing above it."""
    return await engine.in_thread(
        lambda: importlib.import_module("loopwright.store").SqliteStore(path, create=create), abandon=False
    )


def _run_record(store: Store, name: str, value: Any) -> Record:
    """A record about the whole run. It has no agent, and no going back removes it."""
    try:
        return Record(f"@{name}", name, "", 0.0, 0.0, encode_entry(store, value))
    except UnstorableValue as error:
        raise UnstorableValue(f"the run's input or state cannot be stored: {in_plain_words(error)}") from None


def _shape_records(store: Store, agent: BaseAgent) -> list[Record]:
    records = [_run_record(store, "outline", [list(node) for node in outline(agent)])]
    return [*records, _run_record(store, "lookalikes", alike)] if (alike := likenesses(agent)) else records


def _require_same_shape(
    store: Store,
    agent: BaseAgent,
    about: Callable[[str], Record | None],
    records: Callable[[], Iterable[Record]],
    *,
    forking: bool,
    compact: bool,
) -> None:
    stored = _read(store, about("@outline"))
    require_fit(stored, agent, records(), forking=forking, compact=compact)
    if (alike := about("@lookalikes")) is not None:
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
    records = [_run_record(store, "start", {"input": input, "state": state}), *_shape_records(store, agent)]
    return Opened(await store.create(run_id, agent.name, details, records), details, input, state)


async def resume(
    store: Store, agent: BaseAgent, run_id: str, answers: Mapping[str, Any], retry_failed: bool, details: dict[str, Any]
) -> Opened:
    """Take a run over. If anything is refused, the run is left as it was."""
    log = await store.claim(run_id)
    try:
        lasting = {name: value for name, value in log.info.details.items() if name not in _OF_ONE_SITTING}
        details = {**lasting, **details, "pending": [], "message": ""}
        if (last := log.last()) is not None:
            details["elapsed"] = max(details.get("elapsed", 0.0), last.at)
        start = _read(store, log.get("@start"))
        _require_same_shape(store, agent, log.get, lambda: _lazily(log), forking=False, compact=details["compact"])
        _require_pending(store, log, answers)
        if retry_failed:
            _require_history(details, "retry_failed")
            _forget_failures(store, log)
        for record in _shape_records(store, agent):
            if (stored := log.get(record.address)) is None or stored.data != record.data:
                log.put(record)
        log.update("running", details)
        await log.commit()
        patches = log.get("@patches")
        return Opened(log, details, start["input"], start["state"], True, _read(store, patches) if patches else {})
    except BaseException:
        log.close()
        raise


def _lazily(log: RunLog) -> Any:
    yield from log.records()


def _require_pending(store: Store, log: RunLog, answers: Mapping[str, Any]) -> None:
    if answers:
        known = [store.decode(record.data)["id"] for record in log.questions()]
        for identity in answers:
            if identity not in known:
                advice = hint(str(identity), known) or " The run has none."
                raise InvalidAnswer(f"no question with the id {identity!r} is pending.{advice}")


def _require_history(details: dict[str, Any], wish: str) -> None:
    if details["compact"]:
        raise UsageError(f"{wish} needs the run's whole history, and this run kept only what resuming needs")


def _forget_failures(store: Store, log: RunLog) -> None:
    records = list(log.records())
    failures = [(position, record.address) for position, record in enumerate(records) if record.kind == "passed_over"]
    for position in sorted(following(records, failures)):
        record = records[position]
        value = store.decode(record.data) if record.kind in LEAF_KINDS else {}
        # What was spent stays spent, and what is unknown, unknown. An answer about one start must not serve another.
        if value.get("usage") or value.get("unknown") or value.get("starts", 0) > 1:
            facts = {name: value[name] for name in ("usage", "unknown", "starts") if name in value}
            log.put(record._replace(kind=UNFINISHED, data=store.encode(facts)))
        else:
            log.drop(record.address)


async def fork(
    store: Store, agent: BaseAgent, source: str, at: str, run_id: str, state: dict[str, Any], details: dict[str, Any]
) -> Opened:
    """Start a run from a copy of all that another recorded before the call at `at`."""
    earlier = store.info(source).details
    _require_history(earlier, "a fork")
    records = list(store.records(source))
    position, point = find_point(records, at)
    dropped = following(records, [(position, point)])
    kept = [record for index, record in enumerate(records) if record.agent and index not in dropped]
    kept = [record for record in kept if record.kind != "question"]  # asked again, under ids of the new run's own
    about = {record.address: record for record in records if not record.agent}
    _require_same_shape(store, agent, about.get, lambda: kept, forking=True, compact=False)
    if state:
        _require_step(agent, at)
    patches = {
        address: changes
        for address, changes in (_read(store, about["@patches"]) if "@patches" in about else {}).items()
        if is_within(point, address) or any(is_within(record.address, address) for record in kept)
    }
    if state:
        patches[point] = {**patches.get(point, {}), **state}
    start = _read(store, about.get("@start"))
    inherited: dict[str, Any] = {key: earlier[key] for key in ("model", "override_model", "file") if key in earlier}
    elapsed = max((record.at for record in kept), default=0.0)
    details = {**inherited, **details, "compact": False, "elapsed": elapsed, "forked_from": [source, path_of(point)]}
    first = [about["@start"], *_shape_records(store, agent), _run_record(store, "patches", patches)]
    log = await store.create(run_id, agent.name, details, [*first, *kept])
    return Opened(log, details, start["input"], start["state"], True, store.decode(first[-1].data))


def _require_step(agent: BaseAgent, at: str) -> None:
    name = next(part for part in reversed(at.strip("/").split("/")) if not part.isdigit())
    if agent._plan.foreign or any(node.path.endswith(f"/{name}") or node.path == name for node in outline(agent)):
        return
    raise UsageError(f"the state changes at {at}, but this workflow has no such step. Fork from one that it has")
