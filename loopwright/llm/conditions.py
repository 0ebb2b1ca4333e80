"""Conditions on the turns of a tool loop, for an `LlmAgent`'s `until`. There, `loop.output` is the last `Turn`."""

from __future__ import annotations

import re
from typing import Any

from pydantic import Field

from loopwright.conditions import Condition
from loopwright.core.base import model
from loopwright.core.definitions.fields import Positive
from loopwright.core.strategies.loop import Loop
from loopwright.llm.turns import Turn

_GAP = r"""[ \t*`"']+"""
_WORD_BEFORE = re.compile(rf"\w{_GAP}\Z")
_WORD_AFTER = re.compile(rf"{_GAP}\w")
_NOT = r"(\b(not|cannot|never|almost|nearly)|n['\u2019]t)"
_NEGATION = re.compile(rf"{_NOT}( (yet|quite|fully|be|been))*{_GAP}\Z", re.IGNORECASE)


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
    """True when the model's answer, or any loop's text output, has `marker`.

    After "not", or as a plain word in the middle of a sentence, it is only being talked about.
    An agent that waits for a marker does not take a reply without it as its final answer.
    """

    marker: str = Field(default="DONE", min_length=1, kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        text = loop.output if isinstance(loop.output, str) else _turn(self, loop).answer
        return text is not None and says_marker(text, self.marker)

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"The reply {'said' if held else 'did not say'} {self.marker}."


def says_marker(text: str, marker: str) -> bool:
    """Whether `text` says `marker`, and does not merely mention it."""
    start, end = (r"\b" if re.match(r"\w", edge, re.ASCII) else "" for edge in (marker[0], marker[-1]))
    for found in re.finditer(start + re.escape(marker) + end, text, re.ASCII):
        before, after = text[: found.start()][-40:], text[found.end() :]
        is_mid_sentence = start and end and _WORD_BEFORE.search(before) and _WORD_AFTER.match(after)
        if not (is_mid_sentence or _NEGATION.search(before)):
            return True
    return False


class MessageCount(Condition):
    """True once the conversation has `n` messages. The results of one turn's calls are one message."""

    n: Positive = Field(kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return _turn(self, loop).message_count >= self.n

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"The conversation has {_turn(self, loop).message_count} of {self.n} messages."
