import pytest

from loopwright import LlmAgent, Media, RunFailed, UsageError, load, tool
from loopwright.events import Retrying, TextDelta
from loopwright.guards import Budget
from loopwright.models import ContextOverflow, FallbackModel, LimitedModel, Price
from loopwright.testing import ScriptedModel, call
from tests.support.model_server import DROP, http_error, turn

CHEAP, DEAR = Price(input=1e3, output=1e3), Price(input=1e4, output=1e4)


@pytest.fixture
def pair(server):
    return [server.model(name="first", price=DEAR), server.model(name="second", price=CHEAP)]


def asked(server):
    return [request.body["model"] for request in server.requests]


@pytest.mark.parametrize(
    "fault",
    [http_error(503), DROP, http_error(429, retry_after=3600), http_error(413), http_error(402)],
    ids=["down", "dropped", "limited", "overflow", "no credit"],
)
@pytest.mark.parametrize("wrap", [list, FallbackModel, lambda models: LimitedModel(models, concurrency=1)])
def test_the_next_answers_and_is_the_one_charged(server, pair, fault, wrap):
    server.add(fault, "Hi")
    result = LlmAgent(wrap(pair)).run_sync("Hello")
    assert (result.output, asked(server), result.usage.usd) == ("Hi", ["first", "second"], pytest.approx(0.015))
    assert {name: share.model_calls for name, share in result.usage.by_model.items()} == {"openai:second": 1}


@pytest.mark.parametrize("fault", [http_error(401), http_error(400), http_error(404)])
def test_a_mistake_is_not_hidden(server, pair, fault):
    server.add(fault, "Hi")
    with pytest.raises(RunFailed):
        LlmAgent(pair).run_sync("Hello")
    assert asked(server) == ["first"]


def test_when_all_fail_the_list_is_retried_in_one_layer(server, pair):
    server.add(*[http_error(503, "first is down"), http_error(413, "second is small")] * 9)
    with pytest.raises(RunFailed, match=r"(?s)first is down.*second is small.*tried 5 times"):
        LlmAgent(pair).run_sync("Hello")
    assert asked(server) == ["first", "second"] * 5


def test_overflowing_all_is_an_overflow(server, pair):
    server.add(http_error(413), http_error(413))
    with pytest.raises(RunFailed) as failed:
        LlmAgent(pair).run_sync("Hello")
    assert isinstance(failed.value.__cause__, ContextOverflow)


@pytest.mark.anyio
async def test_half_a_reply_is_taken_back_and_paid_for(server, pair):
    server.add(turn("Half", then=DROP), "Whole")
    async with LlmAgent(pair).stream("Hello", only=[TextDelta, Retrying]) as running:
        seen = [getattr(event, "text", "again") async for event in running]
    usage = running.result.usage
    assert (seen, running.result.output, usage.model_calls) == (["Half", "again", "Whole"], "Whole", 1)
    assert usage.by_model["openai:first"].usd == pytest.approx(DEAR.of(usage.by_model["openai:first"])) != 0


def test_a_budget_reserves_for_the_dearest(server, pair):
    assert LlmAgent(pair[::-1], guards=[Budget(usd=0.02)]).run_sync("Hello").status == "stopped"
    assert not server.requests


def test_media_goes_to_a_model_that_takes_it():
    blind, seeing = ScriptedModel([]), ScriptedModel(["A dot."])
    blind.media_types = ()
    assert LlmAgent([blind, seeing]).run_sync(Media(b"%PDF-1.7")).output == "A dot."
    with pytest.raises(RunFailed, match=r"test:scripted\S* cannot take .*application/pdf"):
        LlmAgent([blind]).run_sync(Media(b"%PDF-1.7"))


def test_a_stored_run_keeps_its_list_and_who_answered(server, store, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.add(http_error(503), call("pay"), "Paid.")
    agent = LlmAgent(tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    paused = agent.run_sync("Pay", model=["openai:first", "openai:second"], store=store)
    result = agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: True})
    assert asked(server) == ["first", "second", "first"]
    assert {name: share.tokens for name, share in result.usage.by_model.items()} == {
        "openai:first": 15,
        "openai:second": 15,
    }


def test_in_yaml(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    (file := tmp_path / "w.yaml").write_text("type: llm\nmodel: [openai:first, {name: openai:second, retries: 0}]\n")
    server.add(http_error(503), "Hi")
    assert (load(file).run_sync("Hello").output, asked(server)) == ("Hi", ["first", "second"])


@pytest.mark.parametrize("models", [[], "ollama:x", [None], ["ollama"]])
def test_bad_lists(models):
    with pytest.raises(UsageError, match="model"):
        FallbackModel(models)
