import itertools
import json
import random
from dataclasses import asdict

import anyio
import pytest

from loopwright import LlmAgent
from loopwright.core.base.usage import Usage
from loopwright.models import Message, ModelRequest, Price, Text, Thinking, ToolCall, ToolSpec
from loopwright.testing import call
from tests.support.asking import ask, failure
from tests.support.model_server import DONE, DROP, HANG, ModelServer, Response, chunk, fragment, frames, http_error

pytestmark = pytest.mark.anyio

A, B = '{"x": 1}', '{"x": 2}'
f = fragment
STOP = chunk("stop")

CALLS = {
    "always index 0": ([f("a", A, index=0, id="1"), f("b", B, index=0, id="2")], [("a", A), ("b", B)]),
    "no index": ([f("a", A, id="1"), f("b", B, id="2")], [("a", A), ("b", B)]),
    "one call made twice": ([f("a", A, index=0, id="1"), f("a", A, index=0, id="2")], [("a", A), ("a", A)]),
    "index from 1": ([f("a", A, index=1, id="1"), f("b", B, index=2, id="2")], [("a", A), ("b", B)]),
    "index on the first piece only": ([f("a", A[:3], index=3, id="1"), f(None, A[3:])], [("a", A)]),
    "interleaved by index": (
        [f("a", A[:3], index=0), f("b", B[:3], index=1), f(None, A[3:], index=0), f(None, B[3:], index=1)],
        [("a", A), ("b", B)],
    ),
    "interleaved by id": (
        [f("a", A[:3], id="1"), f("b", B[:3], id="2"), f(None, A[3:], id="1"), f(None, B[3:], id="2")],
        [("a", A), ("b", B)],
    ),
    "blank ids": ([f("a", A, id=""), f("b", B, id="")], [("a", A), ("b", B)]),
    "blank ids, one tool": ([f("a", A, id=""), f("a", B, id="")], [("a", A), ("a", B)]),
    "no ids, one tool, in pieces": ([f("a", ""), f(None, A), f("a", ""), f(None, B)], [("a", A), ("a", B)]),
    "no ids, no arguments": ([f("a", ""), f("b", "")], [("a", "{}"), ("b", "{}")]),
    "one id for all": ([f("a", A, index=0, id="1"), f("a", B, index=1, id="1")], [("a", A), ("a", B)]),
    "one id and index for all": ([f("a", A, index=0, id="1"), f("b", B, index=0, id="1")], [("a", A), ("b", B)]),
    "name in fragments": ([f("get_", id="1"), f("time"), f(None, A)], [("get_time", A)]),
    "name growing": ([f("get_", id="1"), f("get_time", A)], [("get_time", A)]),
    "name repeated": ([f("a", A[:3], id="1"), f("a", A[3:], id="1"), f("a", "", id="1")], [("a", A)]),
    "name blank later": ([f("a", A[:3], id="1"), f("", A[3:], id="")], [("a", A)]),
    "name null later": (
        [f("a", A[:3], id="1"), chunk(tool_calls=[{"id": None, "function": {"name": None, "arguments": A[3:]}}])],
        [("a", A)],
    ),
    "name after the arguments": ([f(None, A, id="1"), f("a")], [("a", A)]),
    "blank arguments": ([f("a", "", index=0), f("b", " ", index=1)], [("a", "{}"), ("b", "{}")]),
    "arguments sent twice": ([f("a", A, id="1"), f(None, A)], [("a", A)]),
    "pieces, then the whole": ([f("a", A[:3], id="1"), f(None, A[3:]), f("a", A, id="1")], [("a", A)]),
    "twice in pieces": ([f("a", A, id="1"), f(None, A[:3]), f(None, A[3:])], [("a", A)]),
    "twice in named pieces": ([f("a", A, id="1"), f("a", A[:3], id="1"), f("a", A[3:], id="1")], [("a", A)]),
    "a placeholder that parses": ([f("a", "{}", id="1"), f(None, A[:3]), f(None, A[3:])], [("a", A)]),
    "equal pieces are no repeat": ([f("a", '{"x":'), f(None, '{"x":'), f(None, "1}}")], [("a", '{"x":{"x":1}}')]),
    "more after what parses": ([f("a", A, id="1"), f(None, B)], [("a", A + B)]),
    "arguments as an object": ([f("a", {"x": 1}, id="1")], [("a", A)]),
    "cut off": ([f("a", A[:5], id="1")], [("a", A[:5])]),
}


@pytest.mark.parametrize(("sent", "expected"), CALLS.values(), ids=CALLS)
async def test_calls_are_assembled(server, sent, expected):
    server.add(frames(*sent, chunk("tool_calls"), DONE))
    response = await ask(server.model(), tools=[ToolSpec(name, "", {}) for name in ("a", "b")])
    assert [(call.name, call.arguments) for call in response.message.calls] == expected


@pytest.mark.parametrize("later", ["first", "second", "", None])
async def test_ids_are_never_joined(server, later):
    server.add(frames(f("a", A[:3], index=0, id="first"), f(None, A[3:], index=0, id=later), STOP, DONE))
    assert (await ask(server.model())).message.calls == [ToolCall("a", A, "first")]


async def test_argument_deltas_count_calls_from_zero(server):
    server.add(frames(f("a", A, index=7, id="1"), f("b", B[:3], index=7, id="2"), f(None, B[3:]), STOP, DONE))
    await ask(server.model(), deltas=(deltas := []))
    assert [(d.index, d.name, d.text) for d in deltas] == [(0, "a", A), (1, "b", B[:3]), (1, "b", B[3:])]


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        ([f("a", A), STOP], "tool_calls"),
        ([f("a", A), chunk("unknown")], "tool_calls"),
        ([f("a", A), chunk("MALFORMED_FUNCTION_CALL")], "tool_calls"),
        ([chunk(content="Hi"), chunk("tool_calls")], "stop"),
        ([STOP], "stop"),
        ([chunk("something new")], "unknown"),
        ([f("a", A), chunk("length")], "length"),
        ([f("a", A), chunk("length"), chunk("tool_calls")], "length"),
        ([f("a", A), {"choices": [{"finish_reason": "tool_calls", "native_finish_reason": "MAX_TOKENS"}]}], "length"),
        ([chunk("content_filter")], "content_filter"),
        ([chunk(refusal="I cannot."), STOP], "content_filter"),
    ],
)
async def test_finish_reason(server, sent, reason):
    server.add(frames(*sent, DONE))
    assert (await ask(server.model())).finish_reason == reason


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ([chunk(content="Hi"), {"error": {"message": "upstream died"}}], "upstream died"),
        ([f("a", A), chunk("tool_calls"), {"error": "late"}], "late"),
        ([{"choices": [{"error": {"code": 502, "message": "in a choice"}}]}], "in a choice"),
        ([{"object": "error", "message": "flat", "code": 500}], "flat"),
        (["event: error\ndata: plain words\n\n"], "plain words"),
        (['error: {"code": 500, "message": "own field"}\n\n'], "own field"),
        (['{\n  "error": {"message": "no framing"}\n}'], "no framing"),
        ([], "no finish reason"),
        ([DONE], "no finish reason"),
        ([f("a", A)], "no finish reason"),
        ([chunk(content="Hi"), chunk(""), DONE], "no finish reason"),
        ([chunk(content="Hi"), 'data: {"choi'], "no finish reason"),
        ([chunk(content="Hi"), chunk("error"), DONE], "error"),
        (["data: {broken\n\n", STOP, DONE], "not JSON"),
        ([{"choices": "what"}, STOP, DONE], "unknown shape"),
        ([f(None, A), STOP, DONE], "no name"),
        ([chunk("function_call_filter: MALFORMED_FUNCTION_CALL"), DONE], "MALFORMED_FUNCTION_CALL"),
        ([chunk(content="I will look."), chunk("MALFORMED_FUNCTION_CALL"), DONE], "MALFORMED_FUNCTION_CALL"),
        (
            [{"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}, DONE],
            "MALFORMED_FUNCTION_CALL",
        ),
    ],
)
async def test_a_broken_stream_is_a_retryable_error(server, sent, words):
    server.add(frames(*sent))
    error = await failure(server.model())
    assert error.retryable
    assert words in str(error)


async def test_a_page_that_is_no_stream_points_at_the_url(server):
    server.add(frames("<html>Welcome</html>"))
    error = await failure(server.model())
    assert not error.retryable
    assert "base URL" in str(error) and "Welcome" in str(error)


@pytest.mark.parametrize("ending", [[DONE, HANG], [b"data: [DONE]\n", HANG], [DONE, "data: junk\n\n"], [DROP], []])
async def test_a_finished_reply_stands_however_the_stream_ends(server, ending):
    server.add(frames(chunk(content="Hi"), STOP, *ending))
    assert (await ask(server.model(idle_timeout=3600))).message.text == "Hi"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_odd_framing_split_anywhere(server, newline):
    text = "é\u2028世界\x85🙂"
    lines = [
        *("\ufeff: keep-alive", "", "data:", "", "data: ", "", "id: 4", "retry: 10", "event: ping", "data: alive", ""),
        *("data:" + json.dumps(chunk(content=text), ensure_ascii=False), ""),
        *('data: {"choices":', 'data: [{"delta": {"content": "!"}}]}', ""),
        *("data: " + json.dumps(STOP), "data: [DONE]", ""),
    ]
    raw, rng = newline.join(lines).encode(), random.Random(0)
    for cuts in (range(len(raw)), *(sorted({0, *rng.sample(range(len(raw)), 12)}) for _ in range(5))):
        server.add(frames(*(raw[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True))))
        assert (await ask(server.model())).message.text == text + "!"


async def test_a_surrogate_pair_split_between_frames(server):
    server.add(frames(chunk(content="\ud83d"), chunk(content="\ude42"), STOP, DONE))
    assert (await ask(server.model())).message.text == "🙂"


async def test_sparse_frames_and_content_as_a_list(server):
    content = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "Hi"}]
    sparse = [{"choices": []}, {"choices": None, "error": None}, {"choices": [{}]}, {"choices": [{"delta": None}]}]
    server.add(frames(*sparse, chunk(content=None, tool_calls=None), chunk(content=content), STOP, DONE))
    message = (await ask(server.model())).message
    assert (message.thinking, message.text) == ("Hm", "Hi")


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}, Usage(9, 2, 4)),
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}, Usage(9, 2, 4)),
        ({"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 50}, Usage(9, 41)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 9}, None),
        (None, None),
    ],
)
async def test_usage_after_the_finish_reason(server, reported, usage):
    server.add(frames(STOP, {"choices": [], "usage": reported}, {"choices": [], "usage": None}, DONE))
    assert (await ask(server.model())).usage == usage


async def sent_back(server, *sent, to="openai"):
    """A reply, and what the next request holds for it once it has been through JSON."""
    server.add(frames(*sent, STOP, DONE), "ok")
    message = (await ask(server.model())).message
    stored = tuple(type(part)(**json.loads(json.dumps(asdict(part)))) for part in message.parts)
    await ask(server.model(provider=to), "Hello", Message("assistant", stored), "Go on")
    return message, server.requests[-1].body["messages"][1]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_in_its_field(server, field):
    message, entry = await sent_back(server, chunk(**{field: "One "}), chunk(**{field: "two"}), chunk(content="Hi"))
    assert [type(part) for part in message.parts] == [Thinking, Text]
    assert entry == {"role": "assistant", "content": "Hi", field: "One two"}


async def test_a_thought_in_several_fields_counts_once(server):
    details = [{"type": "reasoning.text", "text": "Hm"}]
    message, _ = await sent_back(server, chunk(reasoning="Hm", reasoning_content="Hm", reasoning_details=details))
    assert message.thinking == "Hm"


async def test_signed_reasoning_goes_back_whole(server):
    text = {"type": "reasoning.text", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in ("AA", "BB")]
    pieces = [text | {"text": "One ", "signature": ""}, text | {"text": "two"}, {"index": 0, "signature": "sig"}]
    second = text | {"text": ".", "signature": "other"}
    message, entry = await sent_back(server, *(chunk(reasoning_details=[item]) for item in [*pieces, second, *sealed]))
    assert message.thinking == "One two."
    assert entry["reasoning_details"] == [text | {"text": "One two", "signature": "sig"}, second, *sealed]


@pytest.mark.parametrize(("to", "kept"), [("openai", True), ("gemini", False)])
async def test_signatures_go_back_to_their_provider_only(server, to, kept):
    extra = {"google": {"thought_signature": "sig"}}
    _, entry = await sent_back(server, chunk(reasoning="Hm"), f("a", A, id="1"), f(extra_content=extra), to=to)
    assert entry["tool_calls"][0].get("extra_content") == (extra if kept else None)
    assert ("reasoning" in entry) == kept


def counted(**fields):
    return {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2, **fields}}


@pytest.mark.parametrize(
    ("sent", "thinking", "text"),
    [
        ("\n<think>a < b </th</think>\n\nHi <think>x</think>", "a < b </th", "Hi <think>x</think>"),
        ("<think>\n\n</think>\n\nHi", "", "Hi"),
        ("<think>never closed </thi", "never closed </thi", ""),
        (" <thinking>Hi", "", " <thinking>Hi"),
        ("Use <think>x</think>", "", "Use <think>x</think>"),
        (" <thi", "", " <thi"),
    ],
)
async def test_a_leading_think_block_is_thinking_however_it_is_split(server, sent, thinking, text):
    for pieces in (list(sent), *([sent[:cut], sent[cut:]] for cut in range(len(sent)))):
        server.add(frames(*(chunk(content=piece) for piece in pieces), STOP, DONE))
        message = (await ask(server.model(), deltas=(deltas := []))).message
        assert (message.thinking, message.text) == (thinking, text)
        assert "".join(delta.text for delta in deltas if delta.kind == "text") == text


async def test_a_think_block_goes_back_only_beside_tool_calls(server):
    thought = chunk(content="<think>Hm</think>Hi")
    assert (await sent_back(server, thought))[1] == {"role": "assistant", "content": "Hi"}
    assert (await sent_back(server, thought, f("a", A, id="1")))[1]["content"] == "<think>Hm</think>Hi"


async def test_reasoning_goes_back_to_its_own_server_only(server):
    server.add(frames(chunk(reasoning="Hm"), f("a", A, id="1", extra_content={"sig": "sealed"}), STOP, DONE))
    message = (await ask(server.model())).message
    with ModelServer(["ok"]) as other:
        await ask(other.model(), "Hello", message)
    assert "Hm" not in str(other.requests[0].body) and "sealed" not in str(other.requests[0].body)


async def test_reasoning_stored_with_no_server_still_goes_back(server):
    thinking = Thinking("Hm", {"provider": "openai", "field": "reasoning"})
    signed = ToolCall("a", A, "1", {"provider": "openai", "extra_content": {"sig": "sealed"}})
    server.add("ok")
    await ask(server.model(), "Hello", Message("assistant", (thinking, signed)))
    entry = server.requests[0].body["messages"][1]
    assert (entry["reasoning"], entry["tool_calls"][0]["extra_content"]) == ("Hm", {"sig": "sealed"})


ONE, TWO = chunk("stop", content="1"), chunk("stop", content="2")


@pytest.mark.parametrize(
    "sent",
    [
        [ONE, DROP],
        [ONE, TWO, DROP],
        [ONE, TWO, HANG],
        [ONE, TWO],
        [ONE, TWO, STOP, DROP],
        [chunk(content="1"), STOP, chunk(content="2")],
        [f("a", A), chunk("tool_calls"), f("b", B[:3], index=1), DROP],
        [chunk(content="1"), counted()],
        [counted(), chunk(content="1"), DONE],
    ],
)
async def test_a_reply_that_may_have_been_cut_is_retried(server, sent):
    server.add(frames(*sent))
    assert (await failure(server.model(idle_timeout=0.2))).retryable


@pytest.mark.parametrize(
    "sent",
    [
        [ONE, TWO, DONE],
        [ONE, TWO, STOP],
        [chunk(content="1"), TWO],
        [chunk(content="12"), counted(), DONE],
        ['{"choices": [{"message": {"content": "12"}, "finish_reason": ""}],\n"usage": {"prompt_tokens": 9}}'],
    ],
)
async def test_unusual_endings_of_a_whole_reply(server, sent):
    server.add(frames(*sent))
    response = await ask(server.model())
    assert (response.message.text, response.finish_reason) == ("12", "stop")


async def test_an_unlabelled_reply_that_fills_its_limit_was_cut_off(server):
    server.add(frames(chunk(content="12"), counted(), DONE))
    assert (await ask(server.model(), max_tokens=2)).finish_reason == "length"


async def test_an_error_that_repeats_the_length_label_is_no_failure(server):
    server.add(frames(chunk("length", content="1"), counted() | {"error": {"code": 400, "message": "Limit"}}, DONE))
    response = await ask(server.model())
    assert (response.finish_reason, response.usage) == ("length", Usage(9, 2))


async def test_calls_in_a_reply_that_was_not_streamed(server):
    calls = [{"function": {"name": "a", "arguments": A}}] * 2
    server.add(frames(json.dumps({"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]})))
    assert (await ask(server.model())).message.calls == [ToolCall("a", A)] * 2


@pytest.mark.parametrize("keep_alive", [": waiting\n\n", {"choices": []}, chunk(content=""), f(None, "")])
async def test_keep_alives_do_not_put_off_the_idle_timeout(server, keep_alive):
    server.add(Response(itertools.chain([chunk(content="Half")], itertools.repeat(keep_alive))))
    assert "idle_timeout" in str(await failure(server.model(idle_timeout=0.1)))


@pytest.mark.slow
async def test_a_slow_listener_is_not_the_servers_silence(server):
    server.add("Hi")
    response = await server.model(idle_timeout=0.5).respond(ModelRequest([]), lambda delta: anyio.sleep(0.6))
    assert response.message.text == "Hi"


MEGABYTE = "x" * 2**20


@pytest.mark.parametrize(
    ("piece", "status", "words"),
    [
        (MEGABYTE, 200, "16 MiB"),
        (f"data: {MEGABYTE}\n", 200, "16 MiB"),
        (chunk(content=MEGABYTE), 200, "8,000,000 characters"),
        (chunk(reasoning_details=[{"data": MEGABYTE}]), 200, "8,000,000 characters"),
        (f("a", MEGABYTE), 200, "8,000,000 characters"),
        (MEGABYTE, 400, "HTTP 400"),
    ],
    ids=["line", "event", "text", "reasoning", "arguments", "error"],
)
async def test_an_endless_body_is_refused(server, piece, status, words):
    server.add(Response(itertools.repeat(piece), status))
    error = await failure(server.model())
    assert words in str(error) and not error.retryable
    assert server.abandoned.wait(60)


async def test_braces_and_escapes_in_arguments_do_not_confuse_calls(server):
    first = json.dumps({"x": '}\\"{', "y": [{}, {"z": "\\"}]}, indent=1)
    server.add(frames(f("a"), *(f(None, piece) for piece in first), f("a", B), STOP, DONE))
    assert [call.arguments for call in (await ask(server.model())).message.calls] == [first, B]


@pytest.mark.parametrize(
    ("frame", "usage", "cost"),
    [
        (counted(cost=0.25), Usage(9, 2), 0.25),
        (counted(cost=0), Usage(9, 2), 0),
        (counted(cost=0.25, cost_details={"upstream_inference_cost": 0.25}), Usage(9, 2), 0.25),
        (counted(cost=0.25, is_byok=True, cost_details={"upstream_inference_cost": 1}), Usage(9, 2), 1.25),
        (counted(cost=0, is_byok=True), Usage(9, 2), None),
        *((counted(cost=junk), Usage(9, 2), None) for junk in (-1, "1", True, None, {})),
        (counted(num_cached_tokens=4), Usage(9, 2, 4), None),
        ({"x_groq": counted()}, Usage(9, 2), None),
    ],
)
async def test_what_the_provider_reports(server, frame, usage, cost):
    server.add(frames({"id": "", "model": ""}, STOP | {"id": "r1", "model": "m-2026"}, frame | {"id": "stub"}, DONE))
    response = await ask(server.model())
    assert (response.id, response.model, response.usage, response.cost) == ("r1", "m-2026", usage, cost)


async def test_a_given_price_beats_a_reported_cost(server):
    server.add(frames(STOP, counted(cost=0.25), DONE))
    assert (await ask(server.model(price=Price(input=0, output=0)))).cost is None


def tool_use_failed(attempt):
    return {"message": "Tool call validation failed", "code": "tool_use_failed", "failed_generation": attempt}


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("attempt", ['{"name": "double", "arguments": {"y": 1}}', '<function=double{"x": 1}>'])
def test_a_call_that_the_server_rejects_goes_back_to_the_model(server, streamed, attempt):
    def double(x: int) -> int:
        return 2 * x

    error = {"error": tool_use_failed(attempt)}
    server.add(frames(chunk(reasoning="Hm"), error) if streamed else http_error(400, body=error))
    server.add(call("double", x=2), "It is 4.")
    assert LlmAgent(server.model(retries=0), tools=[double]).run_sync("Double 2").output == "It is 4."
    told = [entry["content"] for entry in server.requests[-1].body["messages"] if entry["role"] == "tool"]
    assert told[0].startswith("Error") and told[1:] == ["4"]


@pytest.mark.parametrize("attempt", ["", "maybe", '{"name": "a"}'])
async def test_a_rejected_attempt_that_is_no_call_is_retried(server, attempt):
    server.add(http_error(400, **tool_use_failed(attempt)))
    assert (await failure(server.model())).retryable
