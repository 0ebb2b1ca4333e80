"""How a tool loop ends, and the limits that end it."""

import itertools

import pytest
from pydantic import BaseModel

from loopwright import LlmAgent, LoopAgent, MapAgent, RunFailed, SequentialAgent, tool
from loopwright.conditions import Fixed, LlmJudge
from loopwright.events import GuardWarning
from loopwright.guards import Budget, MaxIterations
from loopwright.llm import FinishReason, MessageCount, TextMarker, ToolCalled, exit_loop, stop
from loopwright.models import Price
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.support.conversations import assert_one_result_each, told
from tests.support.model_server import turn


class Total(BaseModel):
    total: int


def echo(n: int, ctx):
    ctx.state.append("seen", n)
    return n


def endless(request):
    return call("echo", n=request.number)


def run(replies, **options):
    model = ScriptedModel(replies)
    result = LlmAgent(model, **{"tools": [echo, stop], **options}).run_sync("go")
    model.assert_finished()
    return result


@pytest.mark.parametrize(
    ("until", "replies", "reason", "output"),
    [
        (None, [call("echo", n=1), "hi"], "answer", "hi"),
        (None, [call("stop", answer="bye")], "stop", "bye"),
        (None, [[call("stop", answer="early"), call("echo")], call("stop", answer="bye")], "stop", "bye"),
        (ToolCalled("echo"), [call("echo"), call("echo", n=4)], "tool_called", "4"),
        (FinishReason("tool_calls"), [["Looking", call("echo", n=1)]], "finish_reason", "Looking"),
        (TextMarker("DONE"), ["working", "ABANDONED", "all DONE."], "text_marker", "all DONE."),
        (MessageCount(5), [call("echo", n=1), call("echo", n=2)], "message_count", "2"),
        (MessageCount(50), ["hi"], "answer", "hi"),
        ("len(state.seen) == 2", [call("echo", n=1), call("echo", n=2)], "conditional", "2"),
    ],
)
def test_endings(until, replies, reason, output):
    result = run(replies, until=until)
    assert (result.status, result.stop_reason, result.output) == ("completed", reason, output)


def test_waiting_for_a_tool_that_does_not_exist():
    with pytest.raises(RunFailed, match="Did you mean 'echo'"):
        run([], until=ToolCalled("eco"))


def test_a_typed_answer_by_text_or_by_the_stop_tool():
    model = ScriptedModel([call("echo", n=1), "It is 1", {"total": 1}, call("stop", total="x"), call("stop", total=2)])
    agent = LlmAgent(model, tools=[echo, stop], output_type=Total)
    assert [agent.run_sync("go").output for _ in range(2)] == [Total(total=1), Total(total=2)]
    assert [request.output_schema is not None for request in model.requests[:3]] == [False, False, True]
    assert "total" in model.requests[0].tools[1].parameters["properties"]


@pytest.mark.parametrize(
    ("claim", "until"), [("DONE", None), ("DONE", TextMarker()), (call("stop", answer="DONE"), None)]
)
def test_verify_refuses_a_false_done_and_says_why(claim, until):
    def verify(answer, ctx):
        return True if "seen" in ctx.state else "nothing was echoed"

    result = run([claim, call("echo", n=1), claim], verify=verify, until=until)
    assert [turn.decision == "refused" for turn in result.turns] == [True, False, False]
    assert "nothing was echoed" in result.turns[0].messages[-1].text and result.output == "DONE"


def test_an_answer_that_is_never_verified_is_never_an_output():
    result = run(["a", "b", "c"], verify=lambda answer: False)
    assert (result.status, result.output, result.pending[0].kind) == ("paused", None, "guard")
    with pytest.raises(RunFailed, match="returns True to accept"):
        run(["a"], verify=lambda answer: 1)  # an exit code, say


def test_exit_loop_ends_the_loop_around_the_agent_with_no_further_request(server, model):
    server.add("draft 2", ["Looks good", call("exit_loop"), call("echo", n=1)], call("exit_loop"))
    body = SequentialAgent([LlmAgent(model, tools=[exit_loop, echo]), lambda text: text + "!"])
    result = LoopAgent(body, until=Fixed(5)).run_sync("draft 1")
    assert (result.output, result.stop_reason, result.iterations) == ("draft 2!", "exit", 2)
    assert len(server.requests) == 2 and result.state == {"seen": [1]} and len(told(result)) == 2


def test_exit_loop_outside_a_loop_is_told_to_the_model():
    assert "not inside a loop" in told(run([call("exit_loop"), "ok"], tools=[exit_loop]))[0]


def test_the_default_limit_is_twenty_turns_and_is_no_success():
    counter = itertools.count()
    result = LlmAgent(FunctionModel(lambda _: call("echo", n=next(counter))), tools=[echo]).run_sync("go")
    assert (result.status, result.stop_reason, result.usage.model_calls) == ("stopped", "max_iterations", 20)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [lambda n: {"max_turns": n}, lambda n: {"guards": [MaxIterations(n)]}])
def test_a_limit_keeps_the_work_and_can_be_raised(server, model, store, limit):
    server.add(*[endless] * 20)
    result = LlmAgent(model, tools=[echo], **limit(5)).run_sync("go", store=store)
    assert (result.status, result.stop_reason) == ("stopped", "max_iterations") and "limit of 5" in result.message
    assert (len(result.messages), result.state["seen"], result.usage.tokens) == (11, [0, 1, 2, 3, 4], 75)
    result = LlmAgent(model, tools=[echo], **limit(8)).resume_sync(result.run_id, store=store)
    assert (len(server.requests), result.state["seen"], result.usage.tokens) == (8, list(range(8)), 120)


def test_the_next_phase_can_use_what_was_gathered(server, model):
    server.add(*[endless] * 3)
    gather = LlmAgent(model, tools=[echo], guards=[MaxIterations(3, action="exit")])
    result = SequentialAgent([gather, lambda _, ctx: sum(ctx.state["seen"])]).run_sync("go")
    assert (result.status, result.stop_reason, result.output) == ("completed", "max_iterations", 3)


@pytest.mark.parametrize(
    ("last", "status"),
    [("Best guess", "completed"), (["Best guess", call("echo", n=9)], "completed"), (call("echo", n=9), "stopped")],
)
def test_a_closing_answer(server, model, last, status):
    server.add(endless, endless, endless, last, "never asked")
    result = LlmAgent(model, tools=[echo], max_turns=4, closing_answer=True).run_sync("go")
    forbidden = [request.body.get("tool_choice") in ("none", {"type": "none"}) for request in server.requests]
    assert forbidden == [False, False, False, True]
    assert (result.status, result.stop_reason, result.state["seen"]) == (status, "max_iterations", [0, 1, 2])
    assert status == "stopped" or result.output == "Best guess"


def test_polling_with_changing_results_is_no_repeat(server, model):
    counter = itertools.count()

    def poll():
        return next(counter)

    server.add(*[call("poll")] * 12, "ready")
    result = LlmAgent(model, tools=[poll]).run_sync("go")
    assert result.output == "ready" and not any(turn.notice for turn in result.turns)


@pytest.mark.slow
@pytest.mark.parametrize(("cycle", "turns"), [([1], 4), ([1, 2, 3], 6)])
def test_repeats_warn_the_model_and_then_stop(server, model, store, cycle, turns):
    server.add(*[call("echo", n=n) for n in (cycle * 9)[:turns]], "fine")
    agent = LlmAgent(model, tools=[echo])
    result = agent.run_sync("go", store=store)
    assert (result.status, result.stop_reason) == ("stopped", "stuck")
    assert ["repeating" in str(request.body) for request in server.requests] == [False] * (turns - 1) + [True]
    assert agent.resume_sync(result.run_id, store=store).output == "fine"


@pytest.mark.slow
def test_three_failed_turns_hand_over_to_a_person(server, model, store):
    server.add(call("echo"), call("echo", n=1), call("a"), call("b"), call("c"), "sorry")
    agent = LlmAgent(model, tools=[echo])
    paused = agent.run_sync("go", store=store)
    assert (paused.status, len(server.requests)) == ("paused", 5) and "no tool called 'c'" in paused.pending[0].question
    assert agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: True}).output == "sorry"


def test_a_wide_turn_cannot_pass_the_tool_budget(server, model):
    server.add([call("echo", n=n) for n in range(160)], "carried on")
    result = LlmAgent(model, tools=[echo], guards=[Budget(tool_calls=20)]).run_sync("go")
    assert (result.status, result.stop_reason, len(result.state["seen"])) == ("stopped", "budget", 20)
    assert len(told(result)) == 160 and sum("budget is used up" in text for text in told(result)) == 140
    assert LlmAgent(model, tools=[echo]).run_sync(result.messages).output == "carried on"
    assert_one_result_each(server.requests[1])


@pytest.mark.parametrize("limit", [{"tool_calls": 20}, {"model_calls": 5}, {"tokens": 2000}, {"usd": 0.002}])
def test_a_budget_holds_across_parallel_branches(server, protocol, limit):
    server.add(*[lambda request: turn(*[call("echo", n=request.number)] * 6, usage=(60, 200))] * 200)
    model = server.model(protocol, price=Price(input=1, output=1))
    agent = MapAgent(LlmAgent(model, tools=[echo], max_tokens=200), guards=[Budget(**limit)])
    result = agent.run_sync(["go"] * 8)
    ((name, most),) = limit.items()
    assert result.stop_reason == "budget" and most * 0.7 <= getattr(result.usage, name) <= most
    assert (result.usage.model_calls, result.usage.tool_calls) == (
        len(server.requests),
        len(result.state.get("seen", [])),
    )


def test_a_dollar_budget_on_an_unpriced_model_is_refused_before_the_call(server, model):
    agent = MapAgent(LlmAgent(model), continue_on_error=True, guards=[Budget(usd=1)])
    with pytest.raises(RunFailed, match="no known price"):
        agent.run_sync(["go"])
    assert not server.requests


def test_replies_with_no_usage_still_use_up_a_budget(server, model):
    server.add(*[turn("word " * 100, usage=None)] * 50)
    result = LoopAgent(LlmAgent(model), until=Fixed(50), guards=[Budget(tokens=1000)]).run_sync("go")
    assert result.stop_reason == "budget" and result.usage.estimated_calls == len(server.requests) < 10


@pytest.mark.anyio
async def test_a_budget_covers_the_judge_and_warns_once_at_eighty_percent():
    model = FunctionModel(lambda request: {"reason": "no", "score": 1, "met": False} if request.output_schema else "x")
    agent = LoopAgent(LlmAgent(), until=LlmJudge("Good?"), guards=[Budget(model_calls=10)])
    async with agent.stream("go", model=model, only=[GuardWarning]) as running:
        warnings = [event.message async for event in running]
    assert (running.result.stop_reason, running.result.iterations, running.result.usage.model_calls) == (
        "budget",
        5,
        10,
    )
    assert warnings == ["Spent 80% of the budget: 8 of 10 model calls."]


@pytest.mark.parametrize("verdict", ["", "\n"])
def test_a_blank_reason_still_refuses(verdict):
    assert run(["early", "ok"], verify=lambda answer: answer == "ok" or verdict).output == "ok"


def test_a_refused_stop_does_not_count_as_called():
    replies = [call("stop", answer="early"), call("stop", answer="ok")]
    result = run(replies, until=ToolCalled("stop"), verify=lambda answer: answer == "ok")
    assert (result.output, told(result)) == ("ok", ["Not accepted.", "Finished."])


def test_a_condition_does_not_let_a_claim_past_verify():
    result = run([["All is well", call("echo", n=1)]], until=ToolCalled("echo"), verify=lambda answer: False)
    assert (result.stop_reason, result.output) == ("tool_called", None)


@pytest.mark.parametrize(
    ("kind", "given", "edit", "output"),
    [(None, {"answer": "a"}, {"answer": "b"}, "b"), (Total, {"total": 1}, {"total": 2}, Total(total=2))],
)
def test_the_answer_is_what_the_stop_tool_ran_with(store, kind, given, edit, output):
    assert run([call("stop", **given)], output_type=kind, before_tool=lambda name, arguments: edit).output == output
    model = ScriptedModel([call("finish", **given)])
    agent = LlmAgent(model, output_type=kind, tools=[tool(stop, name="finish", needs_approval=True)])
    (pending,) = agent.run_sync("go", store=store, run_id="r").pending
    assert agent.resume_sync("r", store=store, answers={pending.id: edit}).output == output
    assert model.requests[0].tools[0].name == "finish"


def test_a_stopped_agent_gives_out_nothing_that_check_output_has_not_seen():
    result = run([["secret", call("echo", n=1)]], max_turns=1, check_output=lambda text: "secret" not in text)
    assert (result.status, result.output) == ("stopped", None)


def test_check_output_cannot_change_the_outputs_type():
    assert run([{"total": 1}], output_type=Total, check_output=lambda _: {"total": 2}).output == Total(total=2)
    with pytest.raises(RunFailed, match="To give a reason, raise Blocked"):
        run([{"total": 1}], output_type=Total, check_output=lambda _: "too small")


def test_the_model_is_told_when_an_agent_that_it_called_left_work_undone():
    hasty = ScriptedModel([["Let me look", call("echo", n=1)]])
    helper = LlmAgent(hasty, name="helper", tools=[echo], guards=[MaxIterations(1, action="exit")])
    invert = MapAgent(lambda n: 1 / n, name="invert", continue_on_error=True)
    replies = [call("helper", input="go"), call("invert", input=[1, 0]), call("invert", input=[1]), "done"]
    cut, partial, whole = told(run(replies, tools=[helper, invert]))
    assert cut.startswith("(It was cut short. Reached the limit of 1") and cut.endswith("\nLet me look")
    assert partial.startswith("(1 of its steps failed, the first with: ZeroDivisionError") and whole == "[1.0]"
