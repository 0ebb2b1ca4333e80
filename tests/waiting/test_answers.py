"""Answers through the inbox, and questions that expire."""

import subprocess
import sys
import time
import warnings

import anyio
import pytest
from pydantic import BaseModel, Field, field_validator

from loopwright import (
    Approval,
    FunctionAgent,
    HumanAgent,
    InvalidAnswer,
    LlmAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
    WaitAgent,
    load,
    tool,
    wake_sync,
)
from loopwright.events import Question
from loopwright.testing import ScriptedModel, call

DAY = 86400


def pay(amount):
    return f"paid {amount}"


def decline(amount):
    return f"declined {amount}"


def gated(**approval):
    return FunctionAgent(pay, needs_approval=Approval(**approval), output_key="outcome", name="pay")


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def _is_even(cls, number):
        assert number % 2 == 0, "it is odd"
        return number


def test_many_answers_are_taken_in_one_wake(runs):
    agent = MapAgent(HumanAgent("Twice ${input}?", output_type=int), name="flow")
    paused = agent.run_sync(list(range(50)), store=runs)
    assert runs.pending(paused.run_id) == paused.pending
    for question in paused.pending:
        runs.answer(paused.run_id, question.id, str(question.input * 2))
    assert [result.output for result in wake_sync([agent], store=runs)] == [list(range(0, 100, 2))]
    assert runs.pending(paused.run_id) == []


def test_the_sender_is_refused_what_fails_the_schema_and_the_run_the_rest(runs):
    agent = HumanAgent("Which?", output_type=Even, name="flow")
    paused = agent.run_sync(store=runs)
    run, id = paused.run_id, paused.pending[0].id
    with pytest.raises(InvalidAnswer, match="'number' is a required"):
        runs.answer(run, id, {"count": 2})
    with pytest.raises(InvalidAnswer, match="no question with the id"):
        runs.answer(run, "other", {"number": 2})
    assert wake_sync([agent], store=runs) == []

    runs.answer(run, id, {"number": 3})
    [again] = wake_sync([agent], store=runs)
    assert again.pending == runs.pending(run)
    assert (again.pending[0].id, "it is odd" in again.pending[0].refused) == (id, True)
    assert wake_sync([agent], store=runs) == []
    runs.answer(run, id, Even(number=4))
    assert wake_sync([agent], store=runs)[0].output == Even(number=4)


class Line(BaseModel):
    unit_price: int = Field(alias="unitPrice")


def test_an_answer_may_be_a_model_whose_fields_have_aliases(runs):
    agent = HumanAgent("Which?", output_type=list[Line], name="flow")
    paused = agent.run_sync(store=runs)
    runs.answer(paused.run_id, paused.pending[0].id, [Line(unitPrice=4)])
    assert wake_sync([agent], store=runs)[0].output == [Line(unitPrice=4)]


def test_the_first_answer_stands_and_a_word_is_no_approval(runs):
    agent = gated()
    paused = agent.run_sync("5", store=runs)
    run, id = paused.run_id, paused.pending[0].id
    with pytest.raises(InvalidAnswer, match="looks like a yes or a no"):
        runs.answer(run, id, "no")
    runs.answer(run, id, False)
    with pytest.raises(InvalidAnswer, match="first one stands"):
        runs.answer(run, id, True)
    [result] = wake_sync([agent], store=runs)
    assert (result.status, result.stop_reason) == ("stopped", "denied")
    with pytest.raises(InvalidAnswer, match="no question"):
        runs.answer(run, id, True)

    assert agent.resume_sync(run, store=runs).pending[0].id == id
    runs.answer(run, id, True)
    assert wake_sync([agent], store=runs)[0].output == "paid 5"


@pytest.mark.slow
def test_a_sender_needs_no_class_of_the_workflow(runs, location):
    program = (
        "import dataclasses, sys, loopwright\n"
        "@dataclasses.dataclass\nclass OrderOfAnotherProgram: total: int\n"
        "loopwright.HumanAgent('Well?').run_sync(OrderOfAnotherProgram(5), store=sys.argv[1], run_id='r')"
    )
    subprocess.run([sys.executable, "-c", program, location], check=True)
    [question] = runs.pending("r")
    assert question.input == {"total": 5}
    runs.answer("r", question.id, "fine")


@pytest.mark.parametrize(("answered_on", "output"), [(1, "paid 5"), (None, "declined 5")])
def test_expiry_is_a_denial_unless_the_answer_came_first(runs, clock, answered_on, output):
    agent = gated(expires="2d", on_denied=decline)
    paused = agent.run_sync(5, store=runs)
    assert paused.wake_at == paused.pending[0].expires_at
    assert paused.wake_at.timestamp() == pytest.approx(time.time() + 2 * DAY, abs=30)
    if answered_on:
        runs.answer(paused.run_id, paused.pending[0].id, True)
    clock.advance(9 * DAY)
    with pytest.raises(InvalidAnswer, match="expired at"):
        runs.answer(paused.run_id, paused.pending[0].id, True)
    [result] = wake_sync([agent], store=runs)
    assert (result.status, result.output, result.state) == ("completed", output, {"outcome": output})
    assert agent.resume_sync(paused.run_id, store=runs).output == output


def test_a_late_approval_never_pays(runs, clock):
    agent = gated(expires="1h")
    paused = agent.run_sync(5, store=runs)
    late = {paused.pending[0].id: True}
    clock.advance(DAY)
    result = agent.resume_sync(paused.run_id, store=runs, answers=late)
    assert (result.status, result.stop_reason, result.message) == ("stopped", "denied", "The approval of pay expired.")

    with pytest.raises(InvalidAnswer, match="expired: it is now"):
        agent.resume_sync(paused.run_id, store=runs, answers=late)
    [question] = runs.pending(paused.run_id)
    assert agent.resume_sync(paused.run_id, store=runs, answers={question.id: True}).output == "paid 5"


def test_on_denied_runs_once_and_may_wait_itself(runs):
    calls = []
    instead = SequentialAgent([lambda value: calls.append(value), WaitAgent(signal="seen")], name="instead")
    agent = gated(when="input > 100", on_denied=instead)
    assert agent.run_sync(5, store=runs).output == "paid 5"
    paused = agent.run_sync(500, store=runs)
    assert agent.resume_sync(paused.run_id, store=runs, answers={paused.pending[0].id: False}).pending == []
    runs.signal(paused.run_id, "seen", "noted")
    assert (wake_sync([agent], store=runs)[0].output, calls) == ("noted", [500])


@pytest.mark.parametrize("default", [None, "skip"])
def test_a_question_gives_its_default_at_expiry(runs, clock, default):
    agent = HumanAgent("Any notes?", expires="1d", default=default, name="flow")
    agent.run_sync("draft", store=runs)
    clock.advance(2 * DAY)
    [result] = wake_sync([agent], store=runs)
    assert (result.status, result.output) == ("completed", default)


@pytest.mark.anyio
async def test_a_live_question_expires_and_with_no_default_fails():
    with pytest.raises(RunFailed, match="nobody answered"):
        async with HumanAgent("Well?", expires=0.05).stream() as run:
            await run.wait()


@pytest.mark.anyio
async def test_the_inbox_answers_a_live_question(runs):
    with anyio.fail_after(30):
        async with gated().stream(5, store=runs, wait=True, only=[Question]) as run:
            async for question in run:
                runs.answer(run.run_id, question.id, 7)
    assert run.result.output == "paid 7"


def test_an_answer_in_time_beats_a_timer_declared_first(runs, clock):
    agent = ParallelAgent([WaitAgent("3d"), HumanAgent("Well?")], first=1, name="flow")
    paused = agent.run_sync(store=runs)
    runs.answer(paused.run_id, paused.pending[0].id, "yes")
    clock.advance(9 * DAY)
    assert wake_sync([agent], store=runs)[0].output == {"human": "yes"}


def test_a_model_is_told_that_its_call_expired(runs, clock):
    def refund(amount: int) -> str:
        return "refunded"

    gate = Approval(lambda amount: amount > 10, expires="1h")
    model = ScriptedModel([call("refund", amount=50), "sorry"])
    agent = LlmAgent(model=model, tools=[tool(refund, needs_approval=gate)], name="flow")
    agent.run_sync("refund me", store=runs)
    clock.advance(DAY)
    [result] = wake_sync([agent], store=runs)
    assert result.output == "sorry"
    assert result.turns[0].observations[0].content.startswith("Nobody approved this call in time")


def test_a_file_declares_an_approval(runs, clock, tmp_path):
    (tmp_path / "gate_steps.py").write_text("def pay(x): return 'paid'\ndef decline(x): return 'declined'\n")
    (tmp_path / "pay.yaml").write_text(
        "type: function\nname: pay\ncall: gate_steps.py:pay\n"
        "needs_approval:\n  when: input > 1\n  expires: 2d\n  on_denied: gate_steps.py:decline\n"
    )
    agent = load(tmp_path / "pay.yaml")
    agent.run_sync(5, store=runs)
    clock.advance(3 * DAY)
    assert wake_sync([agent], store=runs)[0].output == "declined"


def test_a_timeout_around_a_question_is_warned_about():
    with pytest.warns(UserWarning, match="the approval of pay can be answered however late") as caught:
        SequentialAgent([FunctionAgent(pay, needs_approval=True)], timeout="1h")
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="human can be answered"):
        SequentialAgent([HumanAgent("Well?")], timeout="1h")
    with warnings.catch_warnings(action="error"):
        SequentialAgent([HumanAgent("Well?", expires="1d"), gated(expires=None)], timeout="1h")


def test_a_subclass_keeps_its_own_default():
    class Asker(HumanAgent):
        default: str = "mine"

    assert Asker("Well?", default="still mine").run_sync().status == "paused"
