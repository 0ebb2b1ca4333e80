"""Defining tools, and what becomes of each call."""

import functools
import threading
from enum import Enum
from typing import Annotated, Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from loopwright import FunctionAgent, LlmAgent, LoopAgent, RunFailed, SequentialAgent, StateConflict, load, tool
from loopwright.conditions import Fixed
from loopwright.events import TextDelta, ThinkingDelta, ToolCallUpdate
from loopwright.llm import Blocked, Toolset
from loopwright.models import Thinking, ToolCall
from loopwright.testing import ScriptedModel, call
from tests.support.conversations import assert_one_result_each, told


class Colour(Enum):
    RED = "red"


class Point(BaseModel):
    x: int


def add(a: int, b: int = 2) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


def run(tools, *replies, **options):
    return LlmAgent(ScriptedModel([*replies, "done"]), tools=tools, **options).run_sync("go")


def test_the_schema_comes_from_hints_and_docstring():
    model = ScriptedModel(["done"])
    LlmAgent(model, tools=[add]).run_sync("go")
    (spec,) = model.requests[0].tools
    assert (spec.name, spec.description) == ("add", "Add two numbers.")
    assert spec.parameters["required"] == ["a"]
    assert spec.parameters["properties"] == {
        "a": {"type": "integer", "description": "The first."},
        "b": {"type": "integer", "default": 2},
    }


def test_arguments_arrive_as_their_types_under_any_name():
    seen = []

    def draw(at: Point, /, colour: Colour, json: Literal["a"], _n: Annotated[int, Field(gt=0)], *, ctx, extra=object):
        seen.append((at, colour, json, _n, ctx.path, extra))

    result = run([draw], call("draw", at={"x": "1"}, colour="red", json="a", _n=3))
    assert seen == [(Point(x=1), Colour.RED, "a", 3, "llm/0/0/draw", object)]
    assert told(result) == ["(no output)"]


def test_a_bound_argument_is_hidden_from_the_model():
    result = run([functools.partial(add, b=10)], [call("add", a=1), call("add", a=1, b=0)])
    assert told(result)[0] == "11" and "b: Extra inputs" in told(result)[1]


def test_a_decorated_function_can_still_be_called():
    assert tool(timeout=1)(add)(1, b=5) == 6


def takes_a_lock(lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([lambda x: x], "lambda has none"),
        ([takes_a_lock], "only what JSON can carry"),
        (["stp"], "Did you mean 'stop'"),
        ([3], "a function, an agent or a toolset"),
        ([LlmAgent(name="two words")], "providers refuse"),
    ],
)
def test_bad_tools_are_refused_when_built(tools, words):
    with pytest.raises(ValueError, match=words):
        LlmAgent(tools=tools)


def test_every_kind_of_fault_goes_back_as_that_calls_result(server, model):
    def boom():
        raise KeyError("gone")

    @tool(timeout=0.01)
    async def slow():
        await anyio.sleep_forever()

    faults = [call("boom"), call("ad"), call("add", a="x"), ToolCall("add", '{"a": NaN}'), call("slow")]
    server.add([*faults, call("add", a=1)], "done")
    result = LlmAgent(model, tools=[add, boom, slow]).run_sync("go")
    expected = ["KeyError: 'gone'", "Did you mean 'add'", "a: Input should be", "not valid JSON", "TimeoutError", "3"]
    assert all(words in text for words, text in zip(expected, told(result), strict=True))
    assert [observation.outcome for observation in result.turns[0].observations] == ["failed"] * 5 + ["done"]
    assert (result.status, result.output, result.errors) == ("completed", "done", [])
    assert_one_result_each(server.requests[1])


@pytest.mark.anyio
async def test_calls_run_together_within_the_bound_and_report_in_order():
    running, most, three = set(), [], anyio.Event()

    async def work(n: int, ctx):
        running.add(n)
        most.append(len(running))
        if len(running) == 3:
            three.set()
        await three.wait()
        await anyio.sleep(0.001 * (7 - n))
        running.remove(n)
        ctx.state.append("done", n)
        return n

    model = ScriptedModel([[call("work", n=n) for n in range(7)], "done"])
    result = await LlmAgent(model, tools=[work], tool_concurrency=3).run("go")
    assert max(most) == 3
    assert (told(result), result.state["done"]) == (list("0123456"), list(range(7)))
    assert all(observation.seconds > 0 for observation in result.turns[0].observations)


def test_clashing_writes_fail_unless_reduced():
    def put(n: int, ctx):
        ctx.state["n"] = n

    calls = [call("put", n=1), call("put", n=5)]
    with pytest.raises(RunFailed, match=r"llm/0/0.*llm/0/1.*state\['n'\]") as failed:
        run([put], calls)
    assert isinstance(failed.value.__cause__, StateConflict)
    assert run([put], calls, reducers={"n": max}).state == {"n": 5}


def test_retry():
    attempts = []

    @tool(retry=2)
    def flaky(ctx):
        attempts.append(ctx.idempotency_key)
        return 1 / (len(attempts) // 3)

    result = run([flaky], call("flaky"))
    assert (told(result), len(attempts), len(set(attempts)), result.usage.tool_calls) == (["1.0"], 3, 1, 3)


def test_a_long_result_is_cut_and_says_so():
    def dump():
        return "start" + "x" * 10_000 + "end"

    (text,) = told(run([dump], call("dump"), max_result_chars=100))
    assert text.startswith("start") and text.endswith("end") and "9,908 of 10,008" in text and len(text) < 200


def test_a_workflow_and_an_agent_as_tools():
    def double(n: int):
        return n * 2

    expert = LlmAgent(ScriptedModel([call("add", a=1), "three"]), name="expert", description="Knows.", tools=[add])
    model = ScriptedModel([[call("grow", input="3"), call("expert", input="1+2?")], "done"])
    result = LlmAgent(model, tools=[LoopAgent(double, name="grow", until=Fixed(2)), expert]).run_sync("go")
    assert told(result) == ["12", "three"]
    assert [(spec.description, spec.parameters["properties"]["input"]["type"]) for spec in model.requests[0].tools] == [
        ("", "integer"),
        ("Knows.", "string"),
    ]
    assert (result.iterations, result.stop_reason, result.usage.model_calls, result.usage.tool_calls) == (
        2,
        "answer",
        4,
        3,
    )
    assert result.usage.by_agent["llm/expert"].model_calls == 2
    assert [turn.usage.model_calls for turn in result.turns] == [3, 1]


def test_a_failing_workflow_is_a_failed_call():
    broken = SequentialAgent([FunctionAgent(lambda _: 1 / 0, name="divide")], name="flow")
    assert told(run([broken], call("flow", input=1))) == ["ZeroDivisionError: division by zero"]


def test_a_users_toolset_and_a_clash_of_names():
    class Maths(Toolset):
        def tools(self):
            return [tool(add)]

    assert told(run([Maths()], call("add", a=1))) == ["3"]
    with pytest.raises(RunFailed, match="two tools are named 'add'"):
        run([Maths(), add])


def test_checks_around_a_tool_block_and_rewrite():
    def before(name, arguments):
        if arguments["a"] < 0:
            raise Blocked("no negatives")
        return {"a": 100} if arguments["a"] == 1 else arguments["a"] != 0

    async def after(name, text):
        return False if text == "9" else f"<{text}>"

    result = run([add], [call("add", a=a) for a in (-1, 0, 1, 2, 7)], before_tool=before, after_tool=after)
    blocked = ["Blocked: no negatives", "Blocked: before_tool refused it"]
    assert told(result) == [*blocked, "<102>", "<4>", "Blocked: after_tool refused it"]
    assert result.usage.tool_calls == 3


def test_a_check_that_breaks_fails_the_run_and_the_tool_does_not_run():
    with pytest.raises(RunFailed, match="before_tool") as failed:
        run([add], call("add", a=1), before_tool=lambda name, arguments: 1 / 0)
    assert failed.value.result.usage.tool_calls == 0


@pytest.mark.parametrize("tools", [[], [add]])
def test_checks_on_the_input_and_the_output(tools):
    model = ScriptedModel(["secret", "secret"])
    agent = LlmAgent(model, tools=tools, check_input=str.upper, check_output=lambda text: text + "!")
    assert agent.run_sync("go").output == "secret!" and model.requests[0].messages[0].text == "GO"
    for check in ("check_input", "check_output"):
        with pytest.raises(RunFailed) as failed:
            LlmAgent(model, tools=tools, **{check: lambda _: False}).run_sync("go")
        assert isinstance(failed.value.__cause__, Blocked) and failed.value.result.output is None
    model.assert_finished()


@pytest.mark.anyio
async def test_events_and_the_record_of_a_turn(server, model):
    server.add([Thinking("Let me"), "Adding", call("pay", a=1), call("add", a="x")], "done")
    agent = LlmAgent(model, tools=[tool(add, name="pay", needs_approval=True), add])
    states, said = {0: [], 1: []}, []
    async with agent.stream("go") as running:
        async for event in running:
            if isinstance(event, ToolCallUpdate) and event.state not in states[event.index]:
                states[event.index].append(event.state)
            elif isinstance(event, TextDelta | ThinkingDelta):
                said.append((type(event), event.text))
            elif hasattr(event, "pending"):
                running.answer(event.id, True)
    assert states == {0: ["arguments", "awaiting_approval", "running", "done"], 1: ["arguments", "failed"]}
    assert said == [(ThinkingDelta, "Let "), (ThinkingDelta, "me"), (TextDelta, "Adding"), (TextDelta, "done")]
    first, last = running.result.turns
    assert (first.reasoning, first.text, first.decision, last.decision) == ("Let me", "Adding", "call", "answer")
    assert [call.name for call in first.calls] == ["pay", "add"] and first.usage.tokens == 15 and first.seconds > 0


def test_tools_in_a_workflow_file(tmp_path):
    (tmp_path / "steps.py").write_text("def add(a: int): return a + 1\ndef neg(a: int): return -a\n")
    (tmp_path / "flow.yaml").write_text(
        "type: llm\n"
        "until: {type: tool_called, name: twice}\n"
        "tools:\n"
        "  - steps.py:add\n"
        "  - stop\n"
        "  - {call: steps.py:neg, needs_approval: input.a > 5, timeout: 5s}\n"
        "  - {type: sequential, name: twice, steps: [steps.py:add, steps.py:add]}\n"
    )
    model = ScriptedModel([[call("add", a=1), call("neg", a=1)], call("twice", input=1)])
    result = load(tmp_path / "flow.yaml").run_sync("go", model=model)
    assert (told(result), result.stop_reason, result.output) == (["2", "-1", "3"], "tool_called", "3")
    assert load(tmp_path / "flow.yaml").run_sync("go", model=ScriptedModel([call("neg", a="6")])).status == "paused"


def test_an_enum_reaches_the_model_as_the_value_that_it_can_send_back():
    def paint(wrap: bool):
        return {"colour": Colour.RED} if wrap else Colour.RED

    assert told(run([paint], [call("paint", wrap=True), call("paint", wrap=False)])) == ['{"colour": "red"}', "red"]


def test_only_the_same_call_shares_an_idempotency_key_when_the_agent_is_retried():
    keys = []

    def pay(amount: int, ctx):
        keys.append(ctx.idempotency_key)

    crash = RuntimeError("lost")
    run([pay], call("pay", amount=1), crash, call("pay", amount=2), crash, ToolCall("pay", '{"amount":1}'), retry=2)
    assert keys[0] == keys[2] != keys[1]
