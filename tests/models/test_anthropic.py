import json
import sys
from dataclasses import asdict
from typing import Any

import pytest
from pydantic import BaseModel, Field

from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import Usage
from loopwright.models import Message, Text, Thinking, ToolCall, ToolResult, resolve_model
from tests.support.asking import WEATHER, ask, failure
from tests.support.model_server import HANG, frames

pytestmark = pytest.mark.anyio


def start(index, kind, **fields):
    return {"type": "content_block_start", "index": index, "content_block": {"type": kind, **fields}}


def add(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", **fields}}


def end(reason="end_turn", **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}


async def body_of(server, *messages, caching=False, **fields):
    server.add("ok")
    await ask(server.model("anthropic", prompt_caching=caching), *messages, **fields)
    return server.requests[-1].body


async def test_interleaved_blocks_and_a_stream_left_open(server):
    server.add(
        frames(
            start(0, "text", text="Wait"),
            start(1, "tool_use", id="1", name="a"),
            start(2, "tool_use", id="2", name="b", input={}),
            add(2, "input_json", partial_json='{"y"'),
            {"type": "ping"},
            add(1, "input_json", partial_json='{"x": 1}'),
            add(0, "text", text="."),
            add(2, "input_json", partial_json=": 2}"),
            start(3, "tool_use", id="3", name="c", input={}),
            start(4, "tool_use", id="4", name="d", input={"z": 3}),
            start(5, "some_new_block"),
            *end("tool_use"),
            HANG,
        )
    )
    response = await ask(server.model("anthropic", idle_timeout=3600), deltas=(deltas := []))
    assert response.message.parts == (
        Text("Wait."),
        ToolCall("a", '{"x": 1}', "1"),
        ToolCall("b", '{"y": 2}', "2"),
        ToolCall("c", "{}", "3"),
        ToolCall("d", '{"z": 3}', "4"),
    )
    assert "".join(delta.text for delta in deltas if (delta.index, delta.name) == (1, "b")) == '{"y": 2}'


async def test_thinking_goes_back_whole_and_in_order(server):
    thinking = [add(0, "thinking", thinking="One "), add(0, "thinking", thinking="two")]
    signed = [start(0, "thinking", thinking="", signature=""), *thinking, add(0, "signature", signature="sig")]
    server.add(frames(*signed, start(1, "redacted_thinking", data="AA"), start(2, "text", text="Hi"), *end()))
    parts = (await ask(server.model("anthropic"))).message.parts
    stored = [type(part)(**json.loads(json.dumps(asdict(part)))) for part in parts]
    foreign = Thinking("Hm", {"provider": "openrouter", "signature": "theirs"})
    body = await body_of(server, "Hi", Message("assistant", (foreign, Thinking("bare"), *stored)), "Go on")
    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "One two", "signature": "sig"},
        {"type": "redacted_thinking", "data": "AA"},
        {"type": "text", "text": "Hi"},
    ]


async def test_input_tokens_include_the_cache(server):
    counts = {"input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1}
    server.add(
        frames({"type": "message_start", "message": {"usage": counts}}, *end(output_tokens=9, input_tokens=None))
    )
    assert (await ask(server.model("anthropic"))).usage == Usage(123, 9, 100, 20)


@pytest.mark.parametrize(("kind", "retryable"), [("overloaded_error", True), ("invalid_request_error", False)])
async def test_an_error_event(server, kind, retryable):
    server.add(frames(start(0, "text", text="Hi"), {"type": "error", "error": {"type": kind, "message": "Sorry"}}))
    error = await failure(server.model("anthropic"))
    assert error.retryable == retryable
    assert "Sorry" in str(error)


async def test_history_meets_the_rules_of_the_api(server):
    calls = Message("assistant", (Text(" "), ToolCall("a", '{"x": ', "functions.a:0")))
    results = Message("tool", (ToolResult("functions.a:0", "a", "cut off", is_error=True),))
    turns = (await body_of(server, "Hi", calls, results, Message("assistant", ()), "Again"))["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant", "user"]
    (call,), (result, text) = turns[1]["content"], turns[2]["content"]
    assert call["input"] == {} and not {".", ":"} & set(call["id"])
    assert (result["tool_use_id"], result["is_error"], text["text"]) == (call["id"], True, "Again")


async def test_cache_breakpoints(server):
    history = ["1", Message.assistant("a"), "2", Message.assistant("b"), "3"]
    body = await body_of(server, *history, instructions="Be brief.", tools=[WEATHER], caching=True)
    blocks = [*body["tools"], *body["system"], *(block for turn in body["messages"] for block in turn["content"])]
    marked = [block.get("text") or block["name"] for block in blocks if "cache_control" in block]
    assert marked == ["get_weather", "Be brief.", "3"]
    assert "cache_control" in (await body_of(server, tools=[WEATHER], caching=True))["tools"][0]
    assert "cache_control" not in json.dumps(await body_of(server, instructions="Be brief."))


async def test_tools_and_limits(server):
    body = await body_of(server, tools=[WEATHER], tool_choice="none", max_tokens=7, temperature=0)
    assert body["tools"][0]["input_schema"] == WEATHER.parameters
    assert (body["tool_choice"], body["max_tokens"], body["temperature"]) == ({"type": "none"}, 7, 0)
    body = await body_of(server, settings={"thinking": {"type": "enabled", "budget_tokens": 20_000}})
    assert body["max_tokens"] > body["thinking"]["budget_tokens"]


class Score(BaseModel):
    value: int = Field(ge=0)


class Scores(BaseModel):
    first: Score
    rest: list[Score]


class Counts(BaseModel):
    by_word: dict[str, int]


class Anything(BaseModel):
    value: Any


class Tree(BaseModel):
    children: list["Tree"]


async def test_structured_output(server):
    body = await body_of(
        server, output_schema=Scores.model_json_schema(), settings={"output_config": {"effort": "low"}}
    )
    score = body["output_config"]["format"]["schema"]["$defs"]["Score"]
    assert score["additionalProperties"] is False and "minimum" not in score["properties"]["value"]
    assert body["output_config"]["effort"] == "low"


@pytest.mark.parametrize("output", [Counts, Anything, Tree])
async def test_a_schema_that_cannot_be_enforced_is_asked_for(server, output):
    body = await body_of(server, output_schema=output.model_json_schema())
    assert "output_config" not in body
    assert json.dumps(output.model_json_schema()) in body["system"][0]["text"]


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(UsageError, match=r"`anthropic` extra .* pip install .*anthropic>="):
        resolve_model("anthropic:claude-haiku-4-5")
