"""What only PostgresStore has: leases, a network between it and its data, a password and a pooler."""

import asyncio
import gc
import random
import select
import signal
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyio
import psycopg
import pytest

from loopwright import (
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    ParallelAgent,
    RunConflict,
    SequentialAgent,
    StoreError,
    UsageError,
)
from loopwright.conditions import Fixed
from loopwright.guards import Budget
from loopwright.store import PostgresStore, Record, SqliteStore, open_store
from tests.support.command import wait_until
from tests.support.media import image, png
from tests.support.postgres import PASSWORD, PgBouncer, find_program, run_sql

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def store(postgres_url):
    with PostgresStore(postgres_url) as store:
        yield store


@pytest.fixture
def patient(monkeypatch):
    """However busy the machine, a lone run's record is committed in place."""
    for module in "line", "database":
        monkeypatch.setattr(f"loopwright.store.postgres.{module}.QUICK", 60)


def record(address, data="0"):
    return Record(address, "leaf", "step", 0.1, 1 / 3, data)


class Network:
    """Carries a store's connections to the tests' server, and fails as a network does."""

    def __init__(self, server, url):
        self._port, self._listener = server.port, socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        self.is_cut = False
        self.lose_reply_to = self.delay = None
        """Part of the next request whose reply is lost, or that is held until `deliver`. Its connection breaks."""
        self.deliver, self.delivered = threading.Event(), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, client):
        with client, socket.create_connection(("127.0.0.1", self._port)) as server, suppress(OSError):
            while data := (sender := select.select([client, server], [], [])[0][0]).recv(2**20):
                if self.is_cut:
                    return
                if sender is client and self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    server.sendall(data)
                    server.recv(2**20)
                    return
                if sender is client and self.delay and self.delay in data:
                    self.delay = None
                    client.shutdown(socket.SHUT_RDWR)
                    self.deliver.wait(30)
                    server.sendall(data)
                    server.recv(2**20)
                    return self.delivered.set()
                (server if sender is client else client).sendall(data)


@pytest.fixture
def network(postgres, postgres_url):
    yield (network := Network(postgres, postgres_url))
    network.close()


OWNER = """
    from loopwright.store import PostgresStore
    log = await PostgresStore(path, lease=1).create("r", "flow", {}, [record("first")])
    say("owned")
    input()
    log.put(record("late"))
    try:
        await log.commit()
        say("written")
    except RunConflict:
        say("refused")
"""


async def test_a_blocked_event_loop_keeps_its_run_and_a_killed_one_loses_it(store, postgres_url, spawn):
    owner = spawn(OWNER, postgres_url)
    assert owner.stdout.readline() == "owned\n"
    time.sleep(1.5)
    with pytest.raises(RunConflict, match="once its lease runs out"):
        await store.claim("r")
    owner.kill()
    owner.wait()
    time.sleep(1.05)
    assert [(run.run_id, run.status) for run in store.due(["flow"], 0)] == [("r", "crashed")]
    assert (await store.claim("r")).last().address == "first"


@pytest.mark.parametrize("meanwhile", ["nothing", "claim", "cancel", "delete"])
async def test_a_frozen_owner_may_go_on_only_if_nobody_took_its_run(store, postgres_url, spawn, meanwhile):
    owner = spawn(OWNER, postgres_url)
    assert owner.stdout.readline() == "owned\n"
    owner.send_signal(signal.SIGSTOP)
    wait_until(lambda: store.info("r").status == "crashed")
    if meanwhile == "claim":
        await store.claim("r")
    elif meanwhile != "nothing":
        getattr(store, meanwhile)("r")
    owner.send_signal(signal.SIGCONT)
    assert owner.communicate("\n", timeout=60)[0] == ("written\n" if meanwhile == "nothing" else "refused\n")
    late = run_sql(postgres_url, "SELECT 1 FROM loopwright.records WHERE address = 'late'")
    assert bool(late) == (meanwhile == "nothing")


async def test_a_write_that_waits_behind_a_claim_is_refused(store, postgres_url):
    log = await store.create("r", "flow", {}, [])
    log.put(record("late"))
    with psycopg.connect(postgres_url) as claimant, ThreadPoolExecutor() as threads:
        claimant.execute("UPDATE loopwright.runs SET owner = 1")
        commit = threads.submit(anyio.run, log.commit)
        wait_until(lambda: run_sql(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        claimant.commit()
        assert isinstance(commit.exception(), RunConflict)
    assert list(store.records("r")) == []


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_slow_commit_holds_up_no_other_task(store, postgres_url):
    log = await store.create("r", "flow", {}, [])
    log.put(record("a"))
    await log.commit()
    log.put(record("b"))
    async with anyio.create_task_group() as tasks:
        with psycopg.connect(postgres_url) as holder:
            holder.execute("SELECT 1 FROM loopwright.runs FOR UPDATE")
            tasks.start_soon(log.commit)
            await anyio.sleep(0.1)
            assert list(store.records("r")) == [record("a")]
    assert list(store.records("r")) == [record("a"), record("b")]


async def test_a_task_cancelled_in_mid_commit_leaves_the_others_theirs(store, postgres_url):
    logs = [await store.create(name, "flow", {}, []) for name in "xy"]
    logs[0].put(record("a"))
    await logs[0].commit()
    with psycopg.connect(postgres_url) as holder:
        holder.execute("SELECT 1 FROM loopwright.runs FOR UPDATE")
        for log in logs:
            log.put(record("b"))
        first, second = (asyncio.create_task(log.commit()) for log in logs)
        await anyio.sleep(0.1)
        first.cancel()
    await second
    assert [list(store.records(name)) for name in "xy"] == [[record("a"), record("b")], [record("b")]]


async def test_a_cut_off_owner_reports_it_and_keeps_its_changes(store, network):
    with PostgresStore(network.url, timeout=0.5, lease=0.5) as far:
        log = await far.create("r", "flow", {}, [])
        network.is_cut = True
        log.put(record("a"))
        with pytest.raises(StoreError, match="cannot be reached") as raised:
            await log.commit()
        assert PASSWORD not in "".join(traceback.format_exception(raised.value))
        wait_until(lambda: store.info("r").status == "crashed")
        network.is_cut = False
        wait_until(lambda: store.info("r").status == "running")
        await log.commit()
    assert list(store.records("r")) == [record("a")]


async def test_whatever_is_repeated_after_a_lost_acknowledgement_happens_once(network):
    def losing(reply_to=b"COMMIT\0"):
        assert network.lose_reply_to is None
        network.lose_reply_to = reply_to
        return store

    with PostgresStore(network.url) as store:
        log = await losing().create("r", "flow", {}, [record("a")])
        assert losing().post("r", "signal", "plain", "1")
        assert losing().post("r", "signal", "keyed", "2", key="k")
        assert not losing().post("r", "signal", "keyed", "3", key="k")
        assert [mail.data for mail in await log.mail()] == ["1", "2"]
        log.drop("a")
        log.put(record("b"))
        log.update("paused", {})
        losing(b"loopwright.apply")
        await log.commit()
        log.close()
        log = await losing().claim("r")
        assert (log.info.status, list(log.records())) == ("paused", [record("b")])
        log.close()
        assert losing().cancel("r")
        run = store.export_run("r")
        losing().delete("r")
        losing().import_run(run)
        assert store.export_run("r") == run
        assert losing().prune(older_than=0, statuses=["cancelled"]) == ["r"]
        assert (store.runs(), network.lose_reply_to) == ([], None)


@pytest.mark.parametrize("later", ["put", "drop"])
@pytest.mark.parametrize("late", ["put", "drop and put"])
async def test_a_commit_that_arrives_after_later_ones_undoes_nothing(network, late, later, patient):
    with PostgresStore(network.url) as store:
        log = await store.create("r", "flow", {}, [])
        log.put(record("first"))
        await log.commit()
        network.delay = b"outdated"
        if late != "put":
            log.drop("a")
        log.put(record("a", "outdated"))
        await log.commit()
        log.put(record("b"))
        await log.commit()
        log.put(record("a", "new")) if later == "put" else log.drop("a")
        await log.commit()
        network.deliver.set()
        assert network.delivered.wait(30)
        assert list(store.records("r")) == [record("first"), record("b"), *[record("a", "new")] * (later == "put")]


async def test_a_lone_record_leaves_the_runs_row_alone_until_its_lease_needs_renewing(postgres_url, patient):
    def row():
        return run_sql(postgres_url, "SELECT xmin::text, lease > now() + '50 min' FROM loopwright.runs")[0]

    async def commit(address):
        log.put(record(address))
        await log.commit()

    with PostgresStore(postgres_url, lease=3600) as store:
        log = await store.create("r", "flow", {}, [])
        await commit("a")
        before, updated = row(), store.info("r").updated
        await commit("b")
        assert row() == before
        assert store.info("r").updated > updated
        run_sql(postgres_url, "UPDATE loopwright.runs SET lease = now() + '1 min'")
        await commit("c")
        assert row()[1]
        run_sql(postgres_url, "UPDATE loopwright.runs SET owner = 1")
        with pytest.raises(RunConflict):
            await commit("late")
        assert [each.address for each in store.records("r")] == ["a", "b", "c"]


async def test_a_lone_record_that_waits_behind_a_claim_is_refused(store, postgres_url, patient):
    log = await store.create("r", "flow", {}, [])
    log.put(record("a"))
    await log.commit()
    log.put(record("late"))
    with psycopg.connect(postgres_url) as claimant, ThreadPoolExecutor() as threads:
        claimant.execute("UPDATE loopwright.runs SET owner = 1")
        commit = threads.submit(anyio.run, log.commit)
        wait_until(lambda: run_sql(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        claimant.commit()
        assert isinstance(commit.exception(), RunConflict)
    assert list(store.records("r")) == [record("a")]


def test_a_server_that_refuses_new_connections_is_quoted_and_nothing_is_logged(postgres, postgres_url, caplog):
    name = postgres_url.rpartition("/")[2]
    with PostgresStore(postgres_url, timeout=0.1) as store:

        def is_quoted():
            with pytest.raises(StoreError) as raised:
                store.runs()
            return "not currently accepting connections" in str(raised.value)

        wait_until(lambda: _answers(store))
        run_sql(postgres.url(), f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        run_sql(
            postgres.url(), "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s", name
        )
        wait_until(is_quoted)
    assert caplog.messages == []


def _answers(store):
    with suppress(StoreError):
        return store.runs() == []


@pytest.mark.parametrize("crash", [True, False])
async def test_runs_ride_out_a_restart(store, postgres, crash):
    ran, results = [], []

    async def count(number, ctx):
        ran.append((ctx.run_id, number))
        if len(ran) == 50:
            threads.submit(postgres.restart, crash=crash).add_done_callback(lambda _: ran.append("restarted"))
        if number == 39:
            await anyio.to_thread.run_sync(wait_until, lambda: "restarted" in ran)
        return number + 1

    async def run():
        results.append(await LoopAgent(count, until=Fixed(40)).run(0, store=store))

    with ThreadPoolExecutor() as threads:
        async with anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(run)
    assert [result.output for result in results] == [40] * 5
    assert len(ran) == len(set(ran)) == 201
    assert [sum(each.kind == "done" for each in store.records(result.run_id)) for result in results] == [40] * 5


async def test_runs_share_commits_and_one_runs_fault_is_its_own(store, postgres_url):
    logs = [await store.create(str(number), "flow", {}, []) for number in range(40)]
    run_sql(postgres_url, "ALTER TABLE loopwright.records ADD CHECK (data != 'bad')")
    run_sql(postgres_url, "UPDATE loopwright.runs SET owner = 1 WHERE id = '7'")
    failed = set()

    async def commit(log, address, data):
        log.put(record(address, data))
        try:
            await log.commit()
        except (StoreError, RunConflict):
            failed.add(log.info.run_id)

    for address, bad in ("a", None), ("b", logs[20]):
        async with anyio.create_task_group() as tasks:
            for log in logs:
                tasks.start_soon(commit, log, address, "bad" if log is bad else "0")
    assert failed == {"7", "20"}
    counts = "SELECT count(*), count(DISTINCT xmin::text) FROM loopwright.records WHERE address = %s"
    [(records, transactions)] = run_sql(postgres_url, counts, "a")
    assert (records, run_sql(postgres_url, counts, "b")[0][0]) == (39, 38)
    assert transactions < records


async def test_a_commit_too_large_for_one_statement_is_still_all_or_none(store, postgres_url):
    log = await store.create("r", "flow", {}, [])
    run_sql(postgres_url, "ALTER TABLE loopwright.records ADD CONSTRAINT refuses CHECK (address != '3')")
    records = [record(str(number), "x" * 5_000_000) for number in range(4)]
    for each in records:
        log.put(each)
    with pytest.raises(StoreError, match="refuses"):
        await log.commit()
    assert list(store.records("r")) == []
    run_sql(postgres_url, "ALTER TABLE loopwright.records DROP CONSTRAINT refuses")
    await log.commit()
    assert list(store.records("r")) == records


@pytest.fixture
def on_loop(store, monkeypatch):
    """The statements that block the main thread, where the event loop runs."""
    execute, statements = psycopg.Connection.execute, []

    def watched(self, statement, *rest, **options):
        statements.extend([statement] * (threading.current_thread() is threading.main_thread()))
        return execute(self, statement, *rest, **options)

    monkeypatch.setattr(psycopg.Connection, "execute", watched)
    return statements


def test_a_run_and_its_resumption_make_no_blocking_query_on_the_event_loop(store, on_loop):
    adding = FunctionAgent(lambda n: time.sleep(0.01) or n + 1, name="add")
    agent = SequentialAgent([LoopAgent(adding, until=Fixed(30)), HumanAgent("Ok?")])
    paused = agent.run_sync(0, store=store)
    assert agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: "yes"}).output == "yes"
    assert on_loop == []


def test_nor_do_the_cache_media_a_race_a_budget_or_a_fork(store, on_loop):
    def flow():
        scan = FunctionAgent(lambda _: image(), name="scan", cache=True, output_mapping="${0}")
        race = ParallelAgent([SequentialAgent([HumanAgent("Ok?"), len], name="asks")], first=1)
        return SequentialAgent([scan, race], name="flow", guards=[Budget(model_calls=5)])

    first = flow().run_sync(0, store=store)
    gc.collect()
    second = flow().run_sync(0, store=store)
    gc.collect()
    assert flow().resume_sync(first.run_id, store=store, answers={first.pending[0].id: "yes"}).output == {"asks": 3}
    gc.collect()
    assert flow().fork_sync(first.run_id, at="flow/parallel/asks/len", store=store).output == {"asks": 3}
    answers = {second.pending[0].id: "no"}
    assert flow().resume_sync(second.run_id, store=store, answers=answers, retry_failed=True).output == {"asks": 2}
    assert on_loop == []


def test_stores_that_open_together_make_the_tables_once_and_one_wins_each_run(postgres_url):
    together = threading.Barrier(6)

    async def race():
        together.wait()
        with PostgresStore(postgres_url) as store:
            won = []
            for take in lambda: store.create("r", "flow", {}, []), lambda: store.claim("r"):
                log = None
                together.wait()
                with suppress(RunConflict):
                    log = await take()
                together.wait()
                won.append(log is not None and log.close() is None)
            return won

    with ThreadPoolExecutor(6) as threads:
        assert [*map(sum, zip(*threads.map(lambda _: anyio.run(race), range(6)), strict=True))] == [1, 1]


def test_a_forked_child_has_its_own_connections_and_runs(store, postgres_url, spawn):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        from loopwright.store import PostgresStore
        store = PostgresStore(path)
        async def write(log, address):
            log = log or await store.create("child's", "flow", {}, [])
            log.put(record(address))
            await log.commit()
        log = await store.create("parent's", "flow", {}, [])
        await write(log, "before")
        if not (child := os.fork()):
            ThreadPoolExecutor().submit(anyio.run, write, None, "child").result()
            store.close()
            os._exit(0)
        os.waitpid(child, 0)
        await write(log, "after")
    """
    assert spawn(program, postgres_url).wait(60) == 0
    addresses = {run.run_id: [each.address for each in store.records(run.run_id)] for run in store.runs()}
    assert addresses == {"parent's": ["before", "after"], "child's": ["child"]}


async def test_closing_leaves_no_thread_or_connection(postgres_url):
    before = set(threading.enumerate())
    assert (await LoopAgent(lambda n: n + 1, until=Fixed(3)).run(0, store=postgres_url)).output == 3
    wait_until(lambda: not any("loopwright" in thread.name for thread in set(threading.enumerate()) - before))
    ours = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'loopwright' AND datname = current_database()"
    wait_until(lambda: not run_sql(postgres_url, ours))


async def test_it_works_through_pgbouncer_in_transaction_mode(postgres, postgres_url):
    if not find_program("pgbouncer"):
        pytest.skip("needs PgBouncer: apt-get install pgbouncer")
    rounds = LoopAgent(FunctionAgent(lambda scan: scan, name="same", cache=True), until=Fixed(10))
    agent, outputs = SequentialAgent([rounds, FunctionAgent(lambda scan: scan.data, needs_approval=True)]), []

    async def run(run_id):
        paused = await agent.run(image(), store=store, run_id=run_id)
        assert store.post(run_id, "signal", "s", "1")
        outputs.append((await agent.resume(run_id, store=store, answers={paused.pending[0].id: True})).output)

    with PgBouncer(postgres) as pooler, PostgresStore(pooler.url(postgres_url.rpartition("/")[2])) as store:
        async with anyio.create_task_group() as tasks:
            for number in range(12):
                tasks.start_soon(run, str(number))
        assert run_sql(postgres_url, "SELECT count(*) FROM loopwright.media") == [(1,)]
        assert len(store.prune(older_than=0)) == 12
    assert outputs == [png()] * 12


async def test_a_databases_own_settings_change_nothing(postgres_url):
    for setting in "extra_float_digits = -5", "default_transaction_isolation = serializable", "search_path = ''":
        run_sql(postgres_url, f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET {setting}")
    with PostgresStore(postgres_url) as store:
        log = await store.create("r", "flow", {}, [record("a")])
        log.update("paused", {"wake_at": float("inf")})
        await log.commit()
        assert (list(store.records("r")), store.due(["flow"], 10**12)) == ([record("a")], [])


def test_a_database_that_does_not_fit_is_refused_and_left_alone(postgres, postgres_url):
    with pytest.raises(StoreError, match="There is no store at"):
        PostgresStore(postgres_url, create=False)
    run_sql(postgres_url, "CREATE SCHEMA loopwright; CREATE TABLE loopwright.theirs ()")
    with pytest.raises(StoreError, match="another program's tables"):
        PostgresStore(postgres_url)
    run_sql(postgres_url, "DROP TABLE loopwright.theirs")
    PostgresStore(postgres_url).close()
    run_sql(postgres_url, "INSERT INTO loopwright.format VALUES (99)")
    with pytest.raises(StoreError, match=r"version 99.*Upgrade"):
        PostgresStore(postgres_url)
    with pytest.raises(StoreError, match="LATIN1"):
        PostgresStore(postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0"))


def test_a_role_needs_only_a_schema_of_its_own(postgres_url):
    role = f"limited{random.getrandbits(32)}"
    run_sql(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    url = postgres_url.replace("tester", role)
    with pytest.raises(StoreError, match="Grant this role"):
        PostgresStore(url)
    run_sql(postgres_url, f"CREATE SCHEMA loopwright AUTHORIZATION {role}")
    assert FunctionAgent(abs).run_sync(-1, store=url).output == 1


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:hunter2@{place}/postgres",
        "postgres://tester@{place}/postgres?sslmode=disable&pass%77ord=hunter2",
        "postgresql://tester:a@hunter2@{place}/postgres",
        "postgresql://tester:hunter2/a@{place}/postgres",
        "postgresql://tester:hunter2%zz@{place}/postgres",
        "postgresql://tester@{place}/postgres?password=a&hunter2",
        "postgresql://{place}?password=a@hunter2",
        "postgresql+psycopg://tester:hunter2@{place}/postgres",
        "mysql://tester:hunter2@{place}/postgres",
    ],
)
def test_no_error_shows_a_password(postgres, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = url.format(place=f"127.0.0.1:{postgres.port}")
    for opener in (
        open_store,
        SqliteStore,
        lambda url: open_store(Path(url.replace("+psycopg", "").replace("mysql", "postgres"))),
    ):
        with pytest.raises((StoreError, UsageError)) as raised:
            opener(url)
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    assert list(tmp_path.iterdir()) == []


def test_a_store_shows_its_url_without_the_password(store, postgres):
    assert repr(store).startswith(f"PostgresStore('postgresql://tester@127.0.0.1:{postgres.port}/test")
    with PostgresStore(f"{store.url}?password={PASSWORD}&sslmode=disable") as other:
        assert other.url == f"{store.url}?sslmode=disable"


@pytest.mark.parametrize("options", [{"lease": 0}, {"lease": "1s"}, {"timeout": float("nan")}, {"connections": 1}])
def test_bad_settings_are_refused(postgres, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        PostgresStore(postgres.url(), **options)
