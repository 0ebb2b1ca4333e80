"""The inbox's storage: mail, its keys, and which runs are due."""

import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from loopwright import RunConflict, UnknownRun
from loopwright.store import Inbox, Record

pytestmark = pytest.mark.anyio


@pytest.fixture
def store(either):
    return either


async def leave(log, status="paused", **details):
    log.update(status, details)
    await log.commit()
    log.close()


def due(store, now=None, names=("flow",)):
    return [run.run_id for run in store.due(names, time.time() if now is None else now)]


async def test_mail_is_returned_once_to_each_owner_until_it_is_taken(store):
    assert isinstance(store, Inbox)
    log = await store.create("r", "flow", {}, [])
    assert await log.mail() == []
    before = time.time()
    assert store.post("r", "signal", "paid\0\ud800", "1\0\ud800")
    assert store.post("r", "answer", "q", "2")
    first, second = await log.mail()
    assert (first[:4], second[:4]) == ((1, "signal", "paid\0\ud800", "1\0\ud800"), (2, "answer", "q", "2"))
    assert before <= first.at <= second.at <= time.time()
    assert await log.mail() == []
    log.take(2)
    await log.commit()
    log.take(1)
    log.close()
    store.post("r", "signal", "paid", "3")
    assert [mail.number for mail in await (await store.claim("r")).mail()] == [1, 3]


async def test_tasks_that_ask_at_once_share_the_mail_of_senders_that_post_at_once(store):
    log = await store.create("r", "flow", {}, [])
    with ThreadPoolExecutor(4) as senders:
        assert sum(senders.map(lambda n: store.post("r", "signal", "s", "0", key=str(n // 2)), range(40))) == 20
    got = []

    async def ask():
        got.extend(await log.mail())

    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(ask)
    assert [mail.number for mail in got] == list(range(1, 21))


async def test_a_key_is_delivered_once_even_after_the_run_completes(store):
    log = await store.create("r", "flow", {}, [])
    await store.create("other", "flow", {}, [])
    assert store.post("r", "signal", "a", "1", key="k")
    assert store.post("r", "answer", "a", "1", key="k") and store.post("other", "signal", "a", "1", key="k")
    log.take(1)
    await log.commit()
    assert not store.post("r", "signal", "b", "2", key="k")
    await leave(log, "completed")
    assert not store.post("r", "signal", "a", "1", key="k")
    with pytest.raises(RunConflict, match="has completed"):
        store.post("r", "signal", "a", "1", key="new")
    with pytest.raises(UnknownRun):
        store.post("nobody", "signal", "a", "1")


async def test_due_runs_are_the_unowned_ones_whose_time_has_come_or_that_crashed(store):
    for run_id, wake_at in {"late": 300, "early": 100, "never": None, "owned": 1, "cancelled": 1}.items():
        await leave(await store.create(run_id, "flow", {}, []), wake_at=wake_at)
    await leave(await store.create("another's", "other", {}, []), wake_at=200)
    await leave(await store.create("failed", "flow", {}, []), "failed", wake_at=1)
    await store.create("running", "flow", {}, [])
    (await store.create("crashed", "flow", {}, [])).close()
    store.cancel("cancelled")
    log = await store.claim("owned")
    assert due(store, 299) == ["early", "crashed"]
    assert due(store, 300, ["flow", "other"]) == ["early", "another's", "late", "crashed"]
    assert due(store, names=[]) == []
    log.close()
    assert [(run.run_id, run.status) for run in store.due(["flow"], 1)] == [("owned", "paused"), ("crashed", "crashed")]


async def test_mail_that_arrives_as_a_run_pauses_makes_it_due(store):
    log = await store.create("r", "flow", {}, [])
    await log.mail()
    log.update("paused", {"wake_at": time.time() + 1000})
    store.post("r", "signal", "a", "1")
    await log.commit()
    log.close()
    assert due(store) == ["r"]


async def test_mail_that_nothing_wants_wakes_a_run_once(store):
    await leave(await store.create("r", "flow", {}, []))
    store.post("r", "signal", "unwanted", "1")
    store.post("r", "signal", "wanted", "2")
    assert due(store) == ["r"]
    for expected in ([1, 2], [1]):
        log = await store.claim("r")
        assert [mail.number for mail in await log.mail()] == expected
        log.take(2)
        await leave(log)
        assert due(store) == []


async def test_a_deleted_run_takes_its_mail_along(store):
    for remove in (lambda: store.delete("r"), lambda: store.prune(older_than=0), lambda: None):
        log = await store.create("r", "flow", {}, [])
        assert store.post("r", "signal", "a", "1", key="k")
        assert [mail.number for mail in await log.mail()] == [1]
        await leave(log, "completed")
        remove()


async def test_anyone_can_read_a_runs_questions_and_single_records(store):
    z, a, leaf = (
        Record(address, kind, "s", 0, 0, "1") for address, kind in zip("zal", ["question"] * 2 + ["leaf"], strict=True)
    )
    log = await store.create("r", "flow", {}, [z, leaf, a])
    log.put(Record("uncommitted", "question", "s", 0, 0, "1"))
    assert store.questions("r") == [z, a]
    assert (store.record("r", "l"), store.record("r", "uncommitted")) == (leaf, None)
    for read in (store.questions, lambda run_id: store.record(run_id, "l")):
        with pytest.raises(UnknownRun):
            read("nobody")
