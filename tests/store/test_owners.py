import os
import signal
import sys
import threading

import anyio
import pytest

from loopwright.core.base.errors import RunConflict
from loopwright.core.journal.store import Record
from loopwright.store import SqliteStore

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, symbolic links or POSIX locks")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def record(address):
    return Record(address, "leaf", "step", 0.0, 0.0, "0")


async def test_a_killed_owner_is_noticed_at_once_and_its_commits_are_kept(store, spawn):
    child = spawn("""
        log = await SqliteStore(path).create("r", "flow", {}, [])
        for index in range(10**9):
            log.put(record(f"{index}/a"))
            log.put(record(f"{index}/b"))
            await log.commit()
            say(index)
    """)
    for _ in range(20):
        child.stdout.readline()
    assert store.info("r").status == "running"
    with pytest.raises(RunConflict, match="still running"):
        await store.claim("r")
    child.kill()
    child.wait()
    acknowledged = 20 + child.stdout.read().count("\n")
    assert [run.status for run in store.runs()] == ["crashed"]
    log = await store.claim("r")
    assert (log.info.status, store.info("r").status) == ("crashed", "running")
    assert len(list(log.records())) in (2 * acknowledged, 2 * acknowledged + 2)


@posix_only
async def test_a_second_owner_is_refused_under_any_name_of_the_file(store, path, spawn):
    link = path.with_name("link.db")
    link.symlink_to(path)
    await store.create("r", "flow", {}, [])
    with SqliteStore(link) as other, pytest.raises(RunConflict):
        await other.claim("r")
    child = spawn("say(SqliteStore(path).info('r').status)", link)
    assert child.stdout.readline() == "running\n"


@posix_only
async def test_an_owners_children_do_not_keep_it_alive(store, spawn):
    child = spawn("""
        import subprocess
        log = await SqliteStore(path).create("r", "flow", {}, [])
        program = subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], close_fds=False)
        if not (forked := os.fork()):
            sys.stdin.read()
            os._exit(0)
        log.put(record("after the fork"))
        await log.commit()
        say(program.pid, forked)
        sys.stdin.read()
    """)
    descendants = [int(pid) for pid in child.stdout.readline().split()]
    assert store.info("r").status == "running"
    child.kill()
    child.wait()
    assert (await store.claim("r")).last().address == "after the fork"
    for pid in descendants:
        os.kill(pid, signal.SIGKILL)  # Raises if it was not alive all along.


@posix_only
def test_a_forked_child_has_its_own_runs_and_outlives_the_parents_store(spawn, path):
    child = spawn("""
        from concurrent.futures import ThreadPoolExecutor
        store = SqliteStore(path)
        inherited = await store.create("parent", "flow", {}, [])
        opened, closed = os.pipe(), os.pipe()

        async def in_child():
            inherited.put(record("forged"))
            try:
                await inherited.commit()
            except StoreError:
                inherited.close()
                say("refused", store.info("parent").status)
            log = await SqliteStore(path).create("child", "flow", {}, [])
            os.write(opened[1], b"x")
            os.read(closed[0], 1)
            log.put(record("late"))
            await log.commit()

        if not os.fork():
            try:
                ThreadPoolExecutor().submit(anyio.run, in_child).result()
            finally:
                os._exit(0)
        os.close(opened[1])
        os.read(opened[0], 1)
        store.close()
        os.write(closed[1], b"x")
        os.wait()
    """)
    assert child.stdout.read() == "refused running\n"
    with SqliteStore(path) as store:
        assert (list(store.records("parent")), list(store.records("child"))) == ([], [record("late")])


@posix_only
async def test_a_superseded_owner_cannot_write(store, path, spawn):
    logs = [await store.create(run_id, "flow", {}, []) for run_id in ("one", "many")]
    path.with_name("runs.db-owners").unlink()
    assert spawn("for run in ('one', 'many'): await SqliteStore(path).claim(run)").wait(60) == 0
    logs[1].update("completed", {})
    for log in logs:
        log.put(record("stale"))
        with pytest.raises(RunConflict, match="taken over"):
            await log.commit()
        assert list(store.records(log.info.run_id)) == []
    assert store.info("many").status == "crashed"


async def test_looking_never_spoils_a_claim_or_sees_a_false_crash(path, spawn):
    with SqliteStore(path, synchronous="OFF") as store:
        (await store.create("dead", "flow", {}, [])).close()
        child = spawn("""
            import threading
            store, seen = SqliteStore(path), set()
            (waiting := threading.Thread(target=input)).start()
            say("looking")
            while waiting.is_alive():
                seen |= {run.status for run in store.runs() if run.run_id == "healthy"}
            say(*sorted(seen))
        """)
        child.stdout.readline()
        log = await store.create("healthy", "flow", {}, [])
        for _ in range(500):
            (await store.claim("dead")).close()
            for status in ("running", "paused"):
                log.update(status, {})
                await log.commit()
            log.close()
            log = await store.claim("healthy")
        print(file=child.stdin, flush=True)
        assert set(child.stdout.readline().split()) <= {"running", "paused"}
        assert child.wait(60) == 0


def test_processes_create_one_file_together_and_one_wins_each_run(spawn, path):
    children = [
        spawn("""
            say("ready")
            input()
            won = 0
            for round in range(10):
                store = SqliteStore(f"{path}{round}")
                log = await store.create(str(os.getpid()), "flow", {}, [])
                for index in range(10):
                    log.put(record(str(index)))
                    await log.commit()
                try:
                    await store.create("contested", "flow", {}, [])
                    won += 1
                except RunConflict:
                    pass
                store.close()
            say(won)
        """)
        for _ in range(4)
    ]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert sum(int(child.stdout.readline()) for child in children) == 10
    for round in range(10):
        with SqliteStore(f"{path}{round}") as store:
            assert sorted(len(list(store.records(run.run_id))) for run in store.runs()) == [0, 10, 10, 10, 10]


def test_one_of_many_simultaneous_claims_wins(store):
    anyio.run(store.create, "r", "flow", {}, []).close()
    barrier, outcomes = threading.Barrier(6), []

    def claim():
        barrier.wait()
        try:
            anyio.run(store.claim, "r")
            outcomes.append("won")
        except RunConflict:
            outcomes.append("refused")

    threads = [threading.Thread(target=claim) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["refused"] * 5 + ["won"]
