"""An agent with no tools: one request, and no loop."""

import pytest
from pydantic import BaseModel

from loopwright import LlmAgent, LoopAgent, RunFailed, SequentialAgent, UsageError
from loopwright.conditions import Fixed
from loopwright.events import TextDelta
from loopwright.models import Message, Price
from loopwright.testing import ScriptedModel
from tests.support.model_server import HANG, turn


class City(BaseModel):
    name: str
    people: int


def test_templates_reach_the_model_and_data_is_not_rendered_again():
    model = ScriptedModel(["ok"])
    agent = LlmAgent(instructions="Be ${state.tone}.", prompt='Fill {"a": 1} from ${input}')
    result = agent.run_sync("${state.secret}", state={"tone": "brief", "secret": 1}, model=model)
    assert model.requests[0].instructions == "Be brief."
    assert model.requests[0].messages == [Message.user('Fill {"a": 1} from ${state.secret}')]
    assert (result.output, result.loops, result.usage.tokens, result.usage.model_calls) == ("ok", {}, 15, 1)


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (City, '```json\n{"name": "Lima", "people": 9}\n```', City(name="Lima", people=9)),
        (list[int], '{"value": [1, 2]}', [1, 2]),
        (bool, "false", False),
    ],
)
def test_output_type(kind, reply, value):
    model = ScriptedModel([reply])
    assert LlmAgent(model, output_type=kind).run_sync("?").output == value
    assert model.requests[0].output_schema["type"] == "object"


def test_an_invalid_output_is_explained_to_the_model_then_fails():
    model = ScriptedModel([{"name": "Lima"}, "prose", "more prose"])
    with pytest.raises(RunFailed, match="not JSON") as failed:
        LlmAgent(model, output_type=City).run_sync("?")
    assert "people: Field required" in model.requests[1].messages[-1].text
    assert (failed.value.result.output, failed.value.result.usage.model_calls) == (None, 3)


def test_resuming_after_invalid_outputs_asks_again(store):
    agent = LlmAgent(output_type=int, output_retries=1)
    with pytest.raises(RunFailed):
        agent.run_sync("?", model=ScriptedModel(["a", "b"]), store=store, run_id="r")
    result = agent.resume_sync("r", store=store, model=ScriptedModel(["7"]))
    assert (result.output, result.usage.model_calls) == (7, 3)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (turn("Half a sen", finish="length"), "cut off"),
        (turn("x", finish="content_filter"), "filter"),
        (turn(), "no text"),
    ],
)
def test_a_reply_that_is_not_whole_is_no_output(server, model, reply, words):
    server.add(reply)
    with pytest.raises(RunFailed, match=words):
        LlmAgent(model).run_sync("?")


def test_no_model_fails_the_run_even_where_errors_are_passed_over():
    with pytest.raises(RunFailed, match="LOOPWRIGHT_MODEL") as failed:
        LoopAgent(LlmAgent(), until=Fixed(3), continue_on_error=True).run_sync("?")
    assert isinstance(failed.value.__cause__, UsageError)


def test_the_model_comes_from_the_agent_then_the_run_then_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("LOOPWRIGHT_MODEL", "openai:env")
    server.add("a", "b", "c")
    SequentialAgent([LlmAgent("openai:own"), LlmAgent()]).run_sync("?", model="openai:run")
    LlmAgent().run_sync("?")
    assert [request.body["model"] for request in server.requests] == ["own", "run", "env"]


def test_nothing_to_ask():
    with pytest.raises(RunFailed, match="nothing to ask"):
        LlmAgent(ScriptedModel([])).run_sync()


def test_cost_by_agent_and_unreported_usage(server):
    server.add(turn("a", usage=(1000, 100)), turn("four words in all", usage=None))
    model = server.model(price=Price(input=2, output=10))
    usage = SequentialAgent([LlmAgent(name="a"), LlmAgent(name="b")], name="s").run_sync("?", model=model).usage
    assert usage.by_agent["s/a"].usd == pytest.approx(0.003)
    assert usage.estimated_calls == usage.by_agent["s/b"].estimated_calls == 1
    assert usage.by_agent["s/b"].output_tokens > 0 and usage.usd > 0.003


def test_cache_across_runs(store):
    agent = LlmAgent(ScriptedModel(["a", "b"]), cache=True)
    results = [agent.run_sync(prompt, store=store) for prompt in ("x", "x", "y")]
    assert [(result.output, result.usage.model_calls) for result in results] == [("a", 1), ("a", 0), ("b", 1)]


@pytest.mark.anyio
async def test_cancelling_aborts_the_request_and_keeps_the_text(server, model, store):
    server.add(turn("one two three", then=HANG))
    async with LlmAgent(model).stream("?", store=store, only=[TextDelta]) as run:
        async for event in run:
            if event.text == "three":
                run.cancel()
    assert (run.result.status, run.result.output) == ("cancelled", "one two three")
    assert run.result.usage.output_tokens > 0 and server.abandoned.wait(10)
