import asyncio
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anyio
import psutil
import pytest

from loopwright.core.journal.store import Record
from loopwright.store import SqliteStore

pytestmark = pytest.mark.anyio


def record(address):
    return Record(address, "leaf", "step", 0.0, 0.0, "0")


@pytest.fixture
def disk(monkeypatch):
    """Real connections, which call `disk.on_commit` inside each transaction just before it commits."""
    disk, connect = SimpleNamespace(on_commit=lambda: None), sqlite3.connect

    def watched(*args, **options):
        connection = connect(*args, **options)
        connection.set_trace_callback(
            lambda sql: (sql == "COMMIT" or ("INSERT" in sql and not connection.in_transaction)) and disk.on_commit()
        )
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    return disk


@pytest.mark.parametrize("delay", [0, 0.02])
async def test_branches_share_commits(disk, store, delay):
    log, commits = await store.create("r", "flow", {}, []), []
    disk.on_commit = lambda: commits.append(time.sleep(delay))

    async def branch(index):
        log.put(record(str(index)))
        await log.commit(share=True)
        assert log.get(str(index))

    async with anyio.create_task_group() as group:
        for index in range(1000):
            group.start_soon(branch, index)
    assert len(list(store.records("r"))) == 1000
    assert 1 <= len(commits) <= 5


async def test_a_slow_commit_holds_up_neither_the_loop_nor_reads(disk, store):
    log = await store.create("r", "flow", {}, [record("old")])
    disk.on_commit = lambda: time.sleep(0.05)
    await store.remember("slow", "1")
    entered, released, in_time = threading.Event(), threading.Event(), []
    disk.on_commit = lambda: (entered.set(), in_time.append(released.wait(10)))
    async with anyio.create_task_group() as group:
        log.put(record("first"))
        group.start_soon(log.commit)
        await anyio.to_thread.run_sync(entered.wait)
        assert log.get("old") and log.has("old", ignoring="mark") and not log.cancel_requested()
        log.put(record("second"))
        group.start_soon(log.commit)
        released.set()
    assert in_time == [True, True]
    assert [entry.address for entry in store.records("r")] == ["old", "first", "second"]


def test_a_task_cancelled_during_create_leaves_no_owner(disk, store):
    async def main():
        disk.on_commit = lambda: time.sleep(0.05)
        await store.remember("slow", "1")
        task, loop = asyncio.create_task(store.create("r", "flow", {}, [])), asyncio.get_running_loop()
        disk.on_commit = lambda: (loop.call_soon_threadsafe(task.cancel), time.sleep(0.05))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert store.info("r").status == "crashed"


def test_event_loops_in_threads_share_a_file(path):
    async def run(run_id):
        with SqliteStore(path, synchronous="NORMAL") as store:
            log = await store.create(run_id, "flow", {}, [])
            for index in range(10):
                log.put(record(str(index)))
                await log.commit(share=True)

    async def many(prefix):
        async with anyio.create_task_group() as group:
            for index in range(10):
                group.start_soon(run, f"{prefix}-{index}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: anyio.run(many, n, backend=["asyncio", "trio"][n % 2]), range(4)))
    with SqliteStore(path) as store:
        assert [len(list(store.records(run.run_id))) for run in store.runs()] == [10] * 40


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
def test_a_thousand_runs_need_a_few_files_and_threads(spawn):
    child = spawn("""
        import resource, threading
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        started, all_started = [], anyio.Event()

        async def run(index):
            with SqliteStore(path, synchronous="NORMAL") as store:
                log = await store.create(str(index), "flow", {}, [])
                started.append(index)
                if len(started) == 1000:
                    say(sum(run.status == "running" for run in store.runs()), threading.active_count() < 5)
                    all_started.set()
                await all_started.wait()
                log.update("completed", {})
                await log.commit()

        async with anyio.create_task_group() as group:
            for index in range(1000):
                group.start_soon(run, index)
        say(len(SqliteStore(path).prune(older_than=0)))
    """)
    assert child.stdout.read().split() == ["1000", "True", "1000"]


async def test_closing_leaves_nothing_open_and_no_litter(path):
    for index in range(5):
        with SqliteStore(path) as store, SqliteStore(path) as other:
            await store.create(str(index), "flow", {}, [])
            assert other.info(str(index)).status == "running"
    assert [file for file in psutil.Process().open_files() if str(path.parent) in file.path] == []
    assert sorted(file.name for file in path.parent.iterdir()) == ["runs.db", "runs.db-owners"]
