"""How `cases.db`, `question_ids.json` and `temporal.json` were made, with the release 664f23c and `temporal` on PATH:

    python -m tests.durable.format_1.make_cases

The files stand for users' stored runs, so they are never made again.
"""

import asyncio
import contextlib
import json
import os
import sqlite3
import tempfile
from pathlib import Path

from loopwright import RunFailed
from loopwright.models import Thinking
from loopwright.store import SqliteStore
from loopwright.temporal import Host, Remote, connect
from loopwright.testing import ScriptedModel, call
from tests.durable.format_1 import cases, on_temporal
from tests.support.model_server import DONE, ModelServer, chunk, fragment, frames
from tests.support.temporal import Server, histories


def chat_turn(name, *reasoning, **fields):
    asked = fragment(name, '{"city": "Oslo"}', index=0, id=f"call_{name}", type="function", **fields)
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
    return frames(*reasoning, asked, chunk("tool_calls"), usage, DONE)


def with_details(name):
    text = {"type": "reasoning.text", "text": f"I will {name}.", "signature": f"signed-{name}", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": f"sealed-{name}", "index": 1}
    return chat_turn(name, chunk(reasoning=text["text"], reasoning_details=[text]), chunk(reasoning_details=[sealed]))


def with_thought_signature(name):
    return chat_turn(name, extra_content={"google": {"thought_signature": f"signed-{name}"}})


def with_thinking(name):
    return [Thinking(f"I will {name}.", {"signature": f"signed-{name}"}), call(name, city="Oslo")]


def make_tool_loops(store):
    turns = {
        "anthropic": with_thinking,
        "openai": with_details,
        "openrouter": with_details,
        "gemini": with_thought_signature,
    }
    for provider, turn in turns.items():
        with ModelServer([turn("look"), turn("book")]) as server:
            os.environ[f"{provider.upper()}_BASE_URL"] = server.origin if provider == "anthropic" else server.url
            cases.tool_loop([]).run_sync("Oslo?", store=store, run_id=provider, model=f"{provider}:scripted")
    replies = [[call("look", city="Oslo"), call("note", finding="It rains.")], call("book", city="Oslo")]
    for run_id, options in {"state": {}, "state-checkpoints": {"checkpoint_interval": 1}}.items():
        agent = cases.tool_loop([], memory="state", **options)
        agent.run_sync("Oslo?", store=store, run_id=run_id, model=ScriptedModel(replies))


async def cancel_a_charge(store):
    async def cancel():
        run.cancel()
        await asyncio.Event().wait()

    async with cases.cut_off([]).stream("hat", store=store, run_id="cut-off", deps=cancel) as run:
        await run.wait()


def approve(agent, result, store, answer=True):
    return agent.resume_sync(result.run_id, store=store, answers={result.pending[0].id: answer})


def make_runs(store):
    for kind, values in cases.items().items():
        cases.loop_over([], values).run_sync(store=store, run_id=f"loop-{kind}")
        cases.map_over([], values).run_sync(store=store, run_id=f"map-{kind}")
    make_tool_loops(store)

    cases.climb([]).run_sync(0, state={"stride": 1}, store=store, run_id="climb")
    cases.climb([]).fork_sync("climb", at="climb/4", state={"stride": 10}, store=store, run_id="fork")
    with SqliteStore(cases.FILE, compact=True) as compact:
        cases.climb([]).run_sync(0, state={"stride": 1}, store=compact, run_id="compact")

    post = cases.payment([])
    post.run_sync("mine", store=store, run_id="question")
    approve(post, post.run_sync("mine", store=store, run_id="approval"), store, 7)
    approve(post, approve(post, post.run_sync("mine", store=store, run_id="completed"), store, 7), store)

    cases.control_flow([]).run_sync(1, state={"scratch": 0}, deps=["tails", "heads"], store=store, run_id="flow")
    count = cases.asking_loop_guard([])
    approve(count, count.run_sync(0, store=store, run_id="loop-guard"), store)
    cases.asking_budget([]).run_sync(0, store=store, run_id="budget")
    cases.stuck([]).run_sync("same", store=store, run_id="stuck")
    asyncio.run(cancel_a_charge(store))
    cases.cut_off([]).resume_sync("cut-off", store=store)
    with contextlib.suppress(RunFailed):
        cases.failing([]).run_sync("page", deps=False, store=store, run_id="failed")

    model = ScriptedModel(["One.", {"reason": "thin", "score": 20, "met": False}, "Two."])
    cases.judged([]).run_sync("Write.", model=model, store=store, run_id="judged")
    with contextlib.suppress(RunFailed):
        model = ScriptedModel(["Owls hoot.", ConnectionError("down")])
        cases.adk().run_sync("Begin.", model=model, state={"topic": "owls"}, store=store, run_id="adk")


async def make_histories(address):
    """A run that pauses and is resumed, and one that also continues as new at every chance."""
    client, found = await connect(address, identity="worker"), {}
    for run_id, history_events in {"plain": 20_000, "continued": 25}.items():
        agent, model = on_temporal.workflow(), ScriptedModel([call("look", city="Oslo"), "Take a coat."])
        async with Host(agent, model=model).worker(client):
            remote = Remote(agent, client, history_events=history_events)
            paused = await remote.run(state={"long": "enough to be compressed " * 200}, run_id=run_id)
            before = await histories(client, run_id)
            result = await remote.resume(run_id, answers={paused.pending[0].id: True})
            assert result.output == "Take a coat."
            found[run_id] = [each.to_json_dict() for each in before + await histories(client, run_id)]
    on_temporal.FILE.write_text(json.dumps(found, separators=(",", ":")) + "\n", encoding="utf-8")


if __name__ == "__main__":
    assert not cases.FILE.exists() and not on_temporal.FILE.exists(), "a released format's fixture is never remade"
    with SqliteStore(cases.FILE) as store:
        make_runs(store)
        ids = {run.run_id: run.details["pending"][0]["id"] for run in store.runs() if run.status == "paused"}
    cases.FILE.with_name("question_ids.json").write_text(json.dumps(ids, indent=2) + "\n", encoding="utf-8")
    cases.FILE.with_name("cases.db-owners").unlink()
    with contextlib.closing(sqlite3.connect(cases.FILE)) as connection:
        connection.execute("VACUUM")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        asyncio.run(make_histories(server.address))
