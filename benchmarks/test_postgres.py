"""What a run costs on PostgreSQL, beside a committed insert and DBOS on the same server, and finding the due runs."""

import asyncio
import os
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing

import psycopg
import pytest

from benchmarks.cases import ROOT, peers_python
from benchmarks.measure import NO_ANALYTICS
from benchmarks.test_durable import add, interleaved, timed
from loopwright import LoopAgent
from loopwright.conditions import Fixed
from loopwright.store import PostgresStore, open_store
from tests.support.postgres import Postgres, run_sql

pytestmark = pytest.mark.benchmark(group="postgres")


@pytest.fixture(scope="module")
def server():
    with Postgres(fsync=True) as server:
        yield server


@pytest.fixture
def ours(server):
    """Times `runs` runs at once, of `steps` iterations each."""

    async def run_all(runs, steps):
        agent, started = LoopAgent(add, until=Fixed(steps)), time.perf_counter()
        results = await asyncio.gather(*(agent.run(0, store=store) for _ in range(runs)))
        assert [result.output for result in results] == [steps] * runs
        return time.perf_counter() - started

    with PostgresStore(server.new_database()) as store:
        asyncio.run(run_all(10, 3))
        yield lambda runs, steps: asyncio.run(run_all(runs, steps))


@pytest.fixture
def dbos(server):
    """Times `runs` workflows at once, of `steps` steps each."""

    def seconds(runs, steps):
        print(runs, steps, file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    command = [peers_python(), "-m", "benchmarks.dbos_on_postgres", server.new_database()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | NO_ANALYTICS, **pipes) as peer:
        seconds(10, 3)
        yield seconds


def test_an_iteration_on_postgres_takes_at_most_twice_a_committed_insert(server, ours, benchmark, report):
    steps = 500
    with psycopg.connect(server.new_database(), autocommit=True) as raw:
        raw.execute("CREATE TABLE steps (number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, data text)")

        def insert():
            for number in range(steps):
                raw.execute("INSERT INTO steps (data) VALUES (%s)", (f'{{"output":{number}}}',))

        own, floor, ratio = interleaved(benchmark, lambda: ours(1, steps), lambda: timed(insert), rounds=15)
    report(f"an iteration {own / steps * 1e6:,.0f} µs, an insert {floor / steps * 1e6:,.0f} µs: {ratio:.2f}x")
    assert ratio <= 2


@pytest.mark.parametrize(("runs", "steps", "rounds"), [(1, 500, 7), (200, 10, 3)])
def test_runs_on_postgres_make_4_times_the_steps_a_second_of_dbos(runs, steps, rounds, ours, dbos, benchmark, report):
    own, theirs, ratio = interleaved(benchmark, lambda: ours(runs, steps), lambda: dbos(runs, steps), rounds=rounds)
    report(f"steps a second: {runs * steps / own:,.0f}, and DBOS {runs * steps / theirs:,.0f}: {1 / ratio:.2f}x")
    assert 1 / ratio >= 4


def fill(location, sleeping):
    """Add runs of one name by SQL, which is quicker than running them. Ten are due, spread among the rest."""
    rows = f"""
        INSERT INTO {{}} (id, name, status, created, updated, details, due, owner, cancel)
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {sleeping})
        SELECT 'run ' || n, 'flow', 'paused', 0, 0, '{{{{}}}}',
            CASE WHEN n / {sleeping // 10} * {sleeping // 10} = n THEN 1 ELSE 4e9 + n END, -1, false FROM numbers
    """
    if "://" in location:
        run_sql(location, rows.format("loopwright.runs"))
        run_sql(location, "ANALYZE")  # as autovacuum does within a minute
    else:
        with closing(sqlite3.connect(location)) as connection, connection:
            connection.execute(rows.format("runs"))


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_finding_the_due_among_100_000_takes_at_most_twice_as_long_as_1_000(kind, server, tmp_path, benchmark, report):
    def finder(sleeping):
        location = server.new_database() if kind == "postgres" else str(tmp_path / f"{sleeping}.db")
        store = stores.enter_context(open_store(location))
        fill(location, sleeping)
        assert len(store.due(["flow"], time.time())) == 10
        return lambda: timed(lambda: store.due(["flow"], time.time()))

    with ExitStack() as stores:
        many, few, ratio = interleaved(benchmark, finder(100_000), finder(1_000), rounds=201)
    report(f"among 100,000: {many * 1e6:,.0f} µs, among 1,000: {few * 1e6:,.0f} µs: {ratio:.2f}x")
    assert ratio <= 2
