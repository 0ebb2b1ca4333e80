"""Approvals, questions and guards that ask."""

import itertools

import anyio
import pytest
from pydantic import BaseModel

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    InvalidAnswer,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
    Usage,
)
from loopwright.conditions import Fixed
from loopwright.events import Question
from loopwright.guards import Budget, Duration, MaxIterations
from loopwright.store import SqliteStore


class Forgiving(BaseAgent):
    child: BaseAgent

    async def execute(self, input, ctx):
        try:
            return await ctx.call(self.child, input)
        except Exception:
            return None


class Gathering(BaseAgent):
    child: BaseAgent

    async def execute(self, input, ctx):
        return await ctx.gather([(self.child, input)], continue_on_error=True)


async def fail(value):
    raise ValueError("no")


CONTAINERS = {
    "sequence": lambda agent: SequentialAgent([agent]),
    "parallel": lambda agent: ParallelAgent([agent], continue_on_error=True),
    "race": lambda agent: ParallelAgent([fail, agent], first=1),
    "map": lambda agent: MapAgent(agent, over=[0]),
    "branch": lambda agent: BranchAgent("1", cases={1: agent}),
    "loop": lambda agent: LoopAgent(agent, until=Fixed(1), continue_on_error=True),
    "retry": lambda agent: SequentialAgent([agent], retry=2, timeout=60),
    "fallback": lambda agent: FunctionAgent(fail, name="failing", fallback=agent),
    "catching": lambda agent: Forgiving(child=agent),
    "gather": lambda agent: Gathering(child=agent),
}


@pytest.fixture
def store(store):
    with SqliteStore(store, synchronous="OFF") as opened:
        yield opened


@pytest.mark.parametrize(
    "nesting", [*zip(CONTAINERS), *itertools.product(CONTAINERS, repeat=2)], ids=lambda names: "-in-".join(names)
)
def test_a_gated_step_waits_in_any_container(nesting, steps, store):
    agent = steps("pay", needs_approval=True)
    for name in nesting:
        agent = CONTAINERS[name](agent)
    agent = SequentialAgent([agent, steps("next", str)])

    paused = agent.run_sync(0, store=store)
    [pending] = paused.pending
    assert (paused.status, pending.kind, pending.input, steps) == ("paused", "approval", 0, {})
    assert pending.path.endswith("/pay")
    assert agent.resume_sync(paused.run_id, store=store).pending == [pending]

    assert agent.resume_sync(paused.run_id, store=store, answers={pending.id: True}).status == "completed"
    assert steps == {"pay": 1, "next": 1}


def test_questions_side_by_side_are_answered_one_at_a_time(steps, store):
    agent = ParallelAgent([*(steps(name, needs_approval=True) for name in "abc"), steps("free")])
    a, b, c = agent.run_sync(0, store=store, run_id="r").pending
    assert len({a.id, b.id, c.id}) == 3
    assert steps == {"free": 1}

    assert agent.resume_sync("r", store=store, answers={c.id: True}).pending == [a, b]
    denied = agent.resume_sync("r", store=store, answers={a.id: False})
    assert (denied.status, denied.stop_reason, steps) == ("stopped", "denied", {"free": 1, "c": 1})
    assert agent.resume_sync("r", store=store).pending == [a, b]
    assert agent.resume_sync("r", store=store, answers={a.id: 10, b.id: True}).output == {
        "a": 11,
        "b": 1,
        "c": 1,
        "free": 1,
    }


def test_an_answer_is_not_lost_when_another_in_the_same_call_is_a_denial(steps, store):
    agent = ParallelAgent([steps(name, needs_approval=True) for name in "ab"])
    a, b = agent.run_sync(0, store=store, run_id="r").pending
    assert agent.resume_sync("r", store=store, answers={a.id: False, b.id: True}).stop_reason == "denied"
    assert agent.resume_sync("r", store=store).pending == [a]


@pytest.mark.parametrize("identity", ["0123456789", "", None])
def test_an_unknown_id_is_refused_and_changes_nothing(identity, steps, store):
    agent = steps("pay", needs_approval=True)
    [pending] = agent.run_sync(0, store=store, run_id="r").pending
    with pytest.raises(InvalidAnswer, match=pending.id):
        agent.resume_sync("r", store=store, answers={pending.id: True, identity: True})
    assert (store.info("r").status, steps) == ("paused", {})


def test_an_answer_cannot_be_given_twice(steps, store):
    agent = LoopAgent(steps("pay", needs_approval=True), until=Fixed(2))
    [first] = agent.run_sync(0, store=store, run_id="r").pending
    [second] = agent.resume_sync("r", store=store, answers={first.id: True}).pending
    with pytest.raises(InvalidAnswer, match=second.id):
        agent.resume_sync("r", store=store, answers={first.id: True})
    assert steps == {"pay": 1}


class Payment(BaseModel):
    amount: int


@pytest.mark.parametrize("edit", [{"amount": "lots"}, "no", None, 0, [1]])
def test_an_invalid_edit_leaves_the_request_pending(edit, steps, store):
    agent = steps("pay", lambda payment: payment.amount, needs_approval=True)
    [pending] = agent.run_sync(Payment(amount=900), store=store, run_id="r").pending
    with pytest.raises(InvalidAnswer) as refused:
        agent.resume_sync("r", store=store, answers={pending.id: edit})
    assert (refused.value.result.pending, steps) == ([pending], {})
    assert agent.resume_sync("r", store=store, answers={pending.id: {"amount": 90}}).output == 90


def test_an_approval_holds_only_for_the_input_that_was_shown(steps, store):
    agent = steps("pay", needs_approval=True, input_mapping="${input * 2}")
    [shown] = agent.run_sync(5, store=store, run_id="r").pending
    greedy = agent.model_copy(update={"input_mapping": "${input * 200}"})
    with pytest.raises(InvalidAnswer, match="changed since it was asked") as refused:
        greedy.resume_sync("r", store=store, answers={shown.id: True})
    assert ([pending.input for pending in refused.value.result.pending], steps) == ([1000], {})


def test_an_approved_step_that_fails_is_not_asked_about_again(steps, store):
    agent = steps("pay", needs_approval="input > 1", retry=1)
    assert agent.run_sync(1, store=store).status == "completed"
    [pending] = agent.run_sync(2, store=store, run_id="r").pending
    steps.broken.add("pay")
    with pytest.raises(RunFailed):
        agent.resume_sync("r", store=store, answers={pending.id: 7})
    steps.broken.clear()
    assert agent.resume_sync("r", store=store).output == 8


@pytest.mark.parametrize(
    ("kind", "answer", "output"),
    [
        (None, False, False),
        (None, None, None),
        (str, "42", "42"),
        (int, "42", 42),
        (list[int], "[1, 2]", [1, 2]),
        (Payment, {"amount": 3}, Payment(amount=3)),
        (Payment, '{"amount": 3}', Payment(amount=3)),
    ],
)
def test_a_human_agent_gives_the_answer(kind, answer, output, store):
    agent = HumanAgent("What about ${input}?", output_type=kind)
    [pending] = agent.run_sync("lunch", store=store, run_id="r").pending
    assert (pending.question, pending.kind) == ("What about lunch?", "question")
    assert agent.resume_sync("r", store=store, answers={pending.id: answer}).output == output
    assert agent.resume_sync("r", store=store).output == output


@pytest.mark.parametrize(("answer", "words"), [("soon", "valid dictionary"), ('{"amount": []}', "amount")])
def test_an_answer_of_the_wrong_type_is_refused(answer, words, store):
    agent = HumanAgent("How much?", output_type=Payment)
    [pending] = agent.run_sync(None, store=store, run_id="r").pending
    with pytest.raises(InvalidAnswer, match=words):
        agent.resume_sync("r", store=store, answers={pending.id: answer})
    assert store.info("r").status == "paused"


def test_a_guard_that_asks_grants_its_limit_again(steps, store):
    agent = LoopAgent(steps("add"), until=Fixed(9), guards=[MaxIterations(2, action="ask")])
    result = agent.run_sync(0, store=store, run_id="r")
    assert (result.output, result.pending[0].kind) == (2, "guard")
    result = agent.resume_sync("r", store=store, answers={result.pending[0].id: True})
    assert (result.status, result.output) == ("paused", 4)
    result = agent.resume_sync("r", store=store, answers={result.pending[0].id: False})
    assert (result.status, result.stop_reason, steps) == ("stopped", "max_iterations", {"add": 4})


def test_parallel_branches_share_a_budgets_question(store):
    async def spend(value, ctx):
        ctx.add_usage(Usage(input_tokens=10))

    agent = SequentialAgent([spend, MapAgent(spend, over=range(3))], guards=[Budget(tokens=9, action="ask")])
    result, asked = agent.run_sync(None, store=store, run_id="r"), 0
    while result.pending:
        [pending], asked = result.pending, asked + 1
        result = agent.resume_sync("r", store=store, answers={pending.id: True})
    assert (result.status, result.usage.tokens) == ("completed", 40)
    assert 1 <= asked <= 3


@pytest.mark.anyio
@pytest.mark.parametrize("stored", [False, True])
async def test_questions_can_be_answered_live(stored, steps, store):
    agent = SequentialAgent([HumanAgent("How many?", output_type=int), steps("pay", needs_approval=True)])
    async with agent.stream(None, only=[Question], wait=True, store=store if stored else None) as run:
        async for question in run:
            with pytest.raises(InvalidAnswer):
                run.answer(question.id, "many")
            run.answer(question.id, 4 if question.pending.kind == "question" else True)
    assert (run.result.status, run.result.output) == ("completed", 5)
    if stored:
        assert (await agent.resume(run.run_id, store=store)).output == 5
    assert steps == {"pay": 1}


@pytest.mark.anyio
async def test_a_live_question_can_be_left_for_later(steps, store):
    agent = steps("pay", needs_approval=True)
    async with agent.stream(0, only=[Question], wait=True, store=store) as run:
        async for question in run:
            run.leave_pending(question.id)
    assert run.result.status == "paused"
    assert (await agent.resume(run.run_id, store=store, answers={question.id: True})).output == 1


@pytest.mark.anyio
@pytest.mark.parametrize("live", [False, True])
async def test_waiting_for_a_person_is_not_running_time(live, steps, store, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("loopwright.core.runtime.primitives.Runtime.now", staticmethod(lambda: clock[0]))

    def work(value):
        clock[0] += 100
        return value + 1

    agent = LoopAgent(steps("work", work, needs_approval=True), until=Fixed(5), guards=[Duration(250)])
    if live:
        async with agent.stream(0, only=[Question]) as run:
            async for question in run:
                clock[0] += 86_400
                await anyio.lowlevel.checkpoint()
                run.answer(question.id, True)
        result = run.result
    else:
        result = await agent.run(0, store=store, run_id="r")
        while result.pending:
            clock[0] += 86_400
            result = await agent.resume("r", store=store, answers={result.pending[0].id: True})
    assert (result.stop_reason, result.elapsed, steps) == ("duration", 300, {"work": 3})


def test_an_answer_for_one_run_is_refused_by_any_other(steps, store):
    agent = ParallelAgent([steps("pay", needs_approval=True), steps("log")])
    [meant] = agent.run_sync(5, store=store, run_id="meant").pending
    agent.run_sync(5, store=store, run_id="twin")
    agent.fork_sync("meant", at="parallel/log", store=store, run_id="fork")
    for other in ("twin", "fork"):
        with pytest.raises(InvalidAnswer, match="no question with the id"):
            agent.resume_sync(other, store=store, answers={meant.id: True})
    assert steps["pay"] == 0


def test_an_old_answer_does_not_approve_the_input_that_retry_failed_made(steps, store):
    agent = SequentialAgent([MapAgent(steps("fetch"), continue_on_error=True), steps("pay", len, needs_approval=True)])
    steps.broken.add("fetch")
    [old] = agent.run_sync([1], store=store, run_id="r").pending
    steps.broken.clear()
    [new] = agent.resume_sync("r", store=store, retry_failed=True).pending
    with pytest.raises(InvalidAnswer, match=new.id):
        agent.resume_sync("r", store=store, answers={old.id: True})
    assert steps["pay"] == 0


def test_an_answer_is_not_taken_for_a_reworded_question(store):
    [old] = HumanAgent("Keep the data?").run_sync(store=store, run_id="r").pending
    reworded = HumanAgent("Delete the data?")
    for words in ("changed since it was asked", "no question with the id"):
        with pytest.raises(InvalidAnswer, match=words):
            reworded.resume_sync("r", store=store, answers={old.id: "yes"})
    [new] = reworded.resume_sync("r", store=store).pending
    assert reworded.resume_sync("r", store=store, answers={new.id: "no"}).output == "no"


def test_a_gate_added_later_covers_only_what_is_still_to_run(steps, store):
    def workflow(gated):
        rest = SequentialAgent([steps("pack"), steps("ship")], name="rest", needs_approval=gated)
        return SequentialAgent([steps("pay", needs_approval=gated), rest], name="top")

    steps.broken.add("ship")
    with pytest.raises(RunFailed):
        workflow(False).run_sync(5, store=store, run_id="r")
    steps.broken.clear()
    [pending] = workflow(True).resume_sync("r", store=store).pending
    assert pending.path == "top/rest"
    with pytest.raises(InvalidAnswer, match="an edit would not reach"):
        workflow(True).resume_sync("r", store=store, answers={pending.id: 100})
    assert workflow(True).resume_sync("r", store=store, answers={pending.id: True}).output == 8
