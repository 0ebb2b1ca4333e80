"""What holds for both adapters."""

import gc
import socket
import ssl
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import anyio
import pytest

from loopwright.core.base.usage import Usage
from loopwright.models import ContextOverflow, Message, ModelRequest, Thinking, ToolCall
from loopwright.testing import call
from tests.support.asking import ask, failure
from tests.support.model_server import DROP, HANG, ModelServer, frames, http_error, turn

pytestmark = pytest.mark.anyio
on_both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


@on_both_loops
async def test_a_whole_turn(server, protocol):
    server.add([Thinking("Let me see"), "One moment", call("add", a=1), call("add", a=2)])
    response = await ask(server.model(protocol), deltas=(deltas := []))
    assert (response.message.thinking, response.message.text) == ("Let me see", "One moment")
    assert response.message.calls == [ToolCall("add", '{"a": 1}', "call_0_0"), ToolCall("add", '{"a": 2}', "call_0_1")]
    assert (response.finish_reason, response.usage) == ("tool_calls", Usage(10, 5))
    assert [delta.text for delta in deltas if delta.kind == "text"] == ["One ", "moment"]
    assert "".join(delta.text for delta in deltas if delta.kind == "thinking") == "Let me see"
    assert "".join(delta.text for delta in deltas if delta.index == 1) == '{"a": 2}'


@pytest.mark.parametrize("arguments", ['{"text": "abc', '{"text": "abc"}', ""])
async def test_a_call_cut_off_is_passed_on_as_it_came(server, protocol, arguments):
    server.add(turn(ToolCall("write", arguments), finish="length", usage=None))
    response = await ask(server.model(protocol))
    assert (response.message.calls[0].arguments, response.finish_reason, response.usage) == (arguments, "length", None)


async def test_text_that_utf8_cannot_hold_is_still_sent(server, protocol):
    server.add("ok")
    await ask(server.model(protocol), "caf\udce9.txt 🙂")
    assert "caf\ufffd.txt 🙂" in str(server.requests[0].body["messages"])


RETRYABLE = {
    **{str(status): http_error(status) for status in (408, 409, 429, 500, 503, 529)},
    "gateway page": http_error(502, body="<html>Bad gateway</html>"),
    "tokens per minute": http_error(429, "Prompt is too long for your rate limit"),
    "spending in flight": http_error(402, retry_after=1),
    "no answer": DROP,
    "dropped part-way": turn("Half a", then=DROP),
    "empty body": frames(),
    "error frame": turn("Half a", call("pay"), then={"type": "error", "error": {"message": "died"}}),
}


@pytest.mark.parametrize("reply", RETRYABLE.values(), ids=RETRYABLE)
async def test_transient_faults_are_retryable_and_tried_once(server, protocol, reply):
    server.add(reply, "never asked for")
    assert (await failure(server.model(protocol))).retryable
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (http_error(400, "unknown field foo"), "unknown field foo"),
        (http_error(400, "Provider returned error", metadata={"raw": "bad schema"}), "bad schema"),
        (http_error(401), "api_key="),
        (http_error(400, body=[{"error": {"message": "API key not valid."}}]), "api_key="),
        (http_error(404, body="Not Found"), "model's name, 'scripted'"),
        (http_error(400, "x is not a valid model ID"), "model's name"),
        (http_error(429, code="insufficient_quota"), "out of credit"),
        (http_error(429, code="project_spend_limit_exceeded"), "out of credit"),
        (http_error(400, "Your credit balance is too low"), "out of credit"),
        (http_error(402), "out of credit"),
        (frames({"error": {"code": 402, "message": "No funds"}}), "out of credit"),
    ],
)
async def test_lasting_faults_say_what_to_do(server, protocol, reply, advice):
    server.add(reply)
    error = await failure(server.model(protocol))
    assert not error.retryable and not isinstance(error, ContextOverflow)
    assert advice in str(error)


@pytest.mark.parametrize(
    "reply",
    [
        http_error(400, "Too much", code="context_length_exceeded"),
        http_error(400, "This model's maximum context length is 8192 tokens."),
        http_error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        http_error(400, "The input token count (2000000) exceeds the maximum number of tokens allowed"),
        http_error(500, "request (3021 tokens) exceeds the available context size (2048 tokens)"),
        http_error(413),
        frames({"error": {"message": "Your input exceeds the context window of this model."}}),
    ],
)
async def test_context_overflow(server, protocol, reply):
    server.add(reply)
    error = await failure(server.model(protocol))
    assert isinstance(error, ContextOverflow) and not error.retryable
    assert "Shorten" in str(error)


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({"retry_after": 7}, 7),
        ({"retry_after": 7, "headers": {"retry-after-ms": "250"}}, 0.25),
        ({"retry_after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"details": [{"retryDelay": "12s"}]}, 12),
        *(({"retry_after": junk}, None) for junk in ("soon", "-1", "nan", "inf", None)),
    ],
)
async def test_retry_after(server, fields, seconds):
    server.add(http_error(429, **fields))
    assert (await failure(server.model())).retry_after == seconds


async def test_retry_after_a_date(server, protocol):
    server.add(http_error(503, retry_after=formatdate(time.time() + 3600, usegmt=True)))
    assert 3000 < (await failure(server.model(protocol))).retry_after <= 3600


async def test_an_unreachable_server(server, protocol):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        message = str(await failure(server.model(protocol, base_url=url)))
    assert url in message and "server is running" in message


@on_both_loops
@pytest.mark.parametrize("reply", [HANG, turn("Half a", then=HANG)])
async def test_silence_times_out(server, protocol, reply):
    server.add(reply)
    error = await failure(server.model(protocol, idle_timeout=0.05))
    assert error.retryable and "idle_timeout" in str(error)


@on_both_loops
@pytest.mark.parametrize("reply", [HANG, turn("Half a", then=HANG)])
async def test_cancelling_aborts_the_request(server, protocol, reply):
    server.add(reply)
    async with anyio.create_task_group() as group:
        group.start_soon(ask, server.model(protocol))
        assert await anyio.to_thread.run_sync(server.hanging.wait, 60)
        group.cancel_scope.cancel()
    assert server.abandoned.wait(60)


@on_both_loops
async def test_a_listener_error_is_its_own_and_aborts_the_request(server, protocol):
    async def on_delta(delta):
        raise BrokenPipeError("stdout")

    server.add(turn("Half a", then=HANG))
    with pytest.raises(BrokenPipeError, match="stdout"):
        await server.model(protocol).respond(ModelRequest([Message.user("Hi")]), on_delta)
    assert server.abandoned.wait(60)


@pytest.mark.slow
def test_one_model_serves_many_event_loops_and_leaks_nothing(protocol, monkeypatch):
    async def several(model):
        texts = []

        async def one():
            texts.append((await ask(model)).message.text)

        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(one)
        return texts

    gc.collect()
    with ModelServer(default="Hi") as server, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        model = server.model(protocol)
        anyio.run(ask, model)
        monkeypatch.setattr(ssl.SSLContext, "__new__", lambda *_: pytest.fail("a second SSL context was made"))
        with ThreadPoolExecutor(2) as pool:
            texts = list(pool.map(lambda loop: anyio.run(several, model, backend=loop), ["asyncio", "trio"] * 2))
        gc.collect()
    assert texts == [["Hi"] * 3] * 4
    assert [warning.message for warning in caught if warning.category is ResourceWarning] == []


@pytest.mark.parametrize("reply", [http_error(401, "Bad key sk-secret-123"), frames("data: sk-secret-123\n\n")])
async def test_secrets_are_never_shown(server, protocol, reply):
    server.add(reply)
    model = server.model(protocol, api_key="sk-secret-123", base_url=server.origin.replace("//", "//me:secret-word@"))
    shown = "".join([*traceback.format_exception(await failure(model)), repr(model), model.identity])
    assert "[hidden]" in shown and "secret-" not in shown


async def test_a_redirect_is_not_followed(server, protocol):
    with ModelServer() as other:
        server.add(http_error(307, headers={"Location": other.url}))
        assert "Redirects" in str(await failure(server.model(protocol, headers={"X-Key": "secret"})))
    assert not other.requests
