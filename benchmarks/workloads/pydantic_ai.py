"""Pydantic AI: an Agent driven by a FunctionModel."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits

NAME, PACKAGE = "Pydantic AI", "pydantic-ai-slim"


async def tool_loop(steps, measured):
    calls = []

    async def noop() -> str:
        """Do nothing."""
        calls.append(None)
        return "ok"

    async def script(messages, info):
        assert len(messages) == 2 * len(calls) + 1
        part = ToolCallPart("noop", {}, f"c{len(calls)}") if len(calls) < steps else TextPart("done")
        # With no usage given, FunctionModel would estimate tokens over the whole history.
        return ModelResponse(parts=[part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    agent = Agent(FunctionModel(script), tools=[noop])
    with measured:
        result = await agent.run("go", usage_limits=UsageLimits(request_limit=None))
    assert result.output == "done"
    return len(calls)
