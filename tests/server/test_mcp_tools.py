import contextlib
import json
import subprocess

import anyio
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from pydantic import BaseModel

from loopwright import FunctionAgent, Media, ParallelAgent, WaitAgent
from loopwright.core.base.errors import UsageError
from loopwright.server import create_app
from loopwright.store import SqliteStore
from tests.support.command import COMMAND, write
from tests.support.protocols import FLAWS, flawed, node
from tests.support.views import TOKEN, eventually, served

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
in_both_eras = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
YES = ElicitResult(action="accept", content={"answer": True})

FLOW = """
type: sequential
steps:
  - {type: loop, name: count, body: {type: function, call: steps.py:noisy}, until: output == 3}
  - {type: function, call: steps.py:publish, needs_approval: true}
"""
STEPS = """
import os, subprocess, sys, time
print("on import")

def noisy(n: int):
    print("from a step", end="")
    os.write(1, b"to the descriptor")
    subprocess.run([sys.executable, "-c", "import sys; print('from a child', repr(sys.stdin.read()))"])
    return n + 1

def publish(n):
    return f"published {n}"
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def server(world, store):
    with served([*world.workflows(), *flawed()], store, mcp=True) as client:
        yield client


@contextlib.asynccontextmanager
async def connected(server, mode="legacy", replies=None):
    unused = iter(replies or ())

    async def fill_in(context, params):
        return next(unused)

    async with httpx2.AsyncClient(headers=server.headers, timeout=60, trust_env=False) as http:
        transport = streamable_http_client(f"{server.home}/mcp", http_client=http)
        async with mcp.Client(
            transport, mode=mode, elicitation_callback=None if replies is None else fill_in
        ) as client:
            yield client


def text_of(result):
    return "\n".join(block.text for block in result.content)


def test_the_npm_client_approves_over_stdio_while_steps_print(tmp_path):
    write(tmp_path, {"flow.yaml": FLOW, "steps.py": STEPS})
    command = [*COMMAND, "serve", "flow.yaml", "--mcp", "--stdio"]
    seen, stderr = node("mcp.js", "flow", {"input": 0}, *command, cwd=tmp_path)
    assert (seen["faults"], seen["tools"], seen["asked"]) == ([], ["flow", "resume_run"], ["Run publish?\n3"])
    assert (seen["result"]["isError"], seen["result"]["content"]) == (False, [{"type": "text", "text": "published 3"}])
    assert seen["progress"][0] == {"progress": 1, "message": "sequential/count: 1"}
    assert all(noise in stderr for noise in ("on import", "from a step", "to the descriptor", "from a child ''"))


def test_the_npm_client_approves_over_http(server, world):
    world.go.set()
    seen, _ = node("mcp.js", "assistant", {"input": "Tell them."}, f"{server.home}/mcp", TOKEN)
    assert (seen["faults"], seen["asked"], world.sent) == ([], ['Run send?\n{"to": "staff"}'], ["staff"])
    facts = seen["result"]["structuredContent"]
    assert facts["status"] == server.run(facts["run_id"])["status"] == "completed"
    assert facts["output"].startswith("Finished.")


@in_both_eras
@pytest.mark.parametrize(
    ("reply", "status", "sent"),
    [
        (YES, "completed", ["staff"]),
        (ElicitResult(action="accept", content={"answer": False}), "completed", []),
        (ElicitResult(action="decline", content={"answer": True}), "completed", []),
        (ElicitResult(action="accept", content={"answer": "no"}), "paused", []),
        (ElicitResult(action="accept"), "paused", []),
        (ElicitResult(action="cancel"), "paused", []),
    ],
)
async def test_only_a_yes_approves(server, world, mode, reply, status, sent):
    world.go.set()
    async with connected(server, mode, [reply]) as client:
        result = await client.call_tool("assistant", {"input": "Tell them."})
    assert (result.structured_content["status"], result.is_error, world.sent) == (status, status == "paused", sent)


@in_both_eras
async def test_a_refused_answer_can_be_given_again(server, mode):
    replies = [ElicitResult(action="accept", content={"answer": answer}) for answer in ("many", "7")]
    async with connected(server, mode, replies) as client:
        refused = await client.call_tool("ask")
        assert refused.is_error and "was refused" in text_of(refused)
        result = await client.call_tool("resume_run", {"run_id": refused.structured_content["run_id"]})
    assert (result.is_error, result.structured_content["output"]) == (False, 7)


@in_both_eras
async def test_parallel_approvals_each_get_their_own_answer(store, mode):
    done = []
    steps = [FunctionAgent(lambda _, n=n: done.append(n), name=n, needs_approval=True) for n in "ab"]
    with served([ParallelAgent(steps, name="both")], store, mcp=True) as server:
        async with connected(server, mode, [YES, ElicitResult(action="cancel")]) as client:
            result = await client.call_tool("both")
    (left,) = result.structured_content["pending"]
    assert sorted([*done, left["path"].removeprefix("both/")]) == ["a", "b"]


async def test_a_model_cannot_approve_its_own_call_but_gets_the_result_once_a_person_has(server, world):
    world.go.set()
    async with connected(server) as client:
        paused = await client.call_tool("assistant", {"input": "Tell them."})
        run_id, (question,) = paused.structured_content["run_id"], paused.structured_content["pending"]
        assert paused.is_error and "Only a person may answer" in text_of(paused)
        for answers in ({"answers": {question["id"]: True}}, {}):
            assert (await client.call_tool("resume_run", {"run_id": run_id, **answers})).is_error
        assert world.sent == []
        server.begin(f"runs/{run_id}/answer", id=question["id"], value=True)
        server.ended(run_id)
        result = await client.call_tool("resume_run", {"run_id": run_id})
    assert (result.is_error, text_of(result)[:9], world.sent) == (False, "Finished.", ["staff"])


@pytest.mark.parametrize("kinds", [["question"], ["question", "approval"]])
async def test_a_model_answers_only_the_kinds_that_the_operator_allows(world, store, kinds):
    async def answered(name, value):
        facts = (await client.call_tool(name, {"input": "Go."})).structured_content
        answers = {facts["pending"][0]["id"]: value}
        return await client.call_tool("resume_run", {"run_id": facts["run_id"], "answers": answers})

    world.go.set()
    with served(world.workflows(), store, mcp=True, model_answers=kinds) as server:
        async with connected(server) as client:
            assert text_of(await answered("ask", 7)) == "7"
            assert (await answered("assistant", True)).is_error != ("approval" in kinds)
    assert world.sent == ["staff"] * ("approval" in kinds)


async def test_a_wait_is_no_success_and_says_when_it_ends(store):
    with served([WaitAgent(duration="3d", name="later")], store, mcp=True) as server:
        async with connected(server, replies=[]) as client:
            result = await client.call_tool("later")
    facts = result.structured_content
    assert (result.is_error, facts["status"], facts["pending"]) == (True, "paused", [])
    assert facts["wake_at"][:10] in text_of(result)


@in_both_eras
async def test_a_no_that_comes_after_another_person_s_yes_is_reported(server, world, mode):
    def decline_late():
        (run,) = server.get("/api/runs").json()
        server.begin(f"runs/{run['run_id']}/answer", id=run["pending"][0]["id"], value=True)
        server.ended(run["run_id"])
        yield ElicitResult(action="decline")

    world.go.set()
    async with connected(server, mode, decline_late()) as client:
        result = await client.call_tool("assistant", {"input": "Tell them."})
    assert result.is_error and "was not used" in text_of(result)


async def test_a_model_cannot_undo_a_cancel(server):
    async with connected(server) as client:
        run_id = (await client.call_tool("ask")).structured_content["run_id"]
        server.begin(f"runs/{run_id}/cancel")
        result = await client.call_tool("resume_run", {"run_id": run_id})
    assert result.is_error and server.run(run_id)["status"] == "cancelled"


async def test_nothing_short_of_success_looks_like_it(server):
    async with connected(server) as client:
        for name, status, why in FLAWS:
            result = await client.call_tool(name)
            assert (result.is_error, result.structured_content["status"]) == (True, status)
            assert why in result.content[0].text
            assert (result.structured_content["output"] is None) == (status == "failed")


@in_both_eras
async def test_cancelling_the_call_cancels_the_run(server, mode):
    async def on_progress(*_):
        scope.cancel()

    async with connected(server, mode) as client:
        with anyio.CancelScope() as scope:
            await client.call_tool("count", {"input": 0}, progress_callback=on_progress)
        (run,) = server.get("/api/runs").json()
        assert (await anyio.to_thread.run_sync(server.ended, run["run_id"]))["status"] == "cancelled"


class Order(BaseModel):
    count: int


async def test_input_has_the_schema_of_its_type_hint_and_images_come_as_images(store):
    def draw(order: Order):
        return Media(b"GIF89a" + bytes(order.count))

    def unusual(lock: subprocess.Popen):
        return lock

    with served([FunctionAgent(draw, description="Draws."), FunctionAgent(unusual)], store, mcp=True) as server:
        async with connected(server) as client:
            tool = (await client.list_tools()).tools[0]
            assert (tool.description, tool.input_schema["required"]) == ("Draws.", ["input"])
            assert '"count"' in json.dumps(tool.input_schema)
            for wrong in ({}, {"input": {"count": "x"}}, {"input": {"count": 1}, "state": {}}):
                assert "Invalid arguments" in text_of(await client.call_tool("draw", wrong))
            assert server.get("/api/runs").json() == []
            assert (await client.call_tool("draw", {"input": {"count": 3}})).content[-1].data == "R0lGODlhAAAA"
            assert text_of(await client.call_tool("unusual", {"input": "as given"})) == "as given"
            with pytest.raises(mcp.MCPError, match="Did you mean 'draw'"):
                await client.call_tool("drew")


def test_closing_stdin_cancels_the_run_and_ends_the_server(tmp_path):
    steps = "import anyio\nasync def nap(_):\n    open('began', 'w').close()\n    await anyio.sleep(600)"
    write(tmp_path, {"flow.yaml": "{type: function, call: steps.py:nap}", "steps.py": steps})
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "check", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "flow"}},
    ]
    command = [*COMMAND, "serve", "flow.yaml", "--stdio", "--store", "runs.db"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            for message in messages:
                print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            eventually((tmp_path / "began").exists)
            process.communicate(timeout=60)
        finally:
            process.kill()
    with SqliteStore(tmp_path / "runs.db") as opened:
        assert (process.returncode, [run.status for run in opened.runs()]) == (0, ["cancelled"])


def test_the_route_is_behind_the_gate(server):
    refusals = [{"authorization": "Bearer wrong"}, {"host": "other.example"}, {"origin": "http://other.example"}]
    assert [server.post("/mcp", json={}, headers=each).status_code for each in refusals] == [401, 403, 403]


def test_clashing_names_and_unknown_kinds_are_refused(store):
    with SqliteStore(store) as opened:
        with pytest.raises(UsageError, match="two MCP tools would be called 'resume_run'"):
            create_app([FunctionAgent(str, name="resume_run")], store=opened, token=TOKEN, mcp=True)
        with pytest.raises(UsageError, match="Did you mean 'approval'"):
            create_app([], store=opened, token=TOKEN, mcp=True, model_answers=["approvals"])
