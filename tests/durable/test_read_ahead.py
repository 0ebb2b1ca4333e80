"""A resumed run reads its records in batches, and a store without that ability resumes as before."""

import random
import threading
from collections import Counter

import anyio
import pytest

from loopwright import LoopAgent, MapAgent, RunFailed, SequentialAgent
from loopwright.core.journal.read_ahead import ReadAhead
from loopwright.guards import MaxIterations
from loopwright.store import Record, SqliteStore
from loopwright.store.database import Database

NEVER = 10**9


class ReleasedLog:
    """Counts the blocking reads on the event loop's thread. Its class has no `records_from`."""

    def __init__(self, log, reads):
        self.log, self.reads, self.thread = log, reads, threading.get_ident()

    def __getattr__(self, name):
        return getattr(self.log, name)

    def get(self, address):
        self.reads["blocking"] += threading.get_ident() == self.thread
        return self.log.get(address)

    def has(self, address, *, ignoring):
        self.reads["blocking"] += threading.get_ident() == self.thread
        return self.log.has(address, ignoring=ignoring)


class BatchLog(ReleasedLog):
    async def records_from(self, address, count, size):
        records = await self.log.records_from(address, count, size)
        self.reads.update(batches=1, records=len(records))
        self.reads["largest"] = max(self.reads["largest"], sum(len(record.data) for record in records))
        return records


class Counting(SqliteStore):
    def __init__(self, path, wrap=BatchLog):
        super().__init__(path, synchronous="OFF")
        self.wrap, self.reads = wrap, Counter()

    async def claim(self, run_id):
        return self.wrap(await super().claim(run_id), self.reads)


def resumed_loop(store, body, stop, more, input=0, **options):
    def loop(limit):
        return LoopAgent(body, name="loop", guards=[MaxIterations(limit)], **options)

    loop(stop).run_sync(input, store=store, run_id="run")
    return loop(stop + more).resume_sync("run", store=store)


@pytest.mark.slow
def test_neither_replayed_nor_new_iterations_block(tmp_path, steps):
    body = SequentialAgent([steps("a"), LoopAgent(steps("b"), name="inner", until="loop.iteration == 2")])
    with Counting(tmp_path / "runs.db") as store:
        assert resumed_loop(store, body, 400, 100, checkpoint_interval=NEVER).output == 1500
    assert steps == {"a": 500, "b": 1000}
    assert store.reads["blocking"] < 25
    assert 0 < store.reads["batches"] < 100


def test_a_map_reads_in_batches(tmp_path, steps):
    agent = SequentialAgent([MapAgent(steps("item"), concurrency=20), steps("last", sum)])
    with Counting(tmp_path / "runs.db") as store:
        steps.broken = {"last"}
        with pytest.raises(RunFailed):
            agent.run_sync(list(range(1000)), store=store, run_id="run")
        steps.broken = set()
        assert agent.resume_sync("run", store=store).output == 500_500
    assert steps["item"] == 1000
    assert store.reads["blocking"] < 40
    assert 0 < store.reads["batches"] < 100


@pytest.mark.slow
def test_resuming_from_a_checkpoint_reads_little_of_a_long_run(tmp_path, steps):
    with Counting(tmp_path / "runs.db") as store:
        assert resumed_loop(store, steps("a"), 5050, 1).output == 5051
    assert 0 < store.reads["records"] < 600


def test_large_records_come_in_small_batches(tmp_path, steps):
    with Counting(tmp_path / "runs.db") as store:
        resumed_loop(store, steps("a", str.swapcase), 40, 1, "x" * 100_000, checkpoint_interval=NEVER)
    assert steps["a"] == 41
    assert 0 < store.reads["largest"] < 500_000


def test_a_log_of_the_released_protocol_is_read_through_its_own_methods(tmp_path, steps):
    with Counting(tmp_path / "runs.db", ReleasedLog) as store:
        assert resumed_loop(store, steps("a"), 200, 1, checkpoint_interval=NEVER).output == 201
    assert steps["a"] == 201
    assert store.reads["blocking"] > 200


def test_sqlite_reads_a_batch_in_another_thread(tmp_path, steps, monkeypatch):
    read, on_loop = Database.read, Counter()

    def counted(self, sql, *rest):
        on_loop[threading.current_thread() is threading.main_thread()] += "FROM records" in sql
        return read(self, sql, *rest)

    monkeypatch.setattr(Database, "read", counted)
    with SqliteStore(tmp_path / "runs.db", synchronous="OFF") as store:
        resumed_loop(store, steps("a"), 500, 1, checkpoint_interval=NEVER)
    assert on_loop[True] < 30
    assert on_loop[False] > 3


def test_batches_answer_as_the_store_does(tmp_path):
    rng = random.Random(0)
    segments = ["a", "a-b", "a0", "1", "10", "2", "1@items", "@try2", "é", "\U0001f600", "\uffff"]

    def address():
        return "/".join(rng.choices(segments, k=rng.randint(1, 4)))

    async def check(store):
        kinds = {address(): rng.choice(["done", "unfinished", "unfinished"]) for _ in range(2000)}
        log = await store.create("run", "a", {}, [Record(at, kind, "a", 0.0, 0.0, "1") for at, kind in kinds.items()])
        reader = ReadAhead(log)
        for at in (address() for _ in range(2000)):
            if rng.random() < 0.005:
                await reader.fetch(at)
            assert (reader.get(at), reader.has(at)) == (log.get(at), log.has(at, ignoring="unfinished"))
        log.close()

    with SqliteStore(tmp_path / "runs.db") as store:
        anyio.run(check, store)
