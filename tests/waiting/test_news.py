"""Runs that wait in place share one look at the store, and each still gets its own requests and mail."""

import anyio
import pytest

from loopwright import FunctionAgent, ParallelAgent, WaitAgent
from loopwright.store import open_store

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def test_each_of_many_runs_heeds_its_own_cancel_or_signal_as_the_others_end(location):
    agent = ParallelAgent([WaitAgent(signal="go", name="wait"), slow := Slow(4)], first=1, name="race")
    results, ended = {}, {name: anyio.Event() for name in "abcd"}

    async def run(name):
        results[name] = await agent.run(store=store, run_id=name)
        ended[name].set()

    with open_store(location) as store, open_store(location) as other, anyio.fail_after(120):
        async with anyio.create_task_group() as group:
            for name in ended:
                group.start_soon(run, name)
            await slow.all_begun.wait()
            for count, name in enumerate("acbd", 1):
                ask = (other.cancel, name) if name in "ab" else (other.signal, name, "go", name)
                await anyio.to_thread.run_sync(*ask)
                await ended[name].wait()
                assert len(results) == count
    assert [results[name].status for name in "ab"] == ["cancelled"] * 2
    assert [results[name].output for name in "cd"] == [{"wait": "c"}, {"wait": "d"}]


async def test_a_run_with_no_news_does_not_ask_the_store(location, monkeypatch):
    polls, asked, enough = [], [], anyio.Event()
    with open_store(location) as store, anyio.fail_after(120):
        (log := await store.create("other", "other", {}, [])).close()
        news_stamp = type(log).news_stamp

        def counting(log):
            polls.append(log)
            if len(polls) == 2:
                enough.set()
            return news_stamp(log)

        monkeypatch.setattr(type(log), "news_stamp", counting)
        monkeypatch.setattr(type(log), "cancel_requested", asked.append)
        await FunctionAgent(enough.wait).run(store=store)
    assert asked == []


class Slow:
    def __init__(self, expected):
        self.all_begun, self._left = anyio.Event(), expected

    async def __call__(self):
        self._left -= 1
        if not self._left:
            self.all_begun.set()
        await anyio.sleep_forever()
