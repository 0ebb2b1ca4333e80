"""What the `adk_*` agents have in common: one conversation, which the outermost of them starts and ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context, plan_of
from loopwright.core.base.media import Content, labelled, media_in
from loopwright.core.execution.inspection import latest_outputs
from loopwright.core.values.conversion import as_content
from loopwright.declarative.adk.transcript import Transcript

STAND_IN = "code"
"""The type of what the loader puts in place of a part whose mistake it has already noted."""
_ON_VALUES = ("input_mapping", "output_mapping", "output_key", "fallback", "needs_approval")


class AdkAgent(BaseAgent, listed=False):
    """Inside another of its kind, it adds to the transcript. Elsewhere it takes a message and gives the last reply."""

    async def execute(self, input: Any, ctx: Context) -> Any:
        if isinstance(input, Transcript):
            return await self._converse(input, ctx)
        ctx.set_partial(lambda: _reply_so_far(ctx))
        transcript = await self._converse(
            Transcript.opening("" if input is None else text_only(as_content(input))), ctx
        )
        for key in [key for key in ctx.state if key.startswith("temp:")]:
            del ctx.state[key]
        return transcript.last_reply

    async def _converse(self, transcript: Transcript, ctx: Context) -> Transcript:
        raise NotImplementedError


def text_only(content: Content) -> str:
    """The text of `content`. It is refused if it holds media, for which the conversation has no place."""
    if media := media_in(content):
        raise ValueError(f"adk_* agents take only text, and were given {media[0]!r}: use an `llm` agent for Media")
    return labelled(content)


def _reply_so_far(ctx: Context) -> str | None:
    transcripts = [output for output in latest_outputs(ctx) if isinstance(output, Transcript)]
    latest = transcripts[-1] if transcripts else ctx.get_partial()
    return latest.last_reply if isinstance(latest, Transcript) else None


def _member(agent: BaseAgent) -> BaseAgent:
    if not isinstance(agent, AdkAgent) and agent.type != STAND_IN:
        raise ValueError(f"only adk_* agents share a conversation: put this `{agent.type}` before or after them")
    if option := next((option for option in _ON_VALUES if getattr(plan_of(agent).agent, option)), None):
        raise ValueError(f"{agent.name} is handed a conversation, not a value: put `{option}` on the outermost agent")
    return agent


Member = Annotated[BaseAgent, AfterValidator(_member)]
Members = Annotated[Sequence[Member], AfterValidator(tuple)]
