import itertools

import pytest

from loopwright import LlmAgent, LoopAgent, MapAgent, Media, Retry, RunFailed, UsageError, tool
from loopwright.conditions import LlmJudge
from loopwright.guards import Budget
from loopwright.models import Price, Thinking
from loopwright.testing import FunctionModel, RecordedModel, ScriptedModel, call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings" / "replies.jsonl"


def counting():
    count = itertools.count()
    return FunctionModel(lambda request: f"reply {next(count)}")


def add(a: int, b: int) -> int:
    return a + b


def test_a_tool_loop_replays_with_its_reasoning_and_cost(server, protocol, path, store):
    server.add([Thinking("Hm"), call("add", a=1, b=2)], "It is 3.")
    agent = LlmAgent(tools=[add], guards=[Budget(usd=1)])
    real = server.model(protocol, price=Price(input=1, output=2), api_key="a-secret-key")
    recorded = agent.run_sync("1 + 2?", model=RecordedModel(path, real))
    replayed = agent.run_sync("1 + 2?", model=RecordedModel(path), store=store)
    assert (replayed.output, replayed.messages, replayed.usage) == ("It is 3.", recorded.messages, recorded.usage)
    assert replayed.usage.usd == pytest.approx(40e-6) and len(server.requests) == 2
    assert "secret" not in path.read_text()


def test_equal_requests_have_replies_of_their_own_at_any_concurrency(path):
    recorded = MapAgent(LlmAgent(), concurrency=1).run_sync(["same"] * 4, model=RecordedModel(path, counting()))
    replayed = MapAgent(LlmAgent(), concurrency=4).run_sync(["same"] * 4, model=RecordedModel(path))
    assert replayed.output == recorded.output == [f"reply {n}" for n in range(4)]


def test_a_retry_and_a_judge_replay_whether_or_not_the_run_is_stored(path, store):
    verdicts = [{"reason": "", "score": 1, "met": met} for met in (False, True)]
    script = ScriptedModel(["not a number", "1", verdicts[0], "2", verdicts[1]])
    body = LlmAgent(prompt="Count", output_type=int, output_retries=0, retry=Retry(2, delay=0))
    agent = LoopAgent(body, until=LlmJudge("Enough?"))
    assert agent.run_sync("go", model=RecordedModel(path, script), store=store).output == 2
    assert agent.run_sync("go", model=RecordedModel(path)).output == 2


def test_only_what_is_missing_is_recorded(path):
    LlmAgent().run_sync("one", model=RecordedModel(path, ScriptedModel(["1"])))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().rstrip())
    for real in (ScriptedModel(["2"]), None):
        model = RecordedModel(path, real)
        assert [LlmAgent().run_sync(text, model=model).output for text in ("one", "two", "two")] == ["1", "2", "2"]


def test_a_miss_shows_the_nearest_request(path):
    model = RecordedModel(path, counting())
    LlmAgent(instructions="Other.", temperature=1).run_sync("Elsewhere", model=model)
    LlmAgent(instructions="Be brief.\nBe kind.").run_sync("Hello", model=model)
    with pytest.raises(RunFailed, match=r"(?s)model=\.\.\..*\n-Be kind.*\n\+Be rude") as failed:
        LlmAgent(instructions="Be brief.\nBe rude.").run_sync("Hello", model=RecordedModel(path))
    assert "Elsewhere" not in str(failed.value)
    with pytest.raises(RunFailed, match="at llm/model, is the same, but for its path"):
        LlmAgent(name="new", instructions="Be brief.\nBe kind.").run_sync("Hello", model=RecordedModel(path))


def test_another_image_is_another_request(path):
    LlmAgent().run_sync(Media(b"%PDF-1.7 a"), model=RecordedModel(path, counting()))
    assert LlmAgent().run_sync(Media(b"%PDF-1.7 a"), model=RecordedModel(path)).output == "reply 0"
    with pytest.raises(RunFailed, match="no reply"):
        LlmAgent().run_sync(Media(b"%PDF-1.7 b"), model=RecordedModel(path))


def test_a_missing_or_broken_file(tmp_path):
    with pytest.raises(UsageError, match="To record it"):
        RecordedModel(tmp_path / "none.jsonl")
    (path := tmp_path / "broken.jsonl").write_text("\n<<<<<<< HEAD\n")
    with pytest.raises(UsageError, match=r"broken\.jsonl:2"):
        RecordedModel(path, counting())


def test_a_model_that_could_not_see_a_tools_media_is_replayed(tmp_path):
    blind = ScriptedModel([call("scan"), "I cannot see it."])
    blind.media_types = ()
    agent, path = LlmAgent(tools=[tool(lambda: Media(b"%PDF-1.4 ..."), name="scan")]), tmp_path / "replies.jsonl"
    agent.run_sync("Look", model=RecordedModel(path, blind))
    assert agent.run_sync("Look", model=RecordedModel(path)).output == "I cannot see it."
