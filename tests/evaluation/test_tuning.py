import json
import random
import re

import anyio
import pytest

import loopwright
from loopwright import LoopAgent, SampleAgent, SequentialAgent, Usage, UsageError, conditions
from loopwright.accumulators import Best, Collect, Vote
from loopwright.conditions import Consensus, Convergence, Fixed, LlmJudge, Plateau
from loopwright.evaluation import evaluate_sync, load_report
from loopwright.guards import Budget, MaxIterations
from loopwright.testing import FunctionModel
from tests.support.command import write

CASES = [{"input": {"seed": seed}, "expected": "a"} for seed in range(12)]


async def attempt(given, ctx):
    """A seeded draft of uneven cost, which may give no answer."""
    dice = random.Random(f"{given['seed']}/{ctx.loop.iteration}")
    ctx.add_usage(Usage(output_tokens=dice.randint(1, 99)))
    quality = ctx.state["quality"] = dice.random()
    size = given.get("size", 1) * dice.uniform(0.1, 0.4)
    return {"seed": given["seed"], "answer": dice.choice([*"aaabbc", None]), "quality": quality, "size": size}


async def flaky(given, ctx):
    draft = await attempt(given, ctx)
    return draft if draft["quality"] > 0.15 else 1 / 0


async def leaving(given, ctx):
    if (draft := await attempt(given, ctx))["quality"] > 0.85:
        ctx.exit_loop()
    return draft


def reviewer(request):
    quality = float(re.search(r'"quality": ([\d.e-]+)', request.messages[0].text)[1])
    return json.dumps({"reason": "So.", "score": round(100 * quality), "met": quality > 0.55})


JUDGE = LlmJudge("Good?", threshold=90, model=FunctionModel(reviewer))
BEST = Best("quality")
LOOPS = {
    "vote": SampleAgent(attempt, max_iterations=9, accumulator=Vote("answer")),
    "consensus": SampleAgent(flaky, until=Consensus("answer"), max_iterations=9, continue_on_error=True),
    "best sample": SampleAgent(attempt, until=Fixed(6), accumulator=BEST),
    "plateau": LoopAgent(flaky, until=Plateau("state.quality", patience=3, mode="max"), accumulator=BEST),
    "convergence": LoopAgent(attempt, until=Convergence("size", tolerance=1e-4) & "loop.iteration > 2"),
    "accelerated": LoopAgent(
        lambda given: {"seed": given["seed"], "quality": 0.9 * given.get("quality", 0) ** 2 + 0.01 * given["seed"]},
        until=Convergence("quality", tolerance=1e-6),
        accelerate=True,
    ),
    "judge": LoopAgent(attempt, until=[Plateau("quality", patience=2), JUDGE], max_iterations=6),
    "verdicts": LoopAgent(attempt, until=JUDGE, max_iterations=5, accumulator=Best("loop.verdict.score")),
    "exit": LoopAgent(leaving, until=Plateau("quality", patience=3), guards=[MaxIterations(5)]),
    "budget": LoopAgent(attempt, until=Plateau("quality", patience=4), guards=[Budget(tokens=200, action="exit")]),
    "while": LoopAgent(attempt, while_="state.get('quality', 0) < 0.8", max_iterations=5),
    "code": LoopAgent(attempt, until=lambda loop: loop.output["quality"] > 0.8),
    "collect": SampleAgent(attempt, max_iterations=4, accumulator=Collect(), output_mapping="${output[0]}"),
}


def grade(output, expected):
    return (output["quality"] + (output.get("answer") == expected)) / 2


def evaluated(agent, cases=CASES, **options):
    return evaluate_sync(agent, cases, scorers=grade, **options)


def figures(report, unit="tokens"):
    spent = report.usage.tokens if unit == "tokens" else sum(case.iterations for case in report.cases)
    return pytest.approx((report.scores["grade"].mean, spent / len(report.cases)))


@pytest.mark.slow
@pytest.mark.parametrize("name", LOOPS)
def test_every_prediction_equals_a_real_run_under_that_rule(name):
    async def prepare(given, ctx):
        ctx.add_usage(Usage(input_tokens=5))
        return given

    def real(**rule):
        return evaluated(SequentialAgent([prepare, LOOPS[name].model_copy(update=rule)]), by_iteration=bool(not rule))

    report, unit = real(), "iterations" if name == "accelerated" else "tokens"
    advices = [report.tune(loss, shuffle=False, cost=unit) for loss in (0, 0.1, 0.2, 0.9)]
    rules = {rule.python: rule for advice in advices for rule in (advice.rule, advice.current, *advice.frontier)}
    assert len(rules) > 1 and not any("past the recording" in note for note in advices[0].notes)
    for rule in rules.values():
        assert (rule.score, rule.cost) == figures(real(until=rule.until, max_iterations=rule.max_iterations), unit)
    for point in report.by_iteration[1::2]:
        assert (point.scores["grade"].mean, point.tokens) == figures(real(max_iterations=point.iteration))
    assert (report.by_iteration[0].running, report.by_iteration[-1].iteration) == (
        sum(case.iterations > 0 for case in report.cases),
        max(case.iterations for case in report.cases),
    )


@pytest.mark.parametrize(
    ("name", "until"),
    [
        ("vote", Consensus("answer", confidence=0.8) | "loop.usage.tokens > 250"),
        ("vote", lambda loop: loop.accumulated is not None and loop.accumulated["answer"] == "a"),
        ("verdicts", JUDGE.model_copy(update={"threshold": 60})),
        ("verdicts", JUDGE.model_copy(update={"threshold": None}) | "loop.verdict.score > 30"),
        ("judge", [Plateau("quality", patience=1), JUDGE]),
        ("judge", "state.quality > 0.3"),
    ],
)
def test_a_listed_condition_is_predicted_too(name, until):
    advice = evaluated(LOOPS[name]).tune(0.9, until=[until], max_iterations=[], shuffle=False)
    assert advice.rule is not advice.current
    real = evaluated(LOOPS[name].model_copy(update={"until": until}))
    assert (advice.rule.score, advice.rule.cost) == figures(real)


@pytest.mark.slow
def test_samples_that_run_ahead_do_not_blur_each_others_cost():
    async def slow(given, ctx):
        await anyio.sleep(0.002 * (-ctx.loop.iteration % 3))
        return await attempt(given, ctx)

    one, three = (evaluated(LOOPS["vote"].model_copy(update={"body": slow, "concurrency": n})) for n in (1, 3))
    assert three.by_iteration == one.by_iteration and three.tune().frontier == one.tune().frontier
    assert "up to 2" in three.tune().notes[0]


@pytest.mark.slow
def test_the_curve_shows_what_a_loop_had_before_it_timed_out():
    async def stalling(number):
        await anyio.sleep(60 * (number == 2))
        return number + 1

    report = evaluate_sync(LoopAgent(stalling, timeout=0.5), [{"input": 0, "expected": 2}])
    assert [point.scores["match"].mean for point in report.by_iteration] == [0, 1] and report.failures


def test_only_a_full_set_of_samples_is_shuffled():
    reports = {name: evaluated(LOOPS[name]) for name in ("vote", "consensus", "while")}
    differs = [report.tune().frontier != report.tune(shuffle=False).frontier for report in reports.values()]
    assert differs == [True, False, False]


def test_tuning_calls_none_of_the_users_code():
    calls = []
    agent = LoopAgent(
        lambda n: calls.append("step") or n + 1, until=lambda loop: calls.append("until") or loop.output > 2
    )
    report = evaluate_sync(
        agent, [{"input": 0, "expected": 2}] * 3, scorers=lambda a, b: calls.append("score") or a == b
    )
    before = sorted(calls)
    assert [(rule.max_iterations, rule.score) for rule in report.tune().frontier] == [(1, 0), (2, 1)]
    assert sorted(calls) == before == ["score"] * 9 + ["step"] * 9 + ["until"] * 9


def test_a_rule_that_would_run_past_the_recording_is_said_and_not_advised():
    report = evaluated(LOOPS["vote"].model_copy(update={"until": Consensus("answer", confidence=0.8)}))
    advice = report.tune(0, until=[Consensus("answer", confidence=0.99), Plateau("typo")], max_iterations=[2, 50])
    current, stricter, broken = advice.notes[:3]
    assert "confidence=0.8) would have run past" in current and "caps up to 9" in current
    assert re.search(r"0.99\) would have run past the recording in \d+ of 12 cases.*caps up to 2\.", stricter)
    assert "has no 'typo'" in broken and broken.endswith("not tried.")
    assert all(rule.max_iterations == 2 or rule.until.confidence == 0.8 for rule in advice.frontier)
    assert "Too few cases: 12" in advice.notes[3]


@pytest.mark.slow
def test_the_stated_loss_is_not_flattered_by_the_choice():
    """Every iteration is as good as any other, so the true loss of any cap is 0, and the best-looking one is luck."""

    async def coin(seed, ctx):
        return [seed[0], random.Random(f"{seed[0]}/{ctx.loop.iteration}").random()]

    stated, seeming = [], []
    for trial in range(30):
        cases = [{"input": [f"{trial}/{number}"]} for number in range(20)]
        advice = evaluate_sync(LoopAgent(coin, max_iterations=6), cases, scorers=second).tune(0.02)
        stated.append(advice.loss)
        seeming.append(advice.current.score - advice.rule.score)
    assert sum(seeming) / 30 < sum(stated) / 30 - 0.01


async def second(output):
    return output[1]


@pytest.mark.parametrize(
    ("agent", "options", "problem"),
    [
        (SequentialAgent([LOOPS["vote"], lambda output: output]), {}, "not a LoopAgent or a SampleAgent"),
        (LOOPS["while"].model_copy(update={"output_mapping": "${state}"}), {}, "reads more than `output`"),
        (LOOPS["vote"], {"by_iteration": False}, "were not scored"),
        (LOOPS["vote"], {"guards": [Budget(tokens=900)]}, "not complete"),
        (LOOPS["while"], {"scorers": JUDGE}, "by_iteration=True"),
        (LoopAgent(lambda n: 1 / 0), {}, "no case finished an iteration"),
        (
            LOOPS["convergence"],
            {"scorers": lambda output: output["size"] < 0.01 or 1 / 0},
            "earlier iteration of case 0",
        ),
    ],
)
def test_what_cannot_be_tuned_is_refused(agent, options, problem):
    report = evaluate_sync(agent, CASES, **{"scorers": grade} | options)
    for use in (lambda: report.by_iteration, report.tune):
        with pytest.raises(UsageError, match=problem):
            use()


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("while", {"until": [Consensus()]}, "use a SampleAgent"),
        ("while", {"max_loss": 3}, "max_loss"),
        ("while", {"max_iterations": [0]}, "whole numbers"),
        ("while", {"cost": "usd"}, "no cost in 'usd'"),
        ("while", {"scorer": "grde"}, "Did you mean 'grade'"),
        ("consensus", {"until": ["loop.iteration > 1"]}, "pick its output in another way"),
    ],
)
def test_bad_options_are_refused(name, options, problem):
    with pytest.raises(UsageError, match=problem):
        evaluated(LOOPS[name]).tune(**options)


def test_a_judge_scores_iterations_only_when_asked_and_each_output_once():
    agent = LoopAgent(lambda draft: {"quality": min(draft["quality"] + 0.5, 1.0)}, max_iterations=5)
    report = evaluate_sync(agent, [{"input": {"quality": 0}}], scorers=JUDGE, by_iteration=True)
    assert [point.scores["judge"].mean for point in report.by_iteration] == [0, 1, 1, 1, 1]
    assert report.scoring_usage.model_calls == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vote", "judge", "verdicts", "exit"])
def test_an_evaluation_that_was_stopped_again_and_again_tunes_the_same(name, tmp_path):
    agent, store = LOOPS[name], tmp_path / "runs.db"
    agent = agent.model_copy(update={"checkpoint_interval": 1}) if name != "vote" else agent
    whole, limit, report = evaluated(agent, CASES[:4]), 0, None
    while report is None or not report.complete:
        limit += whole.usage.tokens // 7
        report = evaluated(agent, CASES[:4], store=store, run_id="first", guards=[Budget(tokens=limit)], concurrency=2)
    for each in report, load_report("first", store=store):
        assert (each.by_iteration, each.tune(0.2), each.usage) == (whole.by_iteration, whole.tune(0.2), whole.usage)
    with pytest.raises(UsageError, match="agent"):
        each.tune().until  # noqa: B018
    listed = {"until": [agent.until | "output.quality > 0.5" if agent.until is not None else "output.quality > 0.5"]}
    assert load_report("first", store=store, agent=agent).tune(0.2, **listed) == whole.tune(0.2, **listed)


@pytest.mark.parametrize(
    "until",
    [
        "{type: convergence, metric: steps.py:size, tolerance: 1e-9}",
        """[{type: convergence, tolerance: 1e-9, method: relative}, "str(output) == 'a: \\"b\\" #'"]""",
        "steps.py:is_small",
    ],
)
def test_the_printed_rule_can_be_pasted(until, tmp_path):
    head = "type: loop\nbody: steps.py:step\n"
    steps = """
        def step(x): return (x + 1) / 2
        def size(loop): return loop.output
        def is_small(loop): return loop.iteration > 20
    """
    agent = loopwright.load(write(tmp_path, {"loop.yaml": f"{head}until: {until}\n", "steps.py": steps}))
    cases = [{"input": 1 + 3**power} for power in range(9)]
    advice = evaluate_sync(agent, cases, scorers=lambda output: output < 1.01).tune()
    python, yaml = re.search(r"In Python:\n(.*)\nIn YAML:\n((?:  .*\n)+)", str(advice)).groups()
    assert advice.saving > 0 and ("until" in python) == ("{" in until)

    names = {**vars(conditions), "size": getattr(agent.until, "metric", None)}
    from_python = agent.model_copy(update=eval(f"dict({python})", names))
    kept = "" if "until" in yaml else f"until: {until}\n"
    from_yaml = loopwright.load(write(tmp_path, {"loop.yaml": head + kept + yaml.replace("  ", "")}))
    for pasted in from_python, from_yaml:
        assert sum(pasted.run_sync(case["input"]).iterations for case in cases) / 9 == pytest.approx(advice.rule.cost)
