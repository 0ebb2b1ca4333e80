"""What the model is shown on each turn."""

import json
import random

import pytest
from pydantic import BaseModel

from loopwright import LlmAgent, RunFailed, tool
from loopwright.models import Message
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.support.conversations import told


def read(path: str):
    """Read a file."""
    return f"RAW contents of {path}"


def test_a_conversation_goes_on_from_an_earlier_one():
    model = ScriptedModel([call("read", path="a"), "first", "second", "third"])
    agent = LlmAgent(model, tools=[read], history="${state.chat}")
    first = agent.run_sync("one", state={"chat": [{"role": "user", "content": "hi"}, Message.assistant("hello")]})
    second = agent.run_sync("two", state={"chat": first.messages})
    third = LlmAgent(model).run_sync([*second.messages, Message.user("three")])
    texts = [message.text for message in third.messages if message.text]
    assert texts == ["hi", "hello", "one", "first", "two", "second", "three", "third"]
    assert model.requests[-1].messages == third.messages[:-1]


def test_a_history_with_an_unanswered_call_is_refused():
    history = [Message.user("hi"), Message("assistant", (call("read", path="a"),))]
    with pytest.raises(RunFailed, match="exactly one result"):
        LlmAgent(ScriptedModel([]), history=history).run_sync("go")


@pytest.mark.parametrize("seed", range(15))
def test_trimming_keeps_the_task_and_the_newest_and_never_parts_a_call_from_its_result(seed):
    chance = random.Random(seed)

    def script():
        turns = [
            [call("read", path="x" * chance.randrange(300)) for _ in range(chance.randint(1, 3))] for _ in range(8)
        ]
        return ScriptedModel([*turns, "done"])

    history = LlmAgent(script(), tools=[read]).run_sync("earlier").messages
    budget, model = chance.choice([1, 300, 800, 1500]), script()
    result = LlmAgent(model, tools=[read], history=history, max_history_tokens=budget).run_sync("the task")
    assert len(result.messages) == 2 * len(history)
    for number, request in enumerate(model.requests):
        shown = request.messages
        assert shown[0].role == "user" and Message.user("the task") in shown
        assert shown[-1] == result.messages[len(history) + 2 * number]
        assert [c.id for m in shown for c in m.calls] == [r.call_id for m in shown for r in m.results]
        size = sum(len(c.arguments) for m in shown for c in m.calls) + sum(
            len(r.content) for m in shown for r in m.results
        )
        assert len(shown) <= 3 or size <= budget * 4
    assert budget < 1500 or len(model.requests[-1].messages) > 5


@pytest.mark.slow
def test_state_mode_sends_a_bounded_request_with_a_fixed_prefix(server, model, protocol):
    def reply(request):
        n = request.number
        return [call("read", path=f"src/module_{n}.py"), call("note", finding=f"Module {n} imports module {n + 1}.")]

    server.add(*[reply] * 200, "done")
    result = LlmAgent(model, instructions="Be thorough.", tools=[read], memory="state", max_turns=201).run_sync(
        "Map it"
    )
    bodies = [request.body for request in server.requests]
    assert len(json.dumps(bodies[199])) <= 1.5 * len(json.dumps(bodies[4]))
    prefixes = {json.dumps([body["tools"], body.get("system") or body["messages"][0]]) for body in bodies}
    assert len(prefixes) == 1 and "Be thorough." in prefixes.pop()
    assert json.dumps(bodies[199]).count("RAW") == 1 and "RAW contents of src/module_198" in json.dumps(bodies[199])
    state = result.turns[-1].memory
    assert "RAW" not in state.model_dump_json()
    assert (state.goal, state.status, state.steps_taken) == ("Map it", "done", 200)
    assert (state.files_touched[-1], state.findings[-1]) == ("src/module_199.py", "Module 199 imports module 200.")


class Tally(BaseModel):
    reads: int = 0


@pytest.mark.parametrize("interval", [None, 1])
def test_a_state_of_ones_own_is_updated_once_a_turn_across_a_resume(store, interval):
    steps = []

    def on_step(turn, state):
        steps.append(turn.number)
        state.reads += len(turn.observations)

    model = ScriptedModel([call("read", path="a"), call("read", path="b"), call("read", path="gated"), "done"])
    tools = [tool(read, needs_approval="input.path == 'gated'")]
    agent = LlmAgent(
        model, tools=tools, memory="state", working_state=Tally, on_step=on_step, checkpoint_interval=interval
    )
    paused = agent.run_sync("go", store=store)
    result = agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: True})
    assert (steps, result.turns[-1].memory) == ([0, 1, 2, 3], Tally(reads=3))
    assert [request.messages[0].text for request in model.requests] == [
        f'Working state:\n{{"reads":{n}}}\n\nTask:\ngo' for n in range(4)
    ]


def test_in_a_conversation_on_step_writes_the_runs_state():
    model = ScriptedModel([call("read", path="a"), "done"])
    agent = LlmAgent(model, tools=[read], on_step=lambda turn, state: state.append("log", turn.decision))
    assert agent.run_sync("go").state == {"log": ["call", "answer"]}


def test_prepare_step_changes_one_turn_only():
    cheap = ScriptedModel([call("read", path="a")])

    def prepare(step):
        if step.number == 0:
            step.model, step.tools = cheap, []
            step.messages.append(Message.user("Think first."))

    seen = []
    model = FunctionModel(lambda request: seen.append(request) or "done")
    result = LlmAgent(model, tools=[read], prepare_step=prepare).run_sync("go")
    assert (cheap.requests[0].tools, cheap.requests[0].messages[-1].text) == ([], "Think first.")
    assert "no tool called 'read'" in told(result)[0]
    assert len(seen[0].tools) == 1 and all(message.text != "Think first." for message in seen[0].messages)


def test_the_state_has_the_arguments_that_ran_and_counts_a_users_own_note_as_a_step():
    model = ScriptedModel([call("note", path="asked"), "done"])
    tools = [tool(read, name="note")]
    agent = LlmAgent(model, tools=tools, memory="state", before_tool=lambda name, arguments: {"path": "used"})
    assert agent.run_sync("go").turns[-1].memory.files_touched == ["used"]


def test_a_name_that_is_not_unicode_can_be_in_the_state():
    model = ScriptedModel([call("read", path="a"), "done"])
    agent = LlmAgent(model, tools=[read], memory="state", before_tool=lambda name, arguments: {"path": "caf\udce9"})
    assert agent.run_sync("Read caf\udce9").turns[-1].memory.files_touched == ["caf\udce9"]
