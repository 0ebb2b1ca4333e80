import random
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from loopwright.core.base.errors import RunConflict, StoreError, UnknownRun, UsageError
from loopwright.core.journal.store import Record, Store
from loopwright.store import SqliteStore
from tests.support.command import wait_until

pytestmark = pytest.mark.anyio

AWKWARD = ["a", "a0", "a.", "a@before", "A", "%", "_", "é", "😀", "\ud800", "a\0b", "'; DROP TABLE runs; --", "1", "01"]
AWKWARD += ["\1", "\0010000", "\ud7ff", "\ud7ffd800", "\ue000", "\\u0000", random.Random(0).randbytes(3000).hex()]
AWKWARD += ["😀" * 498, "😀" * 499]  # around the length at which PostgreSQL's index cuts an address off


@pytest.fixture
def store(either):
    return either


def record(address, data="0", kind="leaf"):
    return Record(address, kind, "step", 1.5, 0.25, data)


async def ended(store, run_id, status, records=()):
    log = await store.create(run_id, "flow", {}, records)
    log.update(status, {})
    await log.commit()
    log.close()


async def test_a_run_comes_back_from_a_new_store(tmp_path):
    path = tmp_path / "new folder" / "a?b#%20" / "runs.db"
    with SqliteStore(path) as store:
        assert isinstance(store, Store)
        log = await store.create("r", "flow", {"file": "flow.yaml"}, [record("z")])
        log.put(record("a", kind="question"))
        log.update("paused", {"pending": ["a"]})
        await log.commit()
        log.put(record("never committed"))
    with SqliteStore(path, create=False) as store:
        log = await store.claim("r")
        assert (log.info.name, log.info.status, log.info.details) == ("flow", "paused", {"pending": ["a"]})
        assert list(log.records()) == list(store.records("r")) == [record("z"), record("a", kind="question")]
        assert store.info("r") == log.info
        assert store.path == path


@pytest.mark.slow
async def test_random_changes_match_a_dict(store):
    rng = random.Random(1)
    models = {"one": {}, "two": {}}
    for run_id in models:
        await ended(store, run_id, "paused")

    def address():
        return "/".join(rng.choices(AWKWARD[: rng.choice([2, len(AWKWARD)])], k=rng.randint(1, 3)))

    def covered(model, top):
        return [key for key in model if key == top or key.startswith(top + "/")]

    for step in range(200):
        run_id = rng.choice(list(models))
        model, log = models[run_id], await store.claim(run_id)
        assert list(log.records()) == list(model.values())
        assert log.last() == next(reversed(model.values()), None)
        assert log.questions() == [entry for entry in model.values() if entry.kind == "question"]
        for top in [address() for _ in range(10)]:
            assert log.get(top) == model.get(top)
            assert log.has(top, ignoring="mark") == any(model[key].kind != "mark" for key in covered(model, top))
        top, count, size = address(), rng.randint(1, 9), rng.choice([5, 10**6])
        following = [model[key] for key in sorted(model) if key >= top][:count]
        batch = [each for at, each in enumerate(following) if sum(len(r.data) for r in following[:at]) < size]
        assert await log.records_from(top, count, size) == batch
        assert sorted(log.beneath(top)) == sorted(model[key] for key in covered(model, top) if key != top)
        for _ in range(rng.randint(1, 5)):
            top, action = address(), rng.random()
            model.pop(top, None)
            if action < 0.8:
                model[top] = record(top, f"{step}{rng.choice(AWKWARD)}", rng.choice(["leaf", "mark", "question"]))
                log.put(model[top])
            else:
                log.drop(top, beneath=action < 0.9)
                for key in covered(model, top) if action < 0.9 else []:
                    del model[key]
        await log.commit()
        log.close()


async def test_run_ids_and_cache_keys_are_any_text(store):
    ids = [*AWKWARD, "", "../../x", "x" * 5000]
    for run_id in ids:
        await ended(store, run_id, "completed", [record(run_id)])
        await store.remember(run_id, "old")
        await store.remember(run_id, run_id)
    assert [run.run_id for run in store.runs()] == ids[::-1]
    assert [list(store.records(run_id)) for run_id in ids] == [[record(run_id)] for run_id in ids]
    assert [store.recall(key) for key in [*ids, "other"]] == [*ids, None]


async def test_a_taken_id_is_refused_and_keeps_its_records(store):
    await ended(store, "r", "completed", [record("a")])
    with pytest.raises(RunConflict, match="already has a run 'r'"):
        await store.create("r", "other", {}, [record("b")])
    assert list(store.records("r")) == [record("a")]


async def test_an_unknown_run_is_named(store):
    for call in (store.info, store.records, store.cancel, store.delete):
        with pytest.raises(UnknownRun, match="no run 'nope'"):
            call("nope")
    with pytest.raises(UnknownRun):
        await store.claim("nope")


async def test_updated_follows_the_last_record(store):
    log = await store.create("r", "flow", {}, [])
    time.sleep(0.02)
    before = time.time()
    log.put(record("a"))
    await log.commit()
    assert store.info("r").created < before <= store.info("r").updated


async def test_cancel_reaches_the_owner_but_not_its_successor(store):
    log = await store.create("r", "flow", {}, [])
    assert not log.cancel_requested()
    assert store.cancel("r")
    if isinstance(store, SqliteStore):
        assert log.cancel_requested()
    wait_until(log.cancel_requested)
    assert store.info("r").status == "running"
    log.close()
    assert not (await store.claim("r")).cancel_requested()


@pytest.mark.parametrize("status", ["running", "paused", "completed", "failed", "stopped", "cancelled"])
async def test_cancel_marks_an_unowned_run_unless_it_ended(store, status):
    await ended(store, "r", status)
    waiting = status in ("running", "paused")
    assert store.cancel("r") is waiting
    assert store.info("r").status == ("cancelled" if waiting else status)


async def test_delete_spares_an_owned_run_and_leaves_nothing(store):
    log = await store.create("r", "flow", {}, [record("a")])
    with pytest.raises(RunConflict):
        store.delete("r")
    log.close()
    store.delete("r")
    assert store.runs() == []
    assert list((await store.create("r", "flow", {}, [])).records()) == []


async def test_prune_goes_by_status_age_and_owner(store):
    for status in ("completed", "paused", "failed", "running"):
        await ended(store, status, status)
    await ended(store, "owned", "completed")
    await store.claim("owned")
    await store.create("live", "flow", {}, [])
    await store.remember("key", "1")
    assert store.prune(older_than=3600) == []
    assert store.recall("key") == "1"
    assert store.prune(older_than=0) == ["completed"]
    assert store.recall("key") is None
    assert store.prune(older_than=0, statuses=["failed", "crashed"]) == ["failed", "running"]
    assert [run.run_id for run in store.runs()] == ["live", "owned", "paused"]


async def test_records_are_stored_tightly_and_prune_gives_the_space_back(path):
    with SqliteStore(path, synchronous="OFF") as store:
        await ended(store, "kept", "paused", [record("a")])
        log = await store.create("r", "flow", {}, [])
        for index in range(1000):
            log.put(record(f"refine/{index}/critique", "x" * 1100))
            await log.commit()
    assert 1_100_000 < path.stat().st_size < 1_600_000
    with SqliteStore(path) as store:
        assert store.prune(older_than=0, statuses=["crashed"]) == ["r"]
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < 100_000
        assert (await store.claim("kept")).last() == record("a")


async def test_the_log_stays_short_and_is_checkpointed_only_while_writers_are_kept_out(path, monkeypatch):
    could_write, connect = [], sqlite3.connect

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            could_write.append(False)
            with closing(connect(path, timeout=0)) as other, suppress(sqlite3.OperationalError):
                other.execute("BEGIN IMMEDIATE")
                could_write[-1] = True

    def watching(*args, **options):
        (connection := connect(*args, **options)).set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watching)
    with SqliteStore(path, synchronous="OFF") as store:
        log = await store.create("r", "flow", {}, [])
        for index in range(140):
            log.put(record(str(index), "x" * 100_000))
            await log.commit()
            assert path.with_name("runs.db-wal").stat().st_size < 1_300_000
        log.close()
        assert store.prune(older_than=0, statuses=["crashed"]) == ["r"]
    assert len(could_write) >= 4 and not any(could_write)


async def test_lookups_do_the_same_work_on_a_long_run(path, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*args, **options):
        connection = connect(*args, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    async def work(store, run_id):
        steps.clear()
        with closing(await store.claim(run_id)) as log:
            assert log.get("loop/5") and log.has("loop", ignoring="mark") and not log.has("loo", ignoring="mark")
            assert log.last() and not log.questions() and store.info(run_id)
            log.drop("loop/5", beneath=True)
            await log.commit()
        return len(steps)

    with SqliteStore(path) as store:
        for run_id, length in (("warm", 10), ("short", 10), ("long", 5000)):
            await ended(store, run_id, "paused", [record(f"loop/{index}") for index in range(length)])
    monkeypatch.setattr(sqlite3, "connect", counting)
    with SqliteStore(path) as store:
        await work(store, "warm")
        assert 0 < await work(store, "long") < 1.2 * await work(store, "short")


async def test_a_closed_log_or_store_refuses_work(store):
    log = await store.create("r", "flow", {}, [])
    log.close()
    log.put(record("late"))
    with pytest.raises(StoreError, match="does not own"):
        await log.commit()
    assert list(store.records("r")) == []
    store.close()
    with pytest.raises(StoreError, match="is closed"):
        store.runs()


@pytest.mark.parametrize("options", [{"synchronous": "FAST"}, {"busy_timeout": -1}, {"types": ["Point"]}])
def test_bad_settings_are_refused(path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        SqliteStore(path, **options)
    assert not path.exists()


def test_bad_arguments_are_refused(store):
    with pytest.raises(UsageError, match="needs a file"):
        SqliteStore(":memory:")
    with pytest.raises(UsageError, match="'done'"):
        store.prune(older_than=0, statuses=["done"])
    with pytest.raises(UsageError, match="older_than"):
        store.prune(older_than=-1)


@pytest.mark.anyio
async def test_beneath_sees_changes_that_are_not_committed(store):
    def entry(address, data="0"):
        return Record(address, "done", "step", 0.0, 0.0, data)

    log = await store.create("run", "agent", {}, map(entry, ["a", "a/1", "a/2", "a/3/x", "ab/1"]))
    log.put(entry("a/1", "1"))
    log.drop("a/2")
    log.drop("a/3", beneath=True)
    log.put(entry("a/3/y"))
    log.put(entry("ab/2"))
    for _ in range(2):
        assert sorted(log.beneath("a")) == [entry("a/1", "1"), entry("a/3/y")]
        await log.commit()
