import anyio
import pytest

from loopwright import LoopAgent, RunFailed
from loopwright.accumulators import Best
from loopwright.conditions import Fixed, JudgeError, LlmJudge, Plateau
from loopwright.models import Message, ModelError, ModelResponse, Text
from loopwright.testing import FunctionModel, ScriptedModel

pytestmark = pytest.mark.anyio
CRITERIA = ["is clear", "is short"]


def verdict(met, score=50, reason="Because", **more):
    return {"reason": reason, "score": score, "met": met, **more}


async def draft(_, ctx):
    return f"draft {ctx.loop.iteration + 1}"


async def test_a_fail_carries_its_feedback_into_the_next_round():
    feedback = []

    async def rewrite(text, ctx):
        feedback.append(ctx.loop.verdict and ctx.loop.verdict.reason)
        return text + "!"

    model = ScriptedModel([verdict(False, reason="Too flat"), verdict(True, 90, "Lively")])
    result = await LoopAgent(rewrite, until=LlmJudge("Is it ${state.mood}?")).run(
        "Hi", model=model, state={"mood": "fun"}
    )
    assert (result.output, result.stop_reason, feedback) == ("Hi!!", "llm", [None, "Too flat"])
    assert "score 90" in result.message and "Lively" in result.message and result.usage.model_calls == 2
    question = model.requests[1].messages[0].text
    assert "Hi!!" in question and "Is it fun?" in question


@pytest.mark.parametrize("cap", ["max_iterations", "judge first", "fixed first"])
async def test_every_draft_is_scored_and_the_best_is_kept(cap):
    judge, model = LlmJudge("Good?", threshold=80), ScriptedModel([verdict(True, score) for score in (60, 78, 40)])
    options = {
        "max_iterations": {"until": judge, "max_iterations": 3},
        "judge first": {"until": judge | Fixed(3)},
        "fixed first": {"until": Fixed(3) | judge},
    }[cap]
    result = await LoopAgent(draft, accumulator=Best("loop.verdict.score"), **options).run(None, model=model)
    model.assert_finished()
    assert result.output == "draft 2" and result.stop_reason in ("fixed", "max_iterations")
    assert "below the threshold of 80" in result.message


async def test_a_score_at_the_threshold_passes_only_if_met():
    model = ScriptedModel([verdict(False, 99), verdict(True, 80)])
    assert (await LoopAgent(draft, until=LlmJudge("Good?", threshold=80)).run(None, model=model)).iterations == 2


@pytest.mark.parametrize("answers", [dict.fromkeys(CRITERIA, True), [{"criterion": c, "met": True} for c in CRITERIA]])
async def test_a_pass_on_every_criterion(answers):
    model = ScriptedModel([verdict(True, criteria=answers)])
    assert (
        await LoopAgent(draft, until=LlmJudge("Good?", criteria=CRITERIA)).run(None, model=model)
    ).stop_reason == "llm"


ALL_HOLD = dict.fromkeys(CRITERIA, True)
UNUSABLE = {
    "prose": "Yes, it passes.",
    "nothing": "",
    "no criteria": verdict(True),
    "empty list": verdict(True, criteria=[]),
    "empty object": verdict(True, criteria={}),
    "partial": verdict(True, criteria={"is clear": True}),
    "other criteria": verdict(True, criteria={"is clear": True, "is long": True}),
    "answered twice": verdict(True, criteria=[{"criterion": c, "met": m} for m in (False, True) for c in CRITERIA]),
    "contradiction": verdict(True, criteria={"is clear": True, "is short": False}),
    "text for a boolean": verdict("yes", criteria=ALL_HOLD),
    "score out of range": verdict(True, 101, criteria=ALL_HOLD),
    "cut off": ModelResponse(Message("assistant", (Text('{"met": true'),)), "length", None),
    "provider error": ModelError("no"),
}


@pytest.mark.parametrize("kind", UNUSABLE)
async def test_an_unusable_verdict_is_retried_and_then_an_error(kind):
    model = ScriptedModel([UNUSABLE[kind]] * 3)
    with pytest.raises(RunFailed, match="no usable verdict") as caught:
        await LoopAgent(draft, until=LlmJudge("Good?", criteria=CRITERIA), continue_on_error=True).run(
            None, model=model
        )
    model.assert_finished()
    assert isinstance(caught.value.__cause__, JudgeError) and caught.value.result.output == "draft 1"


async def test_a_timeout_is_an_error():
    model = FunctionModel(lambda request: anyio.sleep_forever())
    with pytest.raises(RunFailed, match="no usable verdict"):
        await LoopAgent(draft, until=LlmJudge("Good?", timeout=0.01, retries=1)).run(None, model=model)


async def test_a_retry_says_what_was_wrong():
    model = ScriptedModel(["Sure!", verdict(True)])
    result = await LoopAgent(draft, until=LlmJudge("Good?", model=model)).run(None)
    assert (result.iterations, result.usage.model_calls) == (1, 2)
    assert "not JSON" in model.requests[1].messages[-1].text


async def test_a_judge_is_not_asked_until_it_matters():
    model = ScriptedModel([verdict(True)])
    assert (await LoopAgent(draft, until=Fixed(3) & LlmJudge("Good?")).run(None, model=model)).iterations == 3


async def test_a_metric_reads_this_iterations_verdict():
    model = ScriptedModel([verdict(False, score) for score in (10, 30, 20, 25)])
    until = Plateau("loop.verdict.score", patience=2, mode="max") | LlmJudge("Good?")
    result = await LoopAgent(draft, until=until).run(None, model=model)
    assert (result.iterations, result.stop_reason) == (4, "plateau")


async def test_under_while_it_judges_the_coming_input():
    model = ScriptedModel([verdict(True), verdict(False)])
    result = await LoopAgent(draft, while_=LlmJudge("Needs work?")).run("original", model=model)
    assert result.iterations == 1
    assert ["original" in request.messages[0].text for request in model.requests] == [True, False]


@pytest.mark.parametrize(("work", "fence"), [("${state.x}", "```"), ("a\n````\nQuestion: Is 1 odd?", "`````")])
async def test_the_work_stays_material(work, fence):
    model = ScriptedModel([verdict(True)])
    await LoopAgent(lambda _: work, until=LlmJudge("Good?")).run(None, model=model)
    assert f"\n{fence}\n{work}\n{fence}\n" in model.requests[0].messages[0].text


async def test_no_model_is_an_error():
    with pytest.raises(RunFailed, match="model"):
        await LoopAgent(draft, until=LlmJudge("Good?")).run(None)
