"""A resumed tool loop gives what an unbroken one does."""

import uuid

import pytest
from pydantic import BaseModel, Field

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, SequentialAgent, tool
from loopwright.conditions import Fixed
from loopwright.guards import Budget
from loopwright.llm import exit_loop, stop
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.support.tape import TapedStore, run_in_virtual_time


def workflow(ran, **options):
    """Rounds of two tool loops side by side, which use a gate, a helper, a failure, a refusal and an exit."""

    @tool(repeatable=True, needs_approval=lambda n: n == 2)
    async def add(n: int, ctx):
        ran.append(ctx.path)
        ctx.state.append("added", n)
        return n

    async def verify(answer):
        return answer != "early" or "add more"

    async def check(*arguments):
        pass

    def number(step):
        step.instructions = str(step.number)

    def reply(request):
        task = request.messages[0].text
        script = [
            [call("add", n=1), call("add", n=2), call("missing")],
            "early",
            call("helper", input="help"),
            call("exit_loop") if task.endswith("!") else call("stop", answer=f"{task[-1]}!"),
        ]
        return script[int(request.instructions)]

    helps = FunctionModel(lambda request: "helped" if request.messages[-1].results else call("add", n=3))
    tools = [add, LlmAgent(helps, name="helper", tools=[add]), stop, exit_loop]
    hooks = {"verify": verify, "prepare_step": number, "before_tool": check, "check_output": check}
    agent = LlmAgent(FunctionModel(reply), tools=tools, **hooks, **options)
    return LoopAgent(MapAgent(agent), until=Fixed(3), checkpoint_interval=options["checkpoint_interval"])


async def approved(agent, store, result):
    while result.pending:
        result = await agent.resume("r", store=store, answers={pending.id: True for pending in result.pending})
    return result.status, result.output, result.stop_reason, result.state, result.usage, result.messages


@pytest.mark.slow
@pytest.mark.parametrize(
    ("memory", "interval", "compact"),
    [("conversation", None, False), ("conversation", 1, True), ("state", 2, False), ("state", 1, True)],
)
def test_a_crash_part_way_changes_nothing(tmp_path, memory, interval, compact):
    async def sweep(store):
        ran = []
        agent = workflow(ran, memory=memory, checkpoint_interval=interval)
        whole = await approved(agent, store, await agent.run(["a", "b"], store=store, run_id="r"))
        assert whole[:4] == ("completed", ["a!", "b!"], "exit", {"added": [1, 2, 3] * 4})
        assert len(ran) == len(set(ran)) == 12
        tape = list(store.tape)
        for length in range(1, len(tape), 7):
            await store.crash_after("r", tape[:length])
            records = [args[0] for method, args, *_ in tape[1:length] if method == "put"]
            finished = sum(record.kind == "done" and record.address.endswith("/add") for record in records)
            ran.clear()
            assert await approved(agent, store, await agent.resume("r", store=store)) == whole, length
            assert len(ran) == 12 - finished

    with TapedStore(tmp_path / "runs.db", compact=compact) as store:
        run_in_virtual_time(sweep, store)


def add(n: int, ctx):
    ctx.state.append("added", n)


@pytest.mark.slow
def test_a_closing_answer_can_be_asked_for_after_the_limit_was_reached(store):
    model = ScriptedModel([call("add", n=1), call("add", n=2), "3"])
    agent = LlmAgent(model, tools=[add], max_turns=2, prepare_step=lambda step: None)
    agent.run_sync("go", store=store, run_id="r")
    result = agent.model_copy(update={"max_turns": 3, "closing_answer": True}).resume_sync("r", store=store)
    assert (result.output, result.state, result.usage.tool_calls) == ("3", {"added": [1, 2]}, 2)


@pytest.mark.slow
def test_a_call_that_a_closing_turn_skipped_is_not_run_by_a_replay(store):
    model = ScriptedModel([call("add", n=1), call("add", n=2), "2"])
    LlmAgent(model, tools=[add], max_turns=1, closing_answer=True).run_sync("go", store=store, run_id="r")
    assert LlmAgent(model, tools=[add]).resume_sync("r", store=store).state == {"added": [2]}


@pytest.mark.slow
def test_a_closing_turn_that_never_began_gives_way_to_a_higher_limit(store):
    model = ScriptedModel([call("add", n=1), call("add", n=2), "3"])
    agent = LlmAgent(model, tools=[add], max_turns=2, closing_answer=True, guards=[Budget(model_calls=1)])
    assert agent.run_sync("go", store=store, run_id="r").stop_reason == "budget"
    result = agent.model_copy(update={"max_turns": 9, "guards": []}).resume_sync("r", store=store)
    assert (result.stop_reason, result.state) == ("answer", {"added": [1, 2]})


class Ticket(BaseModel):
    title: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


def file(ticket: Ticket):
    return ticket.id.hex


@pytest.mark.parametrize("tools", [[], [add]])
def test_an_output_that_fills_in_its_own_id_can_be_approved(store, tools):
    draft = LlmAgent(ScriptedModel([{"title": "a"}]), tools=tools, output_type=Ticket)
    agent = SequentialAgent([draft, FunctionAgent(file, needs_approval=True)])
    (pending,) = agent.run_sync("go", store=store, run_id="r").pending
    assert agent.resume_sync("r", store=store, answers={pending.id: True}).output == pending.input.id.hex


def test_an_argument_that_fills_in_its_own_id_can_be_approved(store):
    agent = LlmAgent(
        ScriptedModel([call("file", ticket={"title": "a"}), "ok"]), tools=[tool(file, needs_approval=True)]
    )
    (pending,) = agent.run_sync("go", store=store, run_id="r").pending
    result = agent.resume_sync("r", store=store, answers={pending.id: True})
    assert result.turns[0].observations[0].content == pending.input["ticket"].id.hex
