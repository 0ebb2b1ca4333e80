"""What the loop does with the odd things that providers send, over HTTP and the real SDKs."""

import pytest

from loopwright import LlmAgent, RunFailed, tool
from loopwright.events import Retrying
from loopwright.models import ContextOverflow, ModelError, Thinking, ToolCall
from loopwright.testing import call
from tests.support.conversations import assert_one_result_each, told
from tests.support.model_server import DONE, DROP, chunk, fragment, frames, http_error, turn

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "too busy", "code": 529}}


def echo(n: int, ctx):
    ctx.state.append("seen", n)
    return n


def run(model, **options):
    return LlmAgent(model, tools=[echo], **options).run_sync("go")


@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
@pytest.mark.parametrize("index", [{"index": 0}, {}])
def test_calls_with_one_index_or_none_and_ids_that_come_again(server, index, ids):
    pair = frames(*[fragment("echo", f'{{"n": {n}}}', id=ids[n], **index) for n in (0, 1)], chunk("stop"), DONE)
    server.add(pair, pair, "done")
    assert run(server.model()).state == {"seen": [0, 1, 0, 1]}
    assert_one_result_each(server.requests[2])


@pytest.mark.parametrize("label", ["stop", "unknown"])
def test_calls_run_whatever_the_label(server, model, label):
    server.add(turn(call("echo", n=1), finish=label), "done")
    assert run(model).state == {"seen": [1]}


def test_a_label_of_tool_calls_with_none_does_not_spin(server, model):
    server.add(turn("Hello", finish="tool_calls"), turn(finish="tool_calls"))
    assert run(model).output == "Hello"
    with pytest.raises(RunFailed, match="no text and no tool call"):
        run(model)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("arguments", "label"), [('{"n": 1}', "length"), ('{"n": 1', "length"), ('{"n": 1', "tool_calls")]
)
def test_a_call_that_was_cut_off_never_runs_and_retries_are_bounded(server, model, arguments, label):
    server.add(*[turn(ToolCall("echo", arguments), finish=label)] * 9)
    result = run(model)
    assert (result.status, result.state, len(server.requests)) == ("paused", {}, 3)
    assert all("cut off" in text for text in told(result))
    assert_one_result_each(server.requests[2])


def test_text_that_was_cut_off_is_not_an_answer(server, model):
    server.add(turn("Half a sen", finish="length"), "Short.")
    assert run(model).output == "Short." and "cut off" in str(server.requests[1].body)


def test_an_error_inside_a_stream_runs_no_tool_and_a_retry_does_not_double_the_text(server, protocol):
    broken = turn("Hello", call("echo", n=1), then=OVERLOADED)
    server.add(broken, "Hello", broken)
    result = run(server.model(protocol))
    assert (result.output, result.state, result.usage.model_calls) == ("Hello", {}, 1)
    with pytest.raises(RunFailed, match="too busy") as failed:
        run(server.model(protocol, retries=0))
    assert isinstance(failed.value.__cause__, ModelError) and failed.value.result.state == {}


@pytest.mark.anyio
async def test_transient_faults_are_retried_in_one_layer(server, protocol):
    server.add(http_error(429, retry_after=0.03), http_error(503), DROP, "done", *[http_error(500)] * 50)
    agent = LlmAgent(server.model(protocol, retry_delay=0.002), tools=[echo])
    async with agent.stream("go", only=[Retrying]) as running:
        first, second, third = [event.delay async for event in running]
    assert running.result.output == "done" and first == 0.03 and 0 < second < third
    with pytest.raises(RunFailed, match="tried 5 times"):
        await agent.run("go")
    assert len(server.requests) == 4 + 5


def test_a_lasting_fault_is_not_retried(server, model):
    server.add(http_error(400, "prompt is too long: maximum context length exceeded", code="context_length_exceeded"))
    with pytest.raises(RunFailed) as failed:
        run(model)
    assert isinstance(failed.value.__cause__, ContextOverflow) and len(server.requests) == 1


def test_a_malformed_function_call_is_retried_then_fails_by_name(server):
    server.add(*[frames(chunk("MALFORMED_FUNCTION_CALL"), DONE)] * 9)
    with pytest.raises(RunFailed, match="MALFORMED_FUNCTION_CALL"):
        run(server.model(retries=2))
    assert len(server.requests) == 3


def test_silence_after_a_tool_result_is_not_retried(server, model):
    server.add(call("echo", n=1), turn())
    assert (run(model).output, len(server.requests)) == ("", 2)


def resumed_request(server, model, store, first):
    """The request that follows a checkpoint, a pause and a resume."""
    server.add(first, call("gated", n=2), "done")
    agent = LlmAgent(model, tools=[echo, tool(echo, name="gated", needs_approval=True)], checkpoint_interval=1)
    paused = agent.run_sync("go", store=store)
    assert agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: True}).output == "done"
    assert_one_result_each(server.requests[2])
    return next(message for message in server.requests[2].body["messages"] if message["role"] == "assistant")


@pytest.mark.slow
def test_signed_reasoning_survives_the_store(server, store):
    text = {"type": "reasoning.text", "index": 0}
    pieces = [text | {"text": "One "}, text | {"text": "two"}, {"index": 0, "signature": "sig"}]
    signed = fragment("echo", '{"n": 1}', id="a", extra_content={"google": {"thought_signature": "abc"}})
    first = frames(*[chunk(reasoning_details=[piece]) for piece in pieces], signed, chunk("tool_calls"), DONE)
    sent = resumed_request(server, server.model(), store, first)
    assert sent["reasoning_details"] == [text | {"text": "One two", "signature": "sig"}]
    assert sent["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "abc"}}


@pytest.mark.slow
def test_a_thinking_block_survives_the_store(server, store):
    first = [Thinking("One two", {"signature": "sig"}), call("echo", n=1)]
    sent = resumed_request(server, server.model("anthropic"), store, first)
    assert sent["content"][0] == {"type": "thinking", "thinking": "One two", "signature": "sig"}
