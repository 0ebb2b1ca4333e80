"""One turn: ask the model, run its calls, and weigh its answer."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.messages import Message
from loopwright.core.base.model import ModelLike, ModelResponse
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.execution.turns import TurnRecord
from loopwright.llm import memory
from loopwright.llm.arguments import parse_arguments
from loopwright.llm.conversation import with_distinct_ids, with_valid_arguments
from loopwright.llm.handoffs import is_handoff, with_one_handoff
from loopwright.llm.hooks import as_leaf, call_hook, objection
from loopwright.llm.toolbox import stop
from loopwright.llm.tools import Tool
from loopwright.llm.turns import Decision, Observation, Turn
from loopwright.models.call import Ask

if TYPE_CHECKING:
    from loopwright.llm.tool_loop import ToolLoop

_CUT_OFF = "your reply was cut off at the output limit. Send less at a time."
CLOSING = "This is your last turn, and you cannot use tools. Give your best final answer from what you have."
_MALFORMED = "Your answer is not in the required form:"
_REPEATING = "You are repeating the same calls and getting the same results. Try something else, or give your answer."


@dataclass
class Step:
    """The coming turn, as `prepare_step` sees it. Changes to it hold for this turn only."""

    number: int
    messages: list[Message]
    instructions: str
    tools: list[str]
    """The names of the tools on offer."""
    model: ModelLike | None
    turns: list[Turn]
    memory: Any


class TurnTaking:
    """One turn in progress."""

    def __init__(self, loop: ToolLoop, ctx: Context) -> None:
        self.loop = loop
        self.agent = loop.llm
        self.ctx = ctx
        self.notice: str | None = None
        self.reply: Message | None = None
        self._tools = loop.tools

    async def take(self) -> Turn:
        loop, ctx = self.loop, self.ctx
        started = loop.loop.elapsed
        record = TurnRecord(ctx)
        is_last = self.agent.closing_answer and loop.is_last_turn()
        closing = record.is_closing(loop.asker.model_call.name, is_due=is_last)
        self.notice = CLOSING if closing else _REPEATING if loop.is_repeating() else None
        response = await self._ask(closing)
        reply = self.reply = with_distinct_ids(response.message, loop.call_ids)
        refusal = "no turns are left." if closing else _CUT_OFF if response.finish_reason == "length" else None
        observations = await loop.dispatcher.run(ctx, reply.calls, self._tools, refusal, quiet=record.is_replay)
        observations = with_one_handoff(observations, self._tools)
        if any(observation.outcome != "done" for observation in observations):
            reply = self.reply = with_valid_arguments(reply)
        decision, answer, feedback = await self._weigh(response, observations, closing)
        if decision in ("refused", "handoff"):
            observations = tuple(map(self._unless_stop, observations))
        count = len(loop.messages) + 1 + (self.notice is not None) + bool(observations) + (feedback is not None)
        seconds, usage = loop.loop.elapsed - started, record.meter.total
        turn = Turn(
            loop.loop.iteration, decision, reply, response.finish_reason, observations, seconds, usage, count,
            answer, self.notice, feedback,
        )  # fmt: skip
        if self.agent.memory == "state" or self.agent.on_step is not None:
            turn = await self._remember(turn)
        return record.keep(turn, seconds)

    async def _ask(self, closing: bool) -> ModelResponse:
        loop, agent = self.loop, self.agent
        messages, instructions, model, specs = loop.visible_messages(), loop.instructions, agent.model, loop.specs
        if self.notice is not None:
            messages.append(Message.user(self.notice))
        if agent.prepare_step is not None:
            step = await self._prepare(messages)
            messages, instructions, model = list(step.messages), step.instructions, step.model
            specs = [spec for spec in specs if spec.name in self._tools]
        is_reformatting = bool(loop.turns) and (loop.turns[-1].feedback or "").startswith(_MALFORMED)
        # Many servers cannot take tools and a schema together, so the schema is enforced only where no tool is wanted.
        only_answer = closing or is_reformatting or not specs
        request = loop.asker.request(messages, instructions, specs, only_answer=only_answer)
        after_results = bool(messages) and messages[-1].role == "tool"
        ask = Ask(model, request, _usable_after_results if after_results else _usable, loop.session_view, loop.count)
        response: ModelResponse = await self.ctx.call(loop.asker.model_call, ask)
        return response

    async def _prepare(self, messages: list[Message]) -> Step:
        loop, agent = self.loop, self.agent
        assert agent.prepare_step is not None
        state = loop.memory_now() and loop.memory_now().model_copy(deep=True)
        step = Step(
            loop.loop.iteration, messages, loop.instructions, list(loop.tools), agent.model, [*loop.turns], state
        )
        step = await maybe_await(agent.prepare_step(step)) or step
        if not isinstance(step, Step):
            raise UsageError("`prepare_step` changes the step that it is given, and returns that or None")
        for name in step.tools:
            if name not in loop.tools:
                raise UsageError(f"`prepare_step` offers {name!r}, which is not a tool.{hint(str(name), loop.tools)}")
        self._tools = {name: loop.tools[name] for name in await self.ctx.decide(lambda: list(step.tools))}
        return step

    async def _weigh(
        self, response: ModelResponse, observations: tuple[Observation, ...], closing: bool
    ) -> tuple[Decision, str | None, str | None]:
        """What the model decided, its answer if that stands, and what to tell it."""
        decision: Decision = "answer"
        answer, all_done = response.message.text, all(observation.outcome == "done" for observation in observations)
        if response.finish_reason == "length":
            return "refused", None, None if observations else f"Not accepted: {_CUT_OFF}"
        if any(is_handoff(observation, self._tools) for observation in observations):
            return "handoff", None, None
        if stops := [o for o in observations if o.outcome == "done" and self._is_stop(o.call.name)]:
            if not all_done:
                return "refused", None, "You cannot stop yet: look at the calls that did not succeed."
            call = stops[-1].call
            decision, answer = "stop", call.arguments if self.loop.asker.form else parse_arguments(call)["answer"]
        elif observations and not (answer.strip() if closing else all_done and self.loop.has_marker(answer)):
            return "call", None, None
        elif self.loop.markers and not closing and not self.loop.has_marker(answer):
            return "continue", None, f"Go on. Say {self.loop.markers[0].marker} when the task is complete."
        try:
            value = self.loop.asker.read_answer(answer)
        except ValueError as error:
            return "refused", None, f"{_MALFORMED} {error}"
        if self.agent.verify is not None and (reason := await objection(self.ctx, self.agent.verify, value)):
            return "refused", None, f"The task is not done yet: {reason}"
        return decision, answer, None

    def _is_stop(self, name: str) -> bool:
        return isinstance(tool := self._tools.get(name), Tool) and tool.call is stop

    def _unless_stop(self, observation: Observation) -> Observation:
        """In a turn that was refused or handed over, a call of the stop tool did not succeed."""
        if observation.outcome == "done" and self._is_stop(observation.call.name):
            return dataclasses.replace(observation, outcome="failed", content="Not accepted.")
        return observation

    async def _remember(self, turn: Turn) -> Turn:
        state = None
        if self.agent.memory == "state":
            state = memory.updated(self.loop.memory_now(), turn, self.loop.tools)
        if (on_step := self.agent.on_step) is not None:
            state = await as_leaf(self.ctx, "on_step", functools.partial(_on_step, on_step, turn, state))
        return dataclasses.replace(turn, memory=state)


async def _on_step(on_step: Any, turn: Turn, state: BaseModel | None, leaf: Context) -> BaseModel | None:
    returned = await call_hook(on_step, leaf, turn, leaf.state if state is None else state)
    if returned is not None and (state is None or not isinstance(returned, type(state))):
        raise TypeError("`on_step` changes the state that it is given, or returns a new one of that type")
    return returned or state


def _usable_after_results(response: ModelResponse) -> None:
    """A model may have nothing to add to a tool's result, so silence with a normal stop is an empty answer."""
    if response.finish_reason != "stop":
        _usable(response)


def _usable(response: ModelResponse) -> None:
    if response.finish_reason == "content_filter":
        raise ValueError("the provider's content filter stopped it")
    if response.finish_reason != "length" and not response.message.calls and not response.message.text.strip():
        raise ValueError("it has no text and no tool call")
