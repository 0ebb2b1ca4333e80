"""Samples count in the order that they started, however they overlap, pause or crash."""

import itertools
import random
import re

import anyio
import pytest

from loopwright import (
    Context,
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    RunFailed,
    SampleAgent,
    SequentialAgent,
    Usage,
)
from loopwright.accumulators import Best, Collect
from loopwright.conditions import Consensus, Fixed, LlmJudge, Plateau
from loopwright.core.runtime import engine
from loopwright.guards import Budget, Duration
from loopwright.testing import FunctionModel
from tests.support.tape import TapedStore, run_in_virtual_time

pytestmark = pytest.mark.anyio
WIDTHS = [1, 2, 5, 40]


class Script:
    """Sample n gives letter n of `answers`: `!` fails, `-` is no answer, `.` exits and `~` never ends."""

    def __init__(self, answers, seed=0):
        self.answers, self.ran = answers, []
        self.delays = [random.Random(f"{seed}/{n}").random() / 200 for n in range(len(answers))]


async def draw(question, ctx: Context):
    script, number = ctx.deps, ctx.loop.iteration
    script.ran.append(number)
    answer = script.answers[number]
    ctx.add_usage(Usage(output_tokens=1))
    ctx.state["seen"] = [*ctx.state.get("seen", []), number]
    await anyio.sleep(3600 if answer == "~" else script.delays[number])
    if answer == "!":
        raise ValueError(f"sample {number} broke")
    output = {"answer": None if answer == "-" else answer, "number": number, "hint": ctx.state.get("hint")}
    if answer == ".":
        ctx.exit_loop()
    return output


def voting(width, limit, **options):
    return SampleAgent(draw, until=Consensus("answer"), max_iterations=limit, concurrency=width, **options)


def essence(result):
    errors = [(error.index, error.message) for error in result.errors]
    return result.output, result.evidence, result.iterations, result.stop_reason, result.message, result.state, errors


@pytest.mark.parametrize("seed", range(8))
async def test_the_result_is_the_same_at_any_concurrency(seed):
    answers = random.Random(seed).choices("aaaabb-!", k=16)
    agents = [voting(width, 16, continue_on_error=True) for width in WIDTHS]
    first, *others = [await agent.run("q", deps=Script(answers, seed)) for agent in agents]
    assert all(essence(other) == essence(first) for other in others)
    counted = answers[: first.iterations]
    assert first.evidence["votes"] == {letter: counted.count(letter) for letter in "ab" if letter in counted}
    assert [error.index for error in first.errors] == [n for n, letter in enumerate(counted) if letter == "!"]
    assert first.usage.output_tokens == first.iterations


@pytest.mark.parametrize("width", WIDTHS)
async def test_only_the_returned_samples_writes_land(width):
    result = await voting(width, 9).run("q", state={"seen": ["start"]}, deps=Script("baaaaaaaa"))
    assert (result.output["number"], result.state) == (1, {"seen": ["start", 1]})
    for accumulator, state in [(Best("output.number % 3"), {"seen": [2]}), (None, {"seen": [3]}), (Collect(), {})]:
        agent = SampleAgent(draw, until=Fixed(4), accumulator=accumulator, concurrency=width)
        assert (await agent.run("q", deps=Script("abcd"))).state == state


async def test_each_sample_owns_its_input():
    def grow(items):
        items.append(1)
        return items

    result = await SampleAgent(grow, max_iterations=3, accumulator=Collect(), concurrency=2).run([0])
    assert result.output == [[0, 1]] * 3


async def test_samples_overlap_up_to_the_concurrency():
    running, peak, full = 0, 0, anyio.Event()

    async def wait(_):
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        if running == 3:
            full.set()
        await full.wait()
        running -= 1

    with anyio.fail_after(20):
        await SampleAgent(wait, max_iterations=9, concurrency=3).run(0)
    assert peak == 3


async def test_samples_share_no_cache_entry(store):
    count = itertools.count()
    step = FunctionAgent(lambda _: next(count), cache=True)
    agent = SampleAgent(step, max_iterations=3, accumulator=Collect())
    assert (await agent.run("q", store=store)).output == [0, 1, 2]


@pytest.mark.parametrize("width", WIDTHS)
async def test_a_failure_counts_only_before_the_stop(width):
    result = await voting(width, 8).run("q", deps=Script("aaaa!!!!"))
    assert (result.status, result.iterations, result.errors) == ("completed", 4, [])
    with pytest.raises(RunFailed, match="sample 2 broke"):
        await voting(width, 8).run("q", deps=Script("aa!!aaaa"))


@pytest.mark.parametrize("stored", [False, True])
async def test_samples_running_at_the_stop_are_cancelled_and_their_spending_counts(stored, store):
    script, options = Script("aaaa~~~~"), {"store": store} if stored else {}
    with anyio.fail_after(20):
        result = await voting(8, 8).run("q", deps=script, **options)
    assert (result.iterations, len(script.ran), result.usage.output_tokens) == (4, 8, 8)
    assert result.loops["sample"].usage.output_tokens == 8
    if stored:
        again = await voting(8, 8).resume(result.run_id, deps=(script := Script("")), store=store)
        assert (essence(again), again.usage, script.ran) == (essence(result), result.usage, [])


@pytest.mark.parametrize("answers", ["----", "!!!!", "-!-!"])
async def test_with_no_votes_the_step_fails(answers):
    with pytest.raises(RunFailed, match=r"no votes|broke"):
        await voting(2, 4, continue_on_error=True).run("q", deps=Script(answers))


@pytest.mark.parametrize("answers", ["abba-", "abba!"])
@pytest.mark.parametrize("cap", [{"max_iterations": 5}, {"until": Consensus("answer") | Fixed(5)}])
async def test_at_the_cap_the_result_says_that_there_was_no_consensus(cap, answers):
    agent = SampleAgent(draw, **{"until": Consensus("answer"), **cap}, continue_on_error=True)
    result = await agent.run("q", deps=Script(answers))
    assert 'No consensus was reached: the votes are 2 for "a", 2 for "b".' in result.message
    assert (result.output["number"], result.evidence["confidence"]) == (0, 0.5)


@pytest.mark.parametrize("width", WIDTHS)
async def test_exit_loop_counts_in_order(width):
    result = await voting(width, 8).run("q", deps=Script("abb.aaaa"))
    assert (result.stop_reason, result.iterations, result.output["number"]) == ("exit", 4, 1)
    assert result.evidence["votes"] == {"b": 2, "a": 1, ".": 1}
    assert (await voting(width, 8).run("q", deps=Script("aaaa...."))).stop_reason == "consensus"


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("action", ["stop", "exit"])
async def test_a_budget_holds_at_any_concurrency(width, action, monkeypatch):
    monkeypatch.setattr(engine, "TIME_SLICE", 60)  # a busy machine would decide which samples get the budget
    step = FunctionAgent(draw, spends=Usage(output_tokens=1))
    guards = [Budget(tokens=5, action=action)]
    agent = SampleAgent(step, until=Consensus("answer"), max_iterations=20, concurrency=width, guards=guards)
    result = await agent.run("q", deps=Script("ab" * 10))
    assert (result.stop_reason, result.usage.output_tokens, result.iterations) == ("budget", 5, 5)
    assert (result.output["answer"], result.evidence["votes"]) == ("a", {"a": 3, "b": 2})


def test_a_deadline_keeps_the_votes_so_far():
    async def check():
        result = await voting(3, 6, guards=[Duration(5, action="exit")]).run("q", deps=Script("abb~aa"))
        assert (result.iterations, result.output["number"], result.state) == (3, 1, {"seen": [1]})

    run_in_virtual_time(check)


@pytest.mark.parametrize("order", [0, -1])
@pytest.mark.parametrize("width", [1, 3, 6])
async def test_questions_are_answered_in_any_order_and_asked_once(store, width, order):
    agent = SampleAgent(HumanAgent("Which?"), until=Consensus(), max_iterations=6, concurrency=width)
    result, answered = await agent.run("q", store=store), []
    assert len(result.pending) == width
    while result.status == "paused":
        question = result.pending[order]
        assert question.path not in answered
        answered.append(question.path)
        result = await agent.resume(result.run_id, store=store, answers={question.id: "a"})
    assert (result.output, result.iterations, result.pending) == ("a", 4, [])


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("width", [1, 3, 12])
@pytest.mark.parametrize("answers", ["ba!a-aaaaa!b", "abab!-ababab", "abb.aaaaaaaa"])
def test_a_crash_after_any_record_resumes_to_the_same_stop(tmp_path, answers, width, compact):
    agent = SequentialAgent([voting(width, 12, continue_on_error=True), lambda output: [output]])

    async def check():
        with TapedStore(tmp_path / "runs.db", compact=compact) as store:
            expected = await agent.run("q", store=store, run_id="run", deps=Script(answers))
            whole = store.tape
            for cut in range(1, len(whole) + 1):
                await store.crash_after("run", whole[:cut])
                done = [r.address for r in store.records("run") if r.kind == "done" and r.agent.endswith("draw")]
                result = await agent.resume("run", store=store, deps=(script := Script(answers, cut)))
                assert essence(result) == essence(expected)
                assert not {int(address.split("/")[-2]) for address in done}.intersection(script.ran)
                assert result.usage.output_tokens >= len(done) + len(script.ran)

    run_in_virtual_time(check)


@pytest.mark.parametrize("width", WIDTHS)
async def test_a_fork_draws_a_sample_again_and_counts_afresh(store, width):
    agent = voting(width, 9)
    first = await agent.run("q", store=store, deps=Script("aaaaaaaaa"))
    script = Script("?baaaaaaa")
    fork = await agent.fork(first.run_id, at="sample/1", store=store, deps=script)
    assert (fork.iterations, fork.evidence["votes"]) == (7, {"a": 6, "b": 1})
    assert not {0, 2, 3}.intersection(script.ran)


@pytest.mark.parametrize("width", WIDTHS)
async def test_a_forks_change_to_the_state_reaches_its_sample(store, width):
    agent = SampleAgent(draw, max_iterations=3, accumulator=Collect(), concurrency=width)
    first = await agent.run("q", store=store, deps=Script("abc"))
    fork = await agent.fork(first.run_id, at="sample/1", state={"hint": 7}, store=store, deps=Script("xyz"))
    assert [(output["answer"], output["hint"]) for output in fork.output] == [("a", None), ("y", 7), ("c", None)]


@pytest.mark.parametrize("width", WIDTHS)
async def test_retry_failed_gives_the_result_of_a_run_that_never_failed(store, width):
    agent = voting(width, 12, continue_on_error=True)
    first = await agent.run("q", store=store, deps=Script("a!aaaaaaaaaa"))
    answers = "abaaaaaaaaaa"
    script = Script(answers)
    result = await agent.resume(first.run_id, store=store, retry_failed=True, deps=script)
    assert essence(result) == essence(await agent.run("q", deps=Script(answers)))
    assert not {0, 2, 3, 4}.intersection(script.ran)


@pytest.mark.parametrize("width", WIDTHS)
async def test_a_failed_run_resumes_at_the_sample_that_failed(store, width):
    with pytest.raises(RunFailed):
        await voting(width, 6).run("q", store=store, run_id="run", deps=Script("aa!aaa"))
    result = await voting(width, 6).resume("run", store=store, deps=(script := Script("aaaaaa")))
    assert (result.iterations, min(script.ran)) == (4, 2)


async def test_it_works_inside_another_loop_and_around_one(store):
    inner = LoopAgent(lambda n: n + 1, until=Fixed(2))
    agent = LoopAgent(SampleAgent(inner, until=Consensus(), concurrency=3), until=Fixed(2))
    result = await agent.run(0, store=store)
    assert (result.output, result.loops["loop/sample"].evidence["votes"]) == (4, {"4": 4})


async def criticise(request):
    """Score a sample by its answer, a digit, and take an hour over a 0."""
    score = 10 * int(re.search(r'"answer": "(\d)"', request.messages[0].text)[1])
    await anyio.sleep(0 if score else 3600)
    return {"reason": "So.", "score": score, "met": score > 80}


CRITIC = FunctionModel(criticise)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 4])
def test_the_best_draft_by_a_judge_survives_a_crash_after_any_record(tmp_path, width):
    best = Best("loop.verdict.score")
    agent = SampleAgent(draw, until=LlmJudge("Good?"), max_iterations=4, accumulator=best, concurrency=width)

    async def check():
        with TapedStore(tmp_path / "runs.db") as store:
            expected = await agent.run("q", store=store, run_id="run", deps=Script("3715"), model=CRITIC)
            assert (expected.output["answer"], expected.state, expected.usage.model_calls) == ("7", {"seen": [1]}, 4)
            for cut in range(1, len(whole := store.tape) + 1):
                await store.crash_after("run", whole[:cut])
                result = await agent.resume("run", store=store, deps=Script("3715", cut), model=CRITIC)
                assert essence(result) == essence(expected)

    run_in_virtual_time(check)


def test_a_sample_that_a_deadline_undoes_leaves_no_writes():
    until = LlmJudge("Good?", timeout=None) | Plateau("loop.verdict.score")
    agent = SampleAgent(draw, until=until, max_iterations=3, guards=[Duration(5, action="exit")])

    async def check():
        result = await agent.run("q", deps=Script("305"), model=CRITIC)
        assert (result.iterations, result.output["number"], result.state) == (1, 0, {"seen": [0]})

    run_in_virtual_time(check)


@pytest.mark.parametrize("width", [1, 4])
def test_a_handled_failure_resumes_to_the_same_result(tmp_path, width):
    agent = voting(width, 6, fallback=lambda _: "gave up")

    async def check():
        with TapedStore(tmp_path / "runs.db") as store:
            expected = await agent.run("q", store=store, run_id="run", deps=Script("aa!a~a"))
            assert (expected.output, expected.state) == ("gave up", {})
            for cut in range(1, len(whole := store.tape) + 1):
                await store.crash_after("run", whole[:cut])
                result = await agent.resume("run", store=store, deps=Script("aa!a~a", cut))
                assert essence(result) == essence(expected)
            assert result.usage == expected.usage

    run_in_virtual_time(check)


async def test_a_cancelled_sample_that_has_not_reported_costs_what_it_declares():
    cost, started = Usage(usd=1, model_calls=1), []

    async def pay(_, ctx):
        started.append(ctx.loop.iteration)
        await anyio.sleep(0.01 if ctx.loop.iteration < 4 else 3600)
        ctx.add_usage(cost)
        return "a"

    result = await SampleAgent(FunctionAgent(pay, spends=cost), until=Consensus(), concurrency=8).run("q")
    assert result.usage.usd == len(started) > result.iterations == 4


@pytest.mark.parametrize("width", [1, 6])
@pytest.mark.parametrize(("approved", "ending"), [(4, ("completed", "consensus", 4)), (2, ("stopped", "denied", 2))])
async def test_a_denial_counts_in_its_samples_turn(store, width, approved, ending):
    body = FunctionAgent(lambda _: "a", needs_approval=True)
    agent = SampleAgent(body, until=Consensus(), max_iterations=9, concurrency=width)
    result = await agent.run("q", store=store)
    while result.status == "paused":
        answers = {asked.id: int(asked.path.split("/")[1]) < approved for asked in result.pending}
        result = await agent.resume(result.run_id, store=store, answers=answers)
    assert (result.status, result.stop_reason, result.iterations, result.pending) == (*ending, [])
