"""Approvals, cancels and kills in the middle of a turn."""

import json
import os
import signal
import subprocess
import sys

import anyio
import pytest
from pydantic import BaseModel, field_validator

from loopwright import FunctionAgent, InvalidAnswer, LlmAgent, SequentialAgent, tool
from loopwright.events import ToolCallUpdate
from loopwright.llm import Turn
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call
from tests.support.conversations import assert_one_result_each, told


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(needs_approval=lambda amount: amount > 10)
    def pay(amount: int):
        paid.append(amount)
        return f"paid {amount}"

    return pay


@pytest.mark.slow
def test_gated_calls_of_one_turn_are_answered_one_at_a_time(server, model, store, pay, paid):
    server.add([call("pay", amount=amount) for amount in (11, "12", 13, 1)], "done")
    agent = LlmAgent(model, tools=[pay])
    first, second, third = agent.run_sync("go", store=store, run_id="r").pending
    assert (len({first.id, second.id, third.id}), second.input, paid) == (3, {"amount": 12}, [1])
    result = agent.resume_sync("r", store=store, answers={third.id: True, first.id: False})
    assert (result.pending, paid) == ([second], [1, 13])
    for unknown in ("nope", None, first.id):
        with pytest.raises(InvalidAnswer, match="no question"):
            agent.resume_sync("r", store=store, answers={unknown: True})
    result = agent.resume_sync("r", store=store, answers={second.id: True})
    assert (result.output, paid, len(server.requests)) == ("done", [1, 13, 12], 2)
    assert "denied" in told(result)[0] and told(result)[1:] == ["paid 12", "paid 13", "paid 1"]


@pytest.mark.slow
def test_an_edit_is_validated_and_told_to_the_model(server, model, store, pay, paid):
    server.add(call("pay", amount=99), "done")
    agent = LlmAgent(model, tools=[pay])
    (pending,) = agent.run_sync("go", store=store, run_id="r").pending
    for invalid in ({"amount": "lots"}, "no"):
        with pytest.raises(InvalidAnswer) as refused:
            agent.resume_sync("r", store=store, answers={pending.id: invalid})
        assert refused.value.result.pending == [pending]
    agent.resume_sync("r", store=store, answers={pending.id: {"amount": "20"}})
    assert paid == [20] and 'changed the arguments to {\\"amount\\": 20}' in json.dumps(server.requests[1].body)


def test_an_approval_deep_inside_a_delegated_workflow(server, model, store, pay, paid):
    server.add(call("billing", input="pay up"), call("pay", amount=50), "settled", "done")
    billing = SequentialAgent([LlmAgent(name="clerk", tools=[pay])], name="billing")
    agent = LlmAgent(name="boss", tools=[billing])
    (pending,) = agent.run_sync("go", model=model, store=store, run_id="r").pending
    assert pending.path == "boss/0/0/billing/clerk/0/0/pay"
    result = agent.resume_sync("r", model=model, store=store, answers={pending.id: True})
    assert (result.output, told(result), paid, len(server.requests)) == ("done", ["settled"], [50], 4)


def test_denying_an_agent_that_is_a_tool_is_told_to_the_model(server, model, store, paid):
    server.add(call("send", input=1), "done")
    agent = LlmAgent(model, tools=[FunctionAgent(paid.append, name="send", needs_approval=True)])
    (pending,) = agent.run_sync("go", store=store, run_id="r").pending
    result = agent.resume_sync("r", store=store, answers={pending.id: False})
    assert (result.status, paid, result.turns[0].observations[0].outcome) == ("completed", [], "denied")


@pytest.mark.anyio
@pytest.mark.parametrize("finished", [0, 1, 2])
async def test_after_a_cancel_each_call_has_one_result(server, model, store, finished):
    ran, hang = [], [True]

    @tool(repeatable=True)
    async def work(n: int):
        if n >= finished and hang:
            await anyio.sleep_forever()
        ran.append(n)

    server.add([call("work", n=n) for n in range(3)], "continued", "resumed")
    agent = LlmAgent(model, tools=[work], tool_concurrency=1)
    async with agent.stream("go", store=store, run_id="r", only=[ToolCallUpdate]) as run:
        async for event in run:
            if (event.index, event.state) == (finished, "running"):
                run.cancel()
    assert run.result.status == "cancelled"
    assert [text.split()[0] for text in told(run.result)] == [*["(no"] * finished, "Interrupted,", "Not", "Not"][:3]
    hang.clear()
    assert (await agent.run(run.result.messages)).output == "continued"
    assert ((await agent.resume("r", store=store)).output, ran) == ("resumed", [0, 1, 2])
    assert_one_result_each(server.requests[1])
    assert_one_result_each(server.requests[2])


@pytest.mark.slow
def test_turns_are_stored_and_come_back_as_they_were(server, model, store, pay):
    server.add(call("pay", amount=1), call("pay", amount=50), "done")
    agent = LlmAgent(model, tools=[pay])
    paused = agent.run_sync("go", store=store, run_id="r")
    result = agent.resume_sync("r", store=store, answers={paused.pending[0].id: True})
    with SqliteStore(store) as opened:
        stored = [opened.decode(record.data) for record in opened.records("r") if record.kind == "turn"]
    assert stored == result.turns and result.turns[:1] == paused.turns and isinstance(stored[0], Turn)


@pytest.mark.slow
def test_a_fork_takes_another_path_from_a_turn(server, model, store, pay, paid):
    server.add(call("pay", amount=1), call("pay", amount=2), "first", "second")
    agent = LlmAgent(model, tools=[pay])
    agent.run_sync("go", store=store, run_id="r")
    result = agent.fork_sync("r", at="llm/1", store=store)
    assert (result.output, told(result), paid) == ("second", ["paid 1"], [1, 2])


KILLED = """
import json, os, signal, sys
from pathlib import Path
from loopwright import LlmAgent, tool

def log(line):
    with open("log", "a") as file:
        print(line, file=file)

def look():
    log("look")

@tool(repeatable=sys.argv[1] == "repeatable")
def charge(ctx):
    log(ctx.idempotency_key)
    if len(sys.argv) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

agent = LlmAgent(tools=[look, charge], tool_concurrency=1)
if len(sys.argv) == 2:
    agent.run_sync("go", store="runs.db", run_id="r")
result = agent.resume_sync("r", store="runs.db", answers=json.loads(sys.argv[2]))
print(json.dumps([result.status, result.output, [[p.id, p.kind] for p in result.pending]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "kind"), [("openai", "once"), ("anthropic", "repeatable")])
def test_a_kill_in_the_middle_of_a_turn(server, tmp_path, protocol, kind):
    def process(*arguments):
        env = {**os.environ, **server.env, "LOOPWRIGHT_MODEL": f"{protocol}:scripted"}
        command = [sys.executable, "-c", KILLED, kind, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, timeout=120)

    server.add([call("look"), call("charge")], "done")
    assert process().returncode == -signal.SIGKILL
    status, output, pending = json.loads(process("{}").stdout)
    if kind == "once":
        assert (status, pending[0][1], len(server.requests)) == ("paused", "outcome", 1)
        status, output, _ = json.loads(process(json.dumps({pending[0][0]: {"output": "charged"}})).stdout)
    look, *charges = (tmp_path / "log").read_text().split()
    assert (status, output, len(server.requests), look) == ("completed", "done", 2, "look")
    assert len(charges) == (1 if kind == "once" else 2) and len(set(charges)) == 1
    assert_one_result_each(server.requests[1])


def test_calls_in_order_wait_for_the_approval_before_them(server, model, store, pay, paid):
    server.add([call("pay", amount=50), call("pay", amount=1)], "done")
    agent = LlmAgent(model, tools=[tool(pay, in_order=True)])
    (pending,) = agent.run_sync("go", store=store, run_id="r").pending
    assert paid == []
    agent.resume_sync("r", store=store, answers={pending.id: True})
    assert paid == [50, 1]


def test_a_predicate_cannot_name_an_argument_that_the_tool_lacks(pay):
    with pytest.raises(ValueError, match="Did you mean 'amount'"):
        tool(pay, needs_approval=lambda amont: amont == 50)
    gated = tool(pay, needs_approval=lambda arguments: arguments["amount"] == 50)
    model = ScriptedModel([[call("pay", amount=20), call("pay", amount=50)]])
    assert [pending.input for pending in LlmAgent(model, tools=[gated]).run_sync("go").pending] == [{"amount": 50}]


class Payment(BaseModel):
    amount: float
    currency: str = "EUR"

    @field_validator("currency")
    @classmethod
    def known(cls, name):
        return {"euro": "EUR"}[name]


@pytest.mark.parametrize(
    "arguments", [{"tip": "NaN"}, {"payments": [{"amount": "nan"}]}, {"payments": [{"amount": 1, "currency": "x"}]}]
)
def test_nan_and_a_validators_own_error_are_invalid_arguments(paid, arguments):
    @tool(needs_approval=lambda tip, payments: tip + sum(each.amount for each in payments) > 10)
    def pay(tip: float = 0, payments: tuple[Payment, ...] = ()):
        paid.append(tip)

    result = LlmAgent(ScriptedModel([call("pay", **arguments), "done"]), tools=[pay]).run_sync("go")
    assert paid == [] and told(result)[0].startswith("Invalid arguments")


def test_an_agent_keeps_its_gate_when_its_tool_gets_more_options(paid):
    send = tool(tool(FunctionAgent(paid.append, name="send", needs_approval=True)), timeout=60)
    result = LlmAgent(ScriptedModel([call("send", input=1)]), tools=[send]).run_sync("go")
    assert (result.status, paid) == ("paused", [])


@pytest.mark.parametrize("repeatable", [False, True])
def test_the_model_is_told_that_a_call_that_timed_out_may_have_had_its_effect(repeatable):
    @tool(timeout=0.01, repeatable=repeatable)
    async def charge():
        await anyio.sleep_forever()

    result = LlmAgent(ScriptedModel([call("charge"), "done"]), tools=[charge]).run_sync("go")
    assert ("may or may not" in told(result)[0]) is not repeatable
