"""ADK's sequence, loop and fan-out."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

from pydantic import Field

from loopwright.conditions import Condition, Fixed
from loopwright.core.api.context import Context
from loopwright.core.base.interrupts import Reason
from loopwright.core.base.results import LoopResult
from loopwright.core.definitions.fields import Count, PlainFunction
from loopwright.core.strategies.loop import Loop
from loopwright.declarative.adk.base import AdkAgent, Members
from loopwright.declarative.adk.transcript import Transcript
from loopwright.llm.dispatch import Part


class AdkSequentialAgent(AdkAgent):
    """Runs `steps` in order. It finishes them even after one has ended the loops around it."""

    steps: Members = ()

    async def _converse(self, transcript: Transcript, ctx: Context) -> Transcript:
        for step in self.steps:
            transcript = await ctx.call(step, transcript.for_step())
        return transcript


class AdkParallelAgent(AdkAgent):
    """Runs `agents` at once. None sees another's replies, and those after it see them all, in declared order."""

    agents: Members = ()
    reducers: dict[str, PlainFunction] = Field(default_factory=dict)

    async def _converse(self, transcript: Transcript, ctx: Context) -> Transcript:
        calls = [(agent, transcript.for_step(self.name, agent.name)) for agent in self.agents]
        branches = await ctx.gather(calls, reducers=self.reducers)
        return transcript.plus(*(entry for branch in branches for entry in branch.since(transcript)))


class AdkLoopAgent(AdkAgent):
    """Repeats `steps` up to `max_iterations` times, or until a tool at any depth escalates, as `exit_loop` does."""

    is_loop: ClassVar[bool] = True

    steps: Members = ()
    max_iterations: Count | None = None

    async def _converse(self, transcript: Transcript, ctx: Context) -> Transcript:
        if not self.steps:
            return transcript
        until = _Escalated() if self.max_iterations is None else _Escalated() | Fixed(self.max_iterations)
        body = Part(work=self._iterate)
        async with ctx.iterate(transcript, until=until, summary=_with_replies) as run:
            while await run.step(body):
                pass
        ended: Transcript = run.result
        return ended

    async def _iterate(self, start: Transcript, ctx: Context) -> Transcript:
        transcript = start
        for step in self.steps:
            transcript = await ctx.call(step, transcript.for_step())
            if transcript.has_escalated_since(start):
                break
        return transcript


class _Escalated(Condition):
    async def holds(self, memory: Any, loop: Loop) -> bool:
        return bool(loop.output.has_escalated_since(loop.initial))

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"{'An' if held else 'No'} agent ended the loop."

    def _reason(self, memory: Any, loop: Loop, held: bool) -> Reason:
        return Reason("exit", self.explain(memory, loop, held))


def _with_replies(result: LoopResult) -> LoopResult:
    """A loop over transcripts reports their replies."""
    last = result.last and result.last.last_reply
    return dataclasses.replace(result, last=last, accumulated=result.accumulated.last_reply)
