"""Either store keeps a content once, for as long as something holds it, and copies it with its run."""

import sqlite3
from contextlib import closing

import anyio
import pytest

from loopwright import FunctionAgent, HumanAgent, LoopAgent, RunConflict, SequentialAgent
from loopwright.conditions import Fixed
from loopwright.store import PostgresStore, SqliteStore, open_store
from tests.support.media import image, png
from tests.support.postgres import run_sql

passing_on = LoopAgent(FunctionAgent(lambda scan: scan, name="same"), name="rounds", until=Fixed(3))


def copies(location):
    if "://" in location:
        return [data for (data,) in run_sql(location, "SELECT data FROM loopwright.media")]
    with closing(sqlite3.connect(location)) as connection:
        return [data for (data,) in connection.execute("SELECT data FROM media")]


def encrypting(location, key):
    class Encrypting(PostgresStore if "://" in location else SqliteStore):
        def encode(self, value):
            return "".join(chr(ord(character) ^ key) for character in super().encode(value))

        def decode(self, data):
            return super().decode("".join(chr(ord(character) ^ key) for character in data))

    return Encrypting(location)


def test_runs_forks_and_the_cache_share_one_copy_until_the_last_goes(location):
    agent = SequentialAgent([FunctionAgent(lambda _: image(), name="scan", cache=True), passing_on], name="top")
    for run_id in "one", "two":
        agent.run_sync(store=location, run_id=run_id)
    assert len(copies(location)) == 1
    with open_store(location) as store:
        store.prune(older_than=0)
    assert copies(location) == []
    asking = SequentialAgent(
        [FunctionAgent(lambda _: image(), name="a", output_key="scan"), repr, HumanAgent("Ok?", name="b")], name="top"
    )
    with open_store(location) as store:
        asking.run_sync(store=store, run_id="source")
        asking.fork_sync("source", at="top/b", store=store, run_id="fork")
        store.delete("source")
    assert asking.resume_sync("fork", store=location).state["scan"].data == png()
    with open_store(location) as store:
        store.delete("fork")
        store.delete(agent.run_sync(store=store).run_id)
    assert len(copies(location)) == 1


def test_subclasses_with_two_keys_keep_a_copy_each(location):
    for key in 0x22, 0x33, 0x22:  # the first turns each quotation mark into NUL
        with encrypting(location, key) as store:
            run_id = passing_on.run_sync(image(), store=store).run_id
        with encrypting(location, key) as store:
            assert passing_on.resume_sync(run_id, store=store).output.data == png()
    assert [image().base64[:20] in data for data in copies(location)] == [False, False]


def test_a_run_is_the_same_after_a_copy_there_and_back(postgres_url, tmp_path):
    first, last = str(tmp_path / "first.db"), str(tmp_path / "last.db")
    agent = SequentialAgent([passing_on, FunctionAgent(lambda scan: scan.data, needs_approval=True)], name="top")

    async def take_first_mail():
        with closing(await store.claim("r")) as log:
            with pytest.raises(RunConflict, match="still running"):
                store.export_run("r")
            log.take(1)
            await log.commit()
            return [mail.name for mail in await log.mail()]

    with encrypting(first, 0x22) as store:
        [pending] = agent.run_sync(image(), store=store, run_id="r").pending
        for name in "taken", "kept":
            store.post("r", "signal", name, store.encode(name), key=name)
        anyio.run(take_first_mail)
        run, info = store.export_run("r"), store.info("r")
    for source, target in (first, postgres_url), (postgres_url, last):
        with open_store(source) as store, open_store(target) as other:
            other.import_run(store.export_run("r"))
            assert (other.export_run("r"), other.due(["top"], 10**10)) == (run, [info])
            with pytest.raises(RunConflict, match="already has"):
                other.import_run(run)
            other.import_run(run._replace(id="twin"))
            assert len(copies(target)) == 1
            other.delete("twin")
    for target in postgres_url, last:
        with encrypting(target, 0x22) as store:
            assert not store.post("r", "signal", "again", store.encode(0), key="taken")
            assert store.post("r", "signal", "new", store.encode(0))
            assert anyio.run(take_first_mail) == ["kept", "new"]
            assert agent.resume_sync("r", store=store, answers={pending.id: True}).output == png()
