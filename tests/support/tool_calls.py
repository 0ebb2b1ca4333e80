"""Calling tools the way that a model does."""

from loopwright import LlmAgent
from loopwright.models import ToolResult
from loopwright.testing import FunctionModel


class Script(FunctionModel):
    """Makes the calls of each turn, then answers. It goes by the conversation, so it also serves a resumed run.

    A turn is a call, a list of calls, or a function that returns either. `told` has the results so far.
    """

    def __init__(self, *turns):
        super().__init__(self._reply)
        self.turns = turns
        self.told = []
        self.offered = []

    def _reply(self, request):
        results = [part for message in request.messages for part in message.parts if isinstance(part, ToolResult)]
        self.told = [result.content for result in results]
        self.offered = [tool.name for tool in request.tools]
        taken = sum(message.role == "assistant" for message in request.messages)
        turn = self.turns[taken] if taken < len(self.turns) else "Finished."
        return turn() if callable(turn) else turn


def agent_with(*tools, **options):
    return LlmAgent(tools=tools, max_failed_turns=None, max_repeats=None, **{"name": "worker", **options})


async def told(tools, *turns, **options):
    """What the model is told about each call, in a run that completes."""
    script = Script(*turns)
    result = await agent_with(*(tools if isinstance(tools, list) else [tools])).run("Go.", model=script, **options)
    assert result.status == "completed", result.message
    return script.told
