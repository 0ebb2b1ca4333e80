import shutil
import sqlite3
import sys
from contextlib import closing

import anyio
import pytest

from loopwright.core.base.errors import StoreError
from loopwright.core.journal.store import Record
from loopwright.store import SqliteStore

pytestmark = pytest.mark.anyio


def record(address, data="0"):
    return Record(address, "leaf", "step", 0.0, 0.0, data)


def contents(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir() if not file.name.endswith("-shm")}


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def text_file(path):
    path.write_text("Dear diary,\n" * 100)


def foreign(path):
    run_sql(path, "CREATE TABLE runs (x)")


def foreign_with_a_leftover_log(path):
    source = path.with_name("source.db")
    with closing(sqlite3.connect(source)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (x)")
        for suffix in ("", "-wal"):
            shutil.copy(f"{source}{suffix}", f"{path}{suffix}")


def newer(path):
    SqliteStore(path).close()
    run_sql(path, "PRAGMA user_version = 99")


def truncated(path):
    SqliteStore(path).close()
    path.write_bytes(path.read_bytes()[:3000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (text_file, "not a SQLite database"),
        (foreign, "another program's database"),
        (foreign_with_a_leftover_log, "another program's database"),
        (newer, "format version 99.*Upgrade"),
        (truncated, "damaged.*backup"),
    ],
)
def test_an_unusable_file_is_refused_untouched(path, make, message):
    make(path)
    before = contents(path)
    with pytest.raises(StoreError, match=message):
        SqliteStore(path)
    assert contents(path) == before


def test_a_missing_file_is_not_created_on_request(tmp_path):
    with pytest.raises(StoreError, match="no store at"):
        SqliteStore(tmp_path / "folder" / "runs.db", create=False)
    assert list(tmp_path.iterdir()) == []


def test_an_impossible_path_is_explained(tmp_path):
    with pytest.raises(StoreError, match="not a file"):
        SqliteStore(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="writable folder"):
        SqliteStore(tmp_path / "file" / "runs.db")


async def test_a_changed_byte_is_never_read_as_a_value(path):
    with SqliteStore(path) as store:
        await store.create("r", "flow", {}, [record("a", '"pay 100"')])
        await store.remember("key", '"pay 100"')
    path.write_bytes(path.read_bytes().replace(b"pay 100", b"pay 900"))
    with SqliteStore(path) as store:
        log = await store.claim("r")
        for read in (lambda: log.get("a"), lambda: list(store.records("r")), lambda: store.recall("key")):
            with pytest.raises(StoreError, match=r"damaged.*checksum"):
                read()


async def test_nothing_is_written_once_damage_is_found(path):
    with SqliteStore(path) as store:
        await store.create("r", "flow", {}, [record(str(index), "x" * 1000) for index in range(100)])
    data = path.read_bytes()
    path.write_bytes(damaged := data[:60_000] + b"\xff" * 20_000 + data[80_000:])
    with SqliteStore(path) as store:
        with pytest.raises(StoreError, match="damaged"):
            list(store.records("r"))
        with pytest.raises(StoreError, match="damaged"):
            await store.remember("key", "1")
    assert path.read_bytes() == damaged


async def test_changes_that_met_a_locked_file_land_first(path):
    with SqliteStore(path, busy_timeout=0.05) as store, closing(sqlite3.connect(path)) as other:
        log = await store.create("r", "flow", {}, [])
        other.execute("BEGIN IMMEDIATE")
        log.put(record("first"))
        with pytest.raises(StoreError, match=r"locked.*busy_timeout"):
            await log.commit()
        other.rollback()
        log.put(record("second"))
        await log.commit()
        assert list(store.records("r")) == [record("first"), record("second")]


async def test_waiting_for_a_lock_frees_the_loop_and_can_be_cancelled(store, path):
    log = await store.create("r", "flow", {}, [record("old")])
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        log.put(record("first"))
        with anyio.move_on_after(0.02) as scope:
            await log.commit()
        assert scope.cancelled_caught
        async with anyio.create_task_group() as group:
            log.put(record("second"))
            group.start_soon(log.commit)
            await anyio.sleep(0.02)
            assert log.get("old") and not log.cancel_requested()
            other.rollback()
    assert [entry.address for entry in store.records("r")] == ["old", "first", "second"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_loses_and_skips_nothing(spawn, path):
    child = spawn("""
        import resource
        log = await SqliteStore(path).create("r", "flow", {}, [])
        original = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, original[1]))
        try:
            for index in range(100):
                log.put(record(str(index), "x" * 50_000))
                await log.commit()
        except StoreError as error:
            say(index, error)
        log.put(record(str(index + 1)))
        try:
            await log.commit()
        except StoreError:
            say("refused")
        input()
        resource.setrlimit(resource.RLIMIT_FSIZE, original)
        await log.commit()
    """)
    committed, message = child.stdout.readline().split(" ", 1)
    assert "full" in message and "Free some space" in message
    assert child.stdout.readline() == "refused\n"
    with SqliteStore(path) as store:
        assert len(list(store.records("r"))) == int(committed) > 0
        print(file=child.stdin, flush=True)
        assert child.wait(60) == 0
        assert [int(entry.address) for entry in store.records("r")] == list(range(int(committed) + 2))
