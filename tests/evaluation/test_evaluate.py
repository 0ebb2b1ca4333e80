import dataclasses
import decimal
import json
import logging
import math
import types

import anyio
import numpy
import pydantic
import pytest

from loopwright import (
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
    Usage,
    UsageError,
    WaitAgent,
)
from loopwright.conditions import LlmJudge
from loopwright.evaluation import compare, evaluate, evaluate_sync, load_report, match
from loopwright.guards import Budget, Duration, MaxIterations
from loopwright.testing import FunctionModel, RecordedModel, call

CASES = [{"input": number, "expected": 2 * number} for number in range(10)]


async def double(number, ctx):
    ctx.add_usage(Usage(output_tokens=10))
    return 2 * number


def verdict(met):
    return json.dumps({"reason": "So.", "score": 100 * met, "met": met})


def test_each_case_has_its_output_score_and_cost():
    report = evaluate_sync(double, [*CASES, {"name": "odd one", "input": 1, "expected": 3}])
    assert (report.complete, report.scores["match"].mean, report.usage.tokens) == (True, 10 / 11, 110)
    last = report.cases[-1]
    assert (last.name, last.output, last.scores, last.usage.tokens) == ("odd one", 2, {"match": 0}, 10)
    assert report.scores["match"].interval[0] < 0.7 and last.seconds > 0
    assert str(report).startswith("11 cases: 11 completed.\nmatch: 0.909 (")


@pytest.mark.parametrize("stored", [False, True])
def test_a_case_that_fails_stops_or_pauses_scores_0_and_spoils_no_other(stored, tmp_path):
    async def step(number, ctx):
        ctx.state["seen"] = [*ctx.state.get("seen", []), number]
        assert len(set(ctx.state["seen"])) == 1
        return number if number != 1 else 1 / 0

    ask = FunctionAgent(double, needs_approval="input == 3")
    agent = SequentialAgent([LoopAgent(step, until="output != 2", guards=[MaxIterations(3)]), ask])
    report = evaluate_sync(agent, CASES, scorers=lambda output: True, store=tmp_path / "runs.db" if stored else None)
    found = [(case.index, case.status, case.stop_reason) for case in report.failures]
    assert found == [(1, "failed", None), (2, "stopped", "max_iterations"), (3, "paused", None)]
    assert (report.complete, report.scores["score"].mean, report.cases[2].output) == (True, 0.7, 2)
    assert "Case 1 failed: Failed at eval/1/case/sequential/loop/0/step: ZeroDivisionError" in str(report)


def test_the_agents_own_budget_is_for_each_case():
    agent = LoopAgent(double, until="output > 20", guards=[Budget(tokens=30)])
    report = evaluate_sync(agent, [{"input": 1}, {"input": 8}, {"input": 4}], scorers=lambda output: True)
    assert [case.stop_reason for case in report.cases] == ["budget", "conditional", "conditional"]


@pytest.mark.parametrize("stored", [False, True])
def test_a_stop_ends_every_branch_of_its_case_and_no_other_case(stored, store):
    async def linger(number):
        await anyio.sleep(0.3)
        return number

    late, stopping = [], LoopAgent(double, until="output > 1", guards=[MaxIterations(1)])
    agent = ParallelAgent([stopping, SequentialAgent([linger, lambda number: late.append(number)])])
    report = evaluate_sync(agent, CASES[:2], scorers=lambda output: True, store=store if stored else None)
    assert report.complete and late == [1]
    assert [(it.index, it.status, it.stop_reason) for it in report.failures] == [(0, "stopped", "max_iterations")]


def test_too_many_handoffs_stop_only_their_case():
    def reply(request):
        return "2" if request.messages[0].text == "1" else call(request.tools[0].name)

    agent = LlmAgent(name="one", handoffs=[LlmAgent(name="two", handoffs=["one"])])
    report = evaluate_sync(agent, CASES[:2], model=FunctionModel(reply), concurrency=1)
    assert report.complete and [case.stop_reason for case in report.failures] == ["max_handoffs"]


def test_a_budget_cuts_the_evaluation_short_and_the_same_id_resumes_it(location, caplog):
    calls = []

    async def counted(number, ctx):
        calls.append(number)
        return await double(number, ctx)

    options = {"store": location, "run_id": "first"}
    agent = FunctionAgent(counted, spends=Usage(output_tokens=10))
    short = evaluate_sync(agent, CASES, guards=[Budget(tokens=40)], **options)
    for each in short, load_report("first", store=options["store"]):
        assert (each.complete, each.usage.tokens, each.scores["match"].mean) == (False, 40, 0.4)
        assert "6 unfinished, 4 completed" in each.message and "cut short" in each.message and "budget" in each.message
    with pytest.raises(UsageError, match="not complete"):
        compare(short, short)
    assert evaluate_sync(agent, CASES, guards=[Budget(tokens=70)], **options).usage.tokens == 70
    whole = evaluate_sync(agent, CASES, **options)
    assert (whole.complete, whole.usage.tokens, whole.scores["match"].mean) == (True, 100, 1)
    assert sorted(calls) == list(range(10))
    assert (
        whole.cases[calls[0]] == short.cases[calls[0]]
        and load_report("first", store=options["store"]).cases == whole.cases
    )

    assert evaluate_sync(agent, CASES, **options).cases == whole.cases and len(calls) == 10
    assert "had already run" in caplog.text
    with pytest.raises(UsageError, match="began with other cases"):
        evaluate_sync(agent, CASES[1:], **options)
    agent.run_sync(1, store=options["store"], run_id="plain")
    with pytest.raises(UsageError, match="not an evaluation"):
        evaluate_sync(agent, CASES, store=options["store"], run_id="plain")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"agent": SequentialAgent([LlmAgent(prompt="Say ${input}"), lambda text: text])}, "other prompts"),
        ({"agent": SequentialAgent([LlmAgent(), lambda text: text * 2])}, "other prompts, options or code"),
        ({"model": [FunctionModel(lambda request: "0")] * 2}, "another model"),
        ({"state": {"tone": "dry"}}, "another state"),
    ],
)
def test_a_changed_agent_is_not_given_the_old_ones_scores(change, problem, store):
    def first():
        agent, model = SequentialAgent([LlmAgent(), lambda text: text]), FunctionModel(lambda request: "0")
        return {"agent": agent, "cases": CASES, "model": model, "store": store, "run_id": "first"}

    assert evaluate_sync(**first()).cases == evaluate_sync(**first()).cases
    with pytest.raises(UsageError, match=f"began with {problem}"):
        evaluate_sync(**first() | change)


@pytest.mark.slow
def test_a_changed_scorer_scores_every_case_again_and_asks_no_other_judge_again(location):
    def scored(size, question, **more):
        judge = LlmJudge(question, model=FunctionModel(lambda request: verdict("Yes?" in request.messages[0].text)))
        scorers = {"size": size, "judge": judge}
        report = evaluate_sync(double, CASES, scorers=scorers, store=location, run_id="first", concurrency=1, **more)
        assert load_report("first", store=location).scores == report.scores
        return report.complete, [score.mean for score in report.scores.values()], report.scoring_usage.model_calls

    def small(output):
        return output < 9

    assert scored(lambda output: output < 3, "No?") == (True, [0.2, 0], 10)
    assert scored(small, "No?") == (True, [0.5, 0], 10)
    assert scored(small, "Yes?", guards=[Budget(model_calls=13)])[:2] == (False, [0.3, 0.3])
    assert scored(small, "Yes?") == (True, [0.5, 1], 20)


def test_scores_by_different_scorers_of_one_name_are_not_compared():
    yes = FunctionModel(lambda request: verdict(True))
    twins = [lambda output: output > 1, lambda output: output > 9], [LlmJudge(it, model=yes) for it in ("A?", "B?")]
    for twin in twins:
        one, other = (evaluate_sync(double, CASES, scorers=[scorer, match]) for scorer in twin)
        assert compare(one, other).scorer == "match"
        with pytest.raises(UsageError, match="had other code, or another question"):
            compare(one, evaluate_sync(double, CASES, scorers=twin[1]))


@pytest.mark.parametrize("guard", [Budget(tokens=20, action="ask"), Duration(0.05)])
def test_other_endings_of_the_evaluation_are_not_taken_for_a_cases(guard):
    async def slow(number, ctx):
        await anyio.sleep(60 if number > 1 else 0)
        return await double(number, ctx)

    report = evaluate_sync(slow, CASES, guards=[guard], concurrency=1)
    assert not report.complete and {case.status for case in report.failures} == {"unfinished"}


def test_repeats_share_no_cache_entry_and_no_recorded_reply(tmp_path):
    replies = iter(range(100))
    model = FunctionModel(lambda request: str(next(replies)))
    agent, cases, tape = LlmAgent(cache=True), [{"input": "Pick", "expected": 0}], tmp_path / "tape.jsonl"
    for real in model, None:
        report = evaluate_sync(agent, cases, repeat=3, concurrency=1, model=RecordedModel(tape, model=real))
        assert [(case.repeat, case.output) for case in report.cases] == [(0, "0"), (1, "1"), (2, "2")]


def test_repeating_a_case_does_not_pass_for_more_cases():
    cases = [{"input": number, "expected": 2 * number + number % 2} for number in range(10)]
    assert evaluate_sync(double, cases, repeat=20).scores == evaluate_sync(double, cases).scores


@pytest.mark.parametrize("value", [1.5, -0.1, math.nan, None, "1", [1], ZeroDivisionError("no"), SystemExit(0)])
def test_a_scorers_fault_is_never_a_score_and_mending_it_runs_no_case_again(value, tmp_path):
    def faulty(output, expected):
        if isinstance(value, BaseException) and output == 4:
            raise value
        return value if output == 4 else numpy.True_

    calls, options = [], {"store": tmp_path / "runs.db", "run_id": "first"}
    agent = FunctionAgent(lambda number: calls.append(number) or 2 * number)
    report = evaluate_sync(agent, CASES, scorers={"right": faulty}, **options)
    [case] = report.failures
    assert (report.complete, case.index, case.status, case.scores) == (False, 2, "unscored", {"right": 0})
    assert case.message.startswith("The scorer 'right' failed on 4: ") and "A scorer failed" in report.message
    mended = evaluate_sync(agent, CASES, scorers={"right": match}, **options)
    assert (mended.complete, mended.scores["right"].mean, len(calls)) == (True, 1, 10)


def test_a_judge_scores_and_its_spending_is_apart(tmp_path):
    is_down = True

    def judge(request):
        text = request.messages[0].text
        return "Hm." if is_down and "\n6\n" in text else verdict("\n4\n" in text and "Is 2 doubled 4?" in text)

    scorer = LlmJudge("Is ${input} doubled ${state.expected}?", model=FunctionModel(judge), retries=0)
    options = {"scorers": scorer, "store": tmp_path / "runs.db", "run_id": "first"}
    assert [(case.index, case.status) for case in evaluate_sync(double, CASES, **options).failures] == [(3, "unscored")]
    is_down = False
    report = evaluate_sync(double, CASES, **options)
    assert [case.index for case in report.cases if case.scores["judge"]] == [2] and report.complete
    assert (report.usage.model_calls, report.usage.tokens, report.scoring_usage.model_calls) == (0, 100, 11)


@pytest.mark.anyio
async def test_scorers_may_be_async_and_read_the_input():
    async def halves(output, expected, input):
        return input / output

    report = await evaluate(double, CASES[1:], scorers=[halves, match])
    assert {name: score.mean for name, score in report.scores.items()} == {"halves": 0.5, "match": 1}


@pytest.mark.parametrize(
    "scorer",
    [
        lambda got, wanted: (got, wanted) == (2, 5),
        lambda expected, output: (output, expected) == (2, 5),
        lambda input, got: (input, got) == (1, 2),
        lambda got, /, input, *, expected=None: (input, got, expected) == (1, 2, 5),
        lambda *given: given == (2, 5),
        lambda got, limit=3: (got, limit) == (2, 3),
    ],
)
def test_a_scorers_parameters_get_what_their_names_say(scorer):
    assert evaluate_sync(double, [{"input": 1, "expected": 5}], scorers=scorer).cases[0].scores == {"score": 1}


@pytest.mark.parametrize(
    ("cases", "problem"),
    [
        ([], "holds no cases"),
        ([1, 2], "case 0 .* has no `input`"),
        ([{"imput": 1, "expected": 2}], "Rename 'imput' to `input`"),
        ([{"input": 1, "expcted": 2}], "Rename 'expcted' to `expected`"),
        ([{"input": 1, "answer": 2, "topic": 3}], "Rename one of 'answer', 'topic' to `expected`"),
        ([{"input": 1, "expected": 2}, {"input": 1}], "case 1 .* has no `expected`"),
        ([{"inputs": 1, "expected_output": 2}, {"inputs": 1, "expected_output": None}], "case 1 .* has no `expected`"),
        ([{"input": 1, "expected": 2, "target": 3}], "both `expected` and `target`"),
    ],
)
@pytest.mark.parametrize("scorer", [None, lambda output, expected: output == expected])
def test_doubtful_cases_are_refused(cases, problem, scorer):
    with pytest.raises(UsageError, match=problem):
        evaluate_sync(double, cases, scorers=scorer)


@pytest.mark.parametrize(
    "options",
    [
        {"repeat": 0},
        {"concurrency": 1.5},
        {"scorers": {}},
        {"scorers": "match"},
        {"scorers": lambda a, b, c: 1},
        {"by_iteration": True},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        evaluate_sync(double, CASES, **options)


@pytest.mark.parametrize("guard", [Budget(tokens=20, action="exit"), MaxIterations(2)])
def test_a_limit_on_the_whole_does_not_become_one_on_each_cases_loop(guard):
    with pytest.raises(UsageError, match="limit the whole evaluation"):
        evaluate_sync(LoopAgent(double, max_iterations=3), CASES, guards=[guard])


def test_a_tables_text_and_numbers_do_not_give_a_false_score(tmp_path):
    (file := tmp_path / "cases.csv").write_text("Input,EXPECTED\n21,42\n1,two\n")
    assert evaluate_sync(double, file).scores["match"].mean == 0.5
    [note] = evaluate_sync(double, file, scorers=lambda output, expected: output == expected).notes
    assert "case 0 gave 42 for '42'" in note
    [note] = evaluate_sync(lambda number: {"answer": 2 * number}, CASES).notes
    assert "no output is the same kind of value" in note
    [note] = evaluate_sync(double, [*CASES, {"input": 1, "expected": None}, {"input": 1, "expected": "N/A"}]).notes
    assert "In 2 of the cases that scored 0, `expected` looks like a gap" in note
    file.write_text("input,expected\n21,42\n1,\n")
    with pytest.raises(UsageError, match=r"case 1 .* Its cell is empty"):
        evaluate_sync(double, file)


def test_match_is_equality_as_data():
    class Answer(pydantic.BaseModel):
        value: int

    equal = [("42", 42), (42.0, "42"), (Answer(value=1), {"value": 1}), ((1, 2), [1, 2]), (numpy.ones(2), [1, 1])]
    unequal = [("42", "42.0"), ("a", "A"), (43, "42"), (None, ""), (object(), object()), ("007", 7), (math.nan, None)]
    Other, arrays = dataclasses.make_dataclass("Other", ["value"]), dataclasses.make_dataclass("Arrays", ["value"])
    equal += [("1.10", 1.1), (decimal.Decimal("1.10"), 1.1), ({1, 2}, [2, 1]), ({1: 2}, {"1": 2}), ("True", True)]
    equal += [(numpy.True_, True), (numpy.float32(2), 2), (arrays(numpy.ones(2)), arrays(numpy.ones(2)))]
    unequal += [(True, 1), ("1", True), ({"a": [0]}, {"a": [False]}), (Answer(value=1), {"value": True})]
    unequal += [(math.nan, math.nan), ([math.nan], [math.nan]), ("NaN", math.nan), (numpy.float64("nan"), math.nan)]
    unequal += [(Answer(value=1), Other(1)), (numpy.ones(2), [1, 1, 1]), ("1.10", "1.1"), ({"a": 1}, {"b": 1})]
    assert [match(*pair) for pair in equal + unequal] == [True] * len(equal) + [False] * len(unequal)


def test_the_cases_of_pydantic_evals_and_inspect_are_accepted(caplog):
    case = types.SimpleNamespace(name="one", inputs=1, metadata=None, expected_output=2, evaluators=[])
    with caplog.at_level(logging.WARNING):
        report = evaluate_sync(double, types.SimpleNamespace(cases=[case], evaluators=["EqualsExpected"]))
    assert (report.cases[0].name, report.scores["match"].mean) == ("one", 1) and "are not run" in caplog.text
    assert evaluate_sync(double, [{"id": 7, "input": 1, "target": "2"}]).scores["match"].mean == 1


def test_a_stored_report_opens_without_the_users_classes(tmp_path):
    def stored():
        Secret = dataclasses.make_dataclass("Secret", ["value"])
        evaluate_sync(lambda n: Secret(n), [{"input": 1, "expected": {"value": 1}}], store=store, run_id="first")

    store = tmp_path / "runs.db"
    stored()
    report = load_report("first", store=store)
    assert report.complete and match(report.cases[0].output, {"value": 1})


@pytest.mark.parametrize("agent", [HumanAgent("Well?"), WaitAgent(signal="paid"), WaitAgent(duration="3d")])
def test_a_case_that_would_wait_is_paused_and_the_evaluation_ends(agent, tmp_path):
    report = evaluate_sync(agent, CASES[:2], store=tmp_path / "runs.db")
    assert report.complete and [case.status for case in report.cases] == ["paused"] * 2


def test_a_comparison_is_paired_and_may_be_unclear():
    def graded(bonus, cases):
        return evaluate_sync(lambda n: n / 50 + bonus(n), cases, scorers=lambda output: output)

    cases = [{"input": number} for number in range(40)]
    base, better = graded(lambda n: 0, cases), graded(lambda n: 0.01 + n % 3 / 100, cases[::-1])
    assert better.scores["score"].interval[0] < base.scores["score"].mean
    assert (compare(better, base).verdict, compare(base, better).verdict) == ("better", "worse")
    assert compare(better, base).difference == pytest.approx(0.02, abs=0.001)
    assert compare(graded(lambda n: 0.2 * (n < 4), cases), base).verdict == compare(base, base).verdict == "unclear"
    with pytest.raises(UsageError, match="only 39 of these 39 cases are among the 40"):
        compare(graded(lambda n: 0, cases[1:]), base)
