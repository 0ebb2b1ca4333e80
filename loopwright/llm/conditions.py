"""Conditions on the turns of a tool loop, for an `LlmAgent`'s `until`. There, `loop.output` is the last `Turn`."""

from __future__ import annotations

import re
from typing import Any

from pydantic import Field

from loopwright.conditions import Condition
from loopwright.core import model
from loopwright.core.fields import Positive
from loopwright.core.loop import Loop
from loopwright.llm.turns import Turn


def _turn(condition: Condition, loop: Loop) -> Turn:
    if not isinstance(loop.output, Turn):
        raise TypeError(f"{type(condition).__name__} looks at a model's turns: put it in the LlmAgent's own `until`")
    return loop.output


class FinishReason(Condition):
    """True when the provider gave this reason for the end of a reply."""

    reason: model.FinishReason = Field(kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        turn = _turn(self, loop)
        return turn.finish_reason == self.reason and not (self.reason == "stop" and turn.decision == "refused")

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"The last reply's finish reason was {'' if held else 'not '}{self.reason}."


class ToolCalled(Condition):
    """True once the tool `name` has been called and has succeeded."""

    name: str = Field(kw_only=False)

    def initialize(self) -> Any:
        return {"called": False}

    def observe(self, memory: Any, loop: Loop) -> None:
        observations = _turn(self, loop).observations
        memory["called"] |= any(o.call.name == self.name and o.outcome == "done" for o in observations)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return bool(memory["called"])

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"The tool {self.name} was {'' if held else 'not '}called."


class TextMarker(Condition):
    """True when the model's answer, or any loop's text output, has `marker` as a whole word.

    An agent that waits for a marker does not take a reply without it as its final answer.
    """

    marker: str = Field(default="DONE", min_length=1, kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        text = loop.output if isinstance(loop.output, str) else _turn(self, loop).answer
        return text is not None and self._is_in(text)

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"The reply {'said' if held else 'did not say'} {self.marker}."

    def _is_in(self, text: str) -> bool:
        start, end = (r"\b" if re.match(r"\w", edge, re.ASCII) else "" for edge in (self.marker[0], self.marker[-1]))
        return re.search(start + re.escape(self.marker) + end, text, re.ASCII) is not None


class MessageCount(Condition):
    """True once the conversation has `n` messages. The results of one turn's calls are one message."""

    n: Positive = Field(kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return _turn(self, loop).message_count >= self.n

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"The conversation has {_turn(self, loop).message_count} of {self.n} messages."
