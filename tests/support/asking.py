"""One request to a model, without an agent."""

import pytest

from loopwright.models import Message, ModelError, ModelRequest, ToolSpec

WEATHER = ToolSpec(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


async def ask(model, *messages, deltas=None, **fields):
    """The model's response. Its fragments are appended to `deltas`."""

    async def on_delta(delta):
        if deltas is not None:
            deltas.append(delta)

    history = [Message.user(item) if isinstance(item, str) else item for item in messages or ["Hello"]]
    return await model.respond(ModelRequest(history, **fields), on_delta)


async def failure(model, *messages, **fields):
    """The `ModelError` that the request must raise."""
    with pytest.raises(ModelError) as caught:
        await ask(model, *messages, **fields)
    return caught.value
