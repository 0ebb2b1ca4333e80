"""Models, tools, checks and judges, on the local engine and on Temporal alike."""

import uuid

import pytest
from pydantic import BaseModel, Field

from loopwright import LlmAgent, LoopAgent, SequentialAgent, UsageError, events, tool
from loopwright.conditions import LlmJudge
from loopwright.guards import Budget
from loopwright.llm import Blocked
from loopwright.testing import FunctionModel, ScriptedModel, call
from loopwright.tools import Todos

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


class Total(BaseModel):
    amount: int


def add(a: int, b: int, ctx) -> int:
    """Add two numbers."""
    ctx.state.append("sums", a + b + ctx.deps)
    return a + b


async def test_a_typed_answer_is_asked_for_again_after_a_bad_one(engine):
    model = ScriptedModel(["no idea", {"amount": 3}])
    async with engine(LlmAgent(output_type=Total), model=model) as runner:
        result = await runner.run("How much?")
    assert (result.output, result.usage.model_calls, result.usage.tokens) == (Total(amount=3), 2, 30)


async def test_tools_toolsets_and_agents_as_tools(engine):
    helper = SequentialAgent([lambda text: text.upper()], name="shout")
    calls = [call("add", a=1, b=2), call("add_todo", text="rest"), call("shout", input="hi"), call("add", a="x")]
    model = ScriptedModel([calls, call("stop", amount=3)])
    agent = LlmAgent(model, name="clerk", tools=[add, Todos(), helper, "stop"], output_type=Total)
    async with engine(agent, deps=100) as runner:
        result = await runner.run("Go")
    assert (result.output, result.state["sums"]) == (Total(amount=3), [103])
    assert [seen.content for seen in result.turns[0].observations[:3]] == ["3", "Added: rest", "HI"]
    assert result.turns[0].observations[3].outcome == "failed"
    assert (result.usage.by_agent["clerk"].model_calls, result.usage.by_agent["clerk"].tool_calls) == (2, 4)


async def test_checks_and_callbacks(engine):
    def before_tool(name, arguments):
        if arguments.get("a") == 13:
            raise Blocked("unlucky")
        return arguments | {"b": "5"} if name == "add" else None

    def on_step(turn, state):
        state.findings.append(f"turn {turn.number}")

    def prepare_step(step):
        step.instructions = f"Turn {step.number}"

    model = ScriptedModel([[call("add", a=1, b=2), call("add", a=13, b=0), call("note", finding="f")], "draft", "done"])
    agent = LlmAgent(
        model,
        tools=[add],
        memory="state",
        check_input=str.upper,
        check_output=lambda text: f"<{text}>",
        before_tool=before_tool,
        after_tool=lambda name, text: f"{text}!",
        verify=lambda text: text == "done" or "finish it",
        on_step=on_step,
        prepare_step=prepare_step,
    )
    async with engine(agent, deps=0) as runner:
        result = await runner.run("go")
    assert result.output == "<done>"
    assert [seen.content for seen in result.turns[0].observations] == ["6!", "Blocked: unlucky", "Noted.!"]
    assert result.turns[-1].memory.findings == ["f", "turn 0", "turn 1", "turn 2"]
    assert [request.instructions for request in model.requests] == ["Turn 0", "Turn 1", "Turn 2"]
    assert model.requests[0].messages[0].text.endswith("GO")


async def test_a_tool_waits_for_approval(engine):
    model = ScriptedModel([call("add", a=1, b=2), "3"])
    async with engine(LlmAgent(model, tools=[tool(add, needs_approval=True)]), deps=0) as runner:
        paused = await runner.run("Go")
        result = await runner.resume(paused.run_id, answers={paused.pending[0].id: {"a": 2, "b": 2}})
    assert (paused.state, result.state, result.usage.model_calls) == ({}, {"sums": [4]}, 2)


async def test_a_calls_idempotency_key_is_the_same_on_both_engines(engine, request):
    def key(text: str, ctx) -> str:
        return ctx.idempotency_key

    def agent():
        model = ScriptedModel([[call("key", text="a"), call("inner", input="b")], "Done."])
        return LlmAgent(model, tools=[key, SequentialAgent([key], name="inner")])

    local = await agent().run("Go", run_id=request.node.name)
    async with engine(agent()) as runner:
        result = await runner.run("Go", run_id=request.node.name)
    assert [seen.content for seen in result.turns[0].observations] == [
        seen.content for seen in local.turns[0].observations if seen.outcome == "done"
    ]


class Order(BaseModel):
    key: str = Field(default_factory=lambda: uuid.uuid4().hex)


async def test_a_tool_runs_with_the_very_arguments_that_were_approved(engine, answer):
    def place(order: Order) -> str:
        return order.key

    model = ScriptedModel([call("place", order={}), "Placed."])
    agent = LlmAgent(model, tools=[tool(place, needs_approval=True)])
    async with engine(agent) as runner, runner.stream("Go", only=[events.Question]) as run:
        async for question in run:
            await answer(run, question.id, True)
    assert run.result.turns[0].observations[0].content == question.pending.input["order"].key


async def test_a_judge_ends_a_loop(engine):
    verdicts = [{"reason": "Thin.", "score": 20, "met": False}, "junk", {"reason": "Good.", "score": 90, "met": True}]
    writer = LlmAgent(FunctionModel(lambda request: request.messages[-1].text + "+"))
    async with engine(LoopAgent(writer, until=LlmJudge("Ready?")), model=ScriptedModel(verdicts)) as runner:
        result = await runner.run("text")
    assert (result.output, result.stop_reason, result.usage.model_calls) == ("text++", "llm", 5)


async def test_a_budget_holds_back_the_next_model_call(engine):
    writer = LlmAgent(FunctionModel(lambda request: request.messages[-1].text + "+"))
    async with engine(LoopAgent(writer, guards=[Budget(model_calls=2)])) as runner:
        result = await runner.run("text")
    assert (result.status, result.output, result.usage.model_calls) == ("stopped", "text++", 2)


async def test_a_conversation_is_handed_over_and_back(engine):
    billing = LlmAgent(name="billing", tools=[add], handoffs=["triage"], check_output=str.upper)
    model = ScriptedModel([call("transfer_to_billing"), call("add", a=1, b=2), call("transfer_to_triage"), "It is 3."])
    async with engine(LlmAgent(name="triage", handoffs=[billing]), model=model, deps=0) as runner:
        result = await runner.run("How much?")
        with pytest.raises(UsageError, match="session"):
            await runner.run("And?", session=" ")
    assert (result.output, result.state, len(result.messages)) == ("It is 3.", {"sums": [3]}, 8)
