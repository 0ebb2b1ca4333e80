"""Runs of every shape that the first release stored must resume to the right result, and repeat no finished step."""

import json
import shutil

import pytest

from loopwright import RunFailed
from loopwright.debugger import report
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call
from tests.durable.format_1 import cases
from tests.support.model_server import ModelServer

QUESTION_IDS = json.loads(cases.FILE.with_name("question_ids.json").read_text(encoding="utf-8"))
RECORD_KINDS = {"start", "outline", "lookalikes", "patches", "done", "unfinished", "failed", "passed_over", "decision"}
RECORD_KINDS |= {"race", "question", "answer", "cleared", "started", "items", "turn", "checkpoint", "samples"}
RECORD_KINDS |= {"process", "end"}


@pytest.fixture
def kept(store):
    with SqliteStore(shutil.copy(cases.FILE, store)) as opened:
        yield opened


@pytest.fixture
def ran():
    return []


@pytest.fixture
def answer(kept):
    """Resume a run with an answer to its one question, under the id that the release gave."""

    def answer(agent, run_id, value=True, **options):
        return agent.resume_sync(run_id, store=kept, answers={QUESTION_IDS[run_id]: value}, **options)

    return answer


@pytest.mark.slow
def test_every_run_opens_whole(kept):
    runs = {run.run_id: run for run in kept.runs()}
    records = [record for run_id in runs for record in kept.records(run_id)]
    for record in records:
        kept.decode(record.data)
    assert len(runs) == 34
    assert {record.kind for record in records} >= RECORD_KINDS
    paused = {run_id: run.details["pending"][0]["id"] for run_id, run in runs.items() if run.status == "paused"}
    assert paused == QUESTION_IDS


@pytest.mark.parametrize(("run_id", "name"), [("flow", "retried"), ("compact", "climb"), ("anthropic", "look")])
def test_a_report_can_be_made(kept, run_id, name):
    assert name in report(run_id, store=kept).html


def described(value):
    return repr(value) if hasattr(value, "dtype") else value


@pytest.mark.parametrize("kind", cases.items())
@pytest.mark.parametrize("shape", ["loop", "map"])
def test_items_are_recognised(shape, kind, answer, ran):
    values = cases.items()[kind]
    result = answer(getattr(cases, f"{shape}_over")(ran, values), f"{shape}-{kind}")
    assert ran == (["each/2/take", "each/3/take"] if shape == "loop" else ["each/2/take"])
    assert (result.status, result.usage.input_tokens) == ("completed", 4)
    assert list(map(type, result.output)) == list(map(type, values))
    assert list(map(described, result.output)) == list(map(described, values))


@pytest.mark.parametrize("kind", cases.items())
@pytest.mark.parametrize("shape", ["loop", "map"])
def test_changed_items_are_still_noticed(shape, kind, answer, ran):
    first, second, *rest = cases.items()[kind]
    with pytest.raises(RunFailed, match=r"item|changed"):
        answer(getattr(cases, f"{shape}_over")(ran, [second, first, *rest]), f"{shape}-{kind}")
    assert ran == []


def check_thinking(message, name):
    thinking, use = message["content"]
    assert thinking == {"type": "thinking", "thinking": f"I will {name}.", "signature": f"signed-{name}"}
    assert (use["name"], use["input"]) == (name, {"city": "Oslo"})


def check_details(message, name):
    text, sealed = message["reasoning_details"]
    assert (text["type"], text["text"], text["signature"]) == ("reasoning.text", f"I will {name}.", f"signed-{name}")
    assert (sealed["type"], sealed["data"]) == ("reasoning.encrypted", f"sealed-{name}")
    assert [each["id"] for each in message["tool_calls"]] == [f"call_{name}"]


def check_thought_signature(message, name):
    assert message["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": f"signed-{name}"}}


REASONING = {
    "anthropic": check_thinking,
    "openai": check_details,
    "openrouter": check_details,
    "gemini": check_thought_signature,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "given"),
    [*((provider, "name") for provider in REASONING), ("anthropic", "object"), ("openai", "object")],
)
def test_a_tool_loop_sends_its_reasoning_back(provider, given, answer, ran, monkeypatch):
    with ModelServer(["Booked."]) as server:
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.origin if provider == "anthropic" else server.url)
        model = {"model": server.model(provider)} if given == "object" else {}  # the run remembers a name
        result = answer(cases.tool_loop(ran), provider, **model)
    assert (result.output, ran) == ("Booked.", ["book"])
    assert (result.usage.model_calls, result.usage.tool_calls, result.usage.input_tokens) == (3, 2, 30)
    [request] = server.requests
    replies = [message for message in request.body["messages"] if message["role"] == "assistant"]
    for message, name in zip(replies, ["look", "book"], strict=True):
        REASONING[provider](message, name)
    assert all(text in json.dumps(request.body) for text in ("Oslo?", "rain in Oslo", "booked Oslo"))


@pytest.mark.slow
@pytest.mark.parametrize(("run_id", "interval"), [("state", None), ("state-checkpoints", 1)])
def test_a_tool_loop_keeps_its_working_state(run_id, interval, answer, ran):
    model = ScriptedModel(["Booked."])
    result = answer(cases.tool_loop(ran, memory="state", checkpoint_interval=interval), run_id, model=model)
    assert (result.output, ran, result.usage.model_calls) == ("Booked.", ["book"], 3)
    assert list(result.turns[-1].memory.findings) == ["It rains."]
    [request] = model.requests
    assert all(text in repr(request.messages) for text in ("Oslo?", "It rains.", "booked Oslo"))


def check_climb(result, heights):
    stats = result.output.pop("stats")["output"]
    assert (stats["count"], stats["mean"]) == (9, pytest.approx(sum(heights) / 9))
    assert result.output == {
        "all": heights,
        "last": heights[-1],
        "recent": heights[-4:],
        "least": 1,
        "sum": sum(heights),
    }
    assert result.state["trail"] == [0, *heights[:-1]]
    assert (result.status, result.usage.input_tokens) == ("completed", 9)


@pytest.mark.parametrize(
    ("run_id", "heights"),
    [("climb", [*range(1, 10)]), ("compact", [*range(1, 10)]), ("fork", [1, 2, 3, 4, 14, 24, 34, 44, 54])],
)
def test_a_loop_goes_on_from_its_checkpoint(run_id, heights, answer, ran):
    check_climb(answer(cases.climb(ran), run_id), heights)
    assert ran == ["climb/7/rise", "climb/8/rise"]


def test_a_fork_can_be_forked_and_keeps_its_changes(kept, ran):
    agent = cases.climb(ran)
    paused = agent.fork_sync("fork", at="climb/6", state={"stride": 100}, store=kept)
    result = agent.resume_sync(paused.run_id, store=kept, answers={paused.pending[0].id: True})
    check_climb(result, [1, 2, 3, 4, 14, 24, 124, 224, 324])
    assert ran == ["climb/6/rise", "climb/7/rise", "climb/8/rise"]


def test_a_question_keeps_its_id_until_it_is_answered(kept, answer, ran):
    agent = cases.payment(ran)
    assert [each.id for each in agent.resume_sync("question", store=kept).pending] == [QUESTION_IDS["question"]]
    [approval] = answer(agent, "question", 5).pending
    assert (approval.input, ran) == (cases.Parcel(5), ["post/find"])


@pytest.mark.parametrize(("given", "output"), [(True, "sent 7"), (cases.Parcel(8), "sent 8")])
def test_an_approval_takes_its_old_id(given, output, answer, ran):
    assert (answer(cases.payment(ran), "approval", given).output, ran) == (output, ["post/send"])


def test_a_completed_run_runs_nothing(kept, ran):
    assert (cases.payment(ran).resume_sync("completed", store=kept).output, ran) == ("sent 7", [])


FLOW = {
    "retried": "third",
    "fell": "spare",
    "slow": "quick",
    "race": {"winner": 1},
    "partly": [0.5, None],
    "torn": "none",
    "choose": 1,
    "adapted": 8,
    "exited": "left",
    "panel": [1, 2, 3, 4, 5, 6, 7, "heads", "tails", "handled"],
    "unnamed": 20,
    "faulty": [None],
}


def test_failures_races_and_decisions_are_replayed(answer, ran):
    result = answer(cases.control_flow(ran), "flow", deps=[])
    assert (result.output, result.state, ran) == (FLOW, {}, ["flow/gate"])
    assert [error.path.split("/")[2] for error in result.errors] == ["race", "partly", "faulty"]
    assert result.usage.input_tokens == 26


def test_what_was_passed_over_can_be_retried(kept, ran):
    result = cases.control_flow(ran).resume_sync("flow", store=kept, deps=[], retry_failed=True)
    assert (result.pending[0].input, ran) == (FLOW, ["flow/all/partly/1/invert"])


@pytest.mark.parametrize(
    ("run_id", "workflow"), [("loop-guard", cases.asking_loop_guard), ("budget", cases.asking_budget)]
)
def test_a_guard_is_answered(run_id, workflow, answer, ran):
    result = answer(workflow(ran), run_id)
    assert (result.status, result.output, ran) == ("completed", 5, ["count/4/add"])


def test_a_tripped_guard_starts_afresh(kept, ran):
    result = cases.stuck(ran).resume_sync("stuck", store=kept)
    assert (result.status, result.output, ran) == ("completed", "same", ["poll/3/same", "poll/4/same"])


def test_an_unknown_outcome_is_settled(answer, ran):
    assert (answer(cases.cut_off(ran), "cut-off", {"output": "paid"}).output, ran) == ("paid", [])


def test_a_failed_run_goes_on_from_its_last_attempt(kept, ran):
    result = cases.failing(ran).resume_sync("failed", store=kept, deps=True)
    assert (result.output, ran, result.usage.input_tokens) == ("uploaded page", ["publish/upload"], 4)


def test_a_judge_is_not_asked_again(answer, ran):
    model = ScriptedModel([{"reason": "full", "score": 90, "met": True}])
    result = answer(cases.judged(ran), "judged", model=model)
    assert (result.output, result.iterations, result.usage.model_calls, ran) == ("Two.", 2, 4, ["refine/1/check"])
    model.assert_finished()


def test_adk_agents_keep_their_conversation(kept):
    model = ScriptedModel(["Owls hoot at dusk.", call("exit_loop")])
    result = cases.adk().resume_sync("adk", store=kept, model=model)
    assert (result.status, result.state["poem"], result.usage.input_tokens) == ("completed", "Owls hoot at dusk.", 30)
    assert "exit_loop: Owls hoot." in model.requests[0].instructions
    assert [message.text for message in model.requests[0].messages[:2]] == ["Begin.", "Owls hoot."]
