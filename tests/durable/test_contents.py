"""What a stored run holds, and how it grows."""

import os
import threading

import pytest

from loopwright import (
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    RunFailed,
    SequentialAgent,
    StoreError,
    UnstorableValue,
    Usage,
)
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed
from loopwright.store import SqliteStore
from tests.support.model_server import ModelServer


class Opaque:
    pass


@pytest.mark.parametrize(
    ("work", "place"),
    [
        (lambda state: {"rows": [1, Opaque()]}, "output['rows'][1]"),
        (lambda state: state.update(client=Opaque()), "state['client']"),
        (lambda state: state.append("rows", Opaque()), "state['rows'][0]"),
    ],
)
def test_an_unstorable_value_fails_the_run_naming_the_step_and_the_key(work, place, store):
    async def load(value, ctx):
        ctx.add_usage(Usage(input_tokens=10))
        return ctx.deps(ctx.state)

    agent = LoopAgent(FunctionAgent(load, retry=2), name="top", until=Fixed(1), continue_on_error=True)
    with pytest.raises(RunFailed) as failed:
        agent.run_sync(0, store=store, run_id="r", deps=work)
    assert failed.value.path == "top/0/load"
    assert f"Opaque at {place}." in str(failed.value)
    assert agent.resume_sync("r", store=store, deps=len).usage.tokens == 20


def test_trouble_with_the_store_is_never_passed_over(steps, store):
    async def unplug(value, ctx):
        if value == 1 and ctx.deps:
            ctx.deps.close()
        return value

    agent = LoopAgent(
        SequentialAgent([FunctionAgent(unplug, retry=2), steps("add")]), until=Fixed(3), continue_on_error=True
    )
    with SqliteStore(store) as opened, pytest.raises(RunFailed) as failed:
        agent.run_sync(0, store=opened, run_id="r", deps=opened)
    assert (failed.value.path, type(failed.value.__cause__)) == ("loop/1/unplug", StoreError)
    assert (agent.resume_sync("r", store=store).output, steps) == (3, {"add": 3})


def test_an_unstorable_start_is_refused(steps, store):
    with pytest.raises(UnstorableValue, match=r"at state\['client'\]"):
        steps("add").run_sync(0, state={"client": Opaque()}, store=store)
    assert not steps


def test_deps_and_keys_are_never_stored(store, monkeypatch):
    with ModelServer(["a reply"]) as server:
        for name, value in {**server.env, "OPENAI_API_KEY": "sk-not-for-the-file"}.items():
            monkeypatch.setenv(name, value)
        agent = SequentialAgent([LlmAgent(), HumanAgent("Good?")])
        deps = {"password": "also-not-for-the-file", "lock": threading.Lock()}
        assert agent.run_sync("hello", store=store, deps=deps, model="openai:gpt-5").status == "paused"
    assert "sk-not-for-the-file" in server.requests[0].headers["authorization"]
    stored = b"".join(file.read_bytes() for file in store.parent.iterdir())
    assert b"a reply" in stored
    assert b"not-for-the-file" not in stored


@pytest.mark.slow
@pytest.mark.parametrize("interval", [None, 1, 10])
def test_a_run_grows_in_step_with_its_length(interval, tmp_path):
    async def note(value, ctx):
        ctx.state.append("notes", os.urandom(100).hex())
        return value + 1

    sizes = []
    for count in (500, 1000):
        with SqliteStore(tmp_path / f"{count}.db", synchronous="OFF") as store:
            agent = LoopAgent(note, until=Fixed(count), accumulator=Collect(), checkpoint_interval=interval)
            agent.run_sync(0, store=store)
        sizes.append(store.path.stat().st_size)
    assert sizes[1] <= 2.2 * sizes[0]


def test_pruning_leaves_paused_runs(steps, store):
    agent = SequentialAgent([steps("add"), HumanAgent("Good?")])
    steps("add").run_sync(0, store=store, run_id="done")
    [pending] = agent.run_sync(0, store=store, run_id="waiting").pending
    with SqliteStore(store) as opened:
        assert opened.prune(older_than=3600) == []
        assert opened.prune(older_than=0) == ["done"]
    assert agent.resume_sync("waiting", store=store, answers={pending.id: "yes"}).output == "yes"
