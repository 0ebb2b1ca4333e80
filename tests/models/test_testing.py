import json

import pytest
from pydantic import BaseModel

from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import Usage
from loopwright.models import Delta, Message, ModelRequest, ModelResponse, Price, Thinking
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.support.asking import ask, failure

pytestmark = pytest.mark.anyio


class Point(BaseModel):
    x: int


async def test_each_kind_of_reply():
    whole = ModelResponse(Message.assistant("cut"), "length")
    model = ScriptedModel(["Hi", {"at": Point(x=1)}, Point(x=2), Message.assistant("Bye"), whole, KeyError("k")])
    assert await ask(model) == ModelResponse(Message.assistant("Hi"), "stop", Usage(10, 5))
    assert json.loads((await ask(model)).message.text) == {"at": {"x": 1}}
    assert json.loads((await ask(model)).message.text) == {"x": 2}
    assert (await ask(model)).message.text == "Bye"
    assert await ask(model) is whole
    with pytest.raises(KeyError):
        await ask(model)
    model.assert_finished()


async def test_parts_are_streamed():
    model = ScriptedModel([[Thinking("Hm"), " One  two\n", call("a", name="x"), call("b")]])
    assert (await ask(model, deltas=(deltas := []))).finish_reason == "tool_calls"
    assert deltas == [
        Delta("thinking", "Hm"),
        *(Delta("text", word) for word in (" ", "One  ", "two\n")),
        Delta("arguments", '{"name": "x"}', 0, "a"),
        Delta("arguments", "{}", 1, "b"),
    ]


async def test_requests_keep_their_own_messages():
    async def ignore(delta):
        pass

    model, history = ScriptedModel(["ok"]), [Message.user("Hi")]
    await model.respond(ModelRequest(history), ignore)
    history.clear()
    assert model.requests[0].messages == [Message.user("Hi")]


async def test_too_few_and_too_many_calls():
    model = ScriptedModel(["only"])
    assert model.unused == ["only"]
    with pytest.raises(AssertionError, match="only"):
        model.assert_finished()
    await ask(model)
    error = await failure(model, "One more")
    assert not error.retryable and "2 requested, 1 scripted" in str(error) and "One more" in str(error)
    with pytest.raises(AssertionError):
        model.assert_finished()


async def test_functions_sync_and_async():
    async def shout(request):
        return request.messages[-1].text.upper()

    assert (await ask(FunctionModel(shout), "hi")).message.text == "HI"
    response = await ask(FunctionModel(lambda request: call("a"), usage=None))
    assert (response.message.calls, response.usage) == ([call("a")], None)


async def test_mistakes_are_named():
    with pytest.raises(UsageError, match="list of replies"):
        ScriptedModel("Hi")
    with pytest.raises(UsageError, match="cannot reply with None"):
        await ask(FunctionModel(lambda request: None))


def test_price_and_identity():
    assert ScriptedModel([]).price(Usage()) is None
    assert ScriptedModel([], price=Price(input=1, output=2)).price(Usage(10**6, 10**6)) == 3
    assert ScriptedModel([]).identity != ScriptedModel([]).identity
