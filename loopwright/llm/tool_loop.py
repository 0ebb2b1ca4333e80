"""An `LlmAgent`'s turns, as the iterations of a loop."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from loopwright.accumulators import Collect
from loopwright.conditions import Condition
from loopwright.core.api.context import Context
from loopwright.core.base.interrupts import LoopExit, Reason
from loopwright.core.base.media import attached, text_or_content
from loopwright.core.base.messages import Message
from loopwright.core.base.results import LoopResult
from loopwright.core.execution.inspection import item_of, session_of, telemetry_of
from loopwright.core.execution.tool_calls import spec_of
from loopwright.core.strategies.condition import as_condition, parts_of
from loopwright.core.strategies.guard import Guard
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import MISSING
from loopwright.guards import Failures, MaxIterations, Stuck
from loopwright.guards.stuck import cycle_length
from loopwright.llm import memory
from loopwright.llm.arguments import canonical_arguments
from loopwright.llm.conditions import TextMarker, says_marker
from loopwright.llm.conversation import trimmed, with_valid_arguments
from loopwright.llm.dispatch import Dispatcher, Part
from loopwright.llm.handoffs import Handover
from loopwright.llm.toolbox import Toolbox, stop
from loopwright.llm.tools import BaseTool, Tool
from loopwright.llm.turn_taking import CLOSING, TurnTaking
from loopwright.llm.turns import Turn, exchange
from loopwright.models.estimate import RunningCount
from loopwright.models.prompts import SessionView

if TYPE_CHECKING:
    from loopwright.llm.agent import Asker, LlmAgent


class _Answered(Condition):
    """True when the model's answer stands, or it has handed the conversation over."""

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return loop.output.answer is not None or loop.output.decision == "handoff"

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return self._reason(memory, loop, held).message

    def _reason(self, memory: Any, loop: Loop, held: bool) -> Reason:
        turns = f"{loop.iteration:,} turn{'s' * (loop.iteration != 1)}"
        if not held:
            return Reason("answer", "The model has given no final answer.")
        if loop.output.decision == "handoff":
            return Reason("handoff", f"The model handed the conversation over after {turns}.")
        if loop.output.notice == CLOSING:
            return Reason(MaxIterations.type, f"Reached the limit of {turns}, and the model gave a closing answer.")
        return Reason(loop.output.decision, f"The model gave its answer after {turns}.")


class _Turns(Collect):
    """Keeps every turn. The conversation is derived from them, so a checkpoint holds each message once."""


class _TypedStop(Tool):
    """The stop tool with the output's schema. Its arguments are checked later, as an answer."""

    async def execute(self, input: Any, ctx: Context) -> Any:
        result = await super().execute({"answer": ""}, ctx)
        telemetry_of(ctx).capture_tool("arguments", input)
        return result


def _what_happened(loop: Loop) -> Any:
    """A turn as the repeat guard sees it. Results count, so polling that makes progress is no repeat."""
    turn: Turn = loop.output
    calls = [
        (o.call.name, canonical_arguments(o.call), o.content, *(media.digest for media in o.media))
        for o in turn.observations
    ]
    return sorted(calls) or turn.text


def _problem_in(turn: Turn) -> str | None:
    """Why a turn counts as failed, if it does."""
    if turn.decision == "refused":
        return turn.feedback or turn.observations[0].content
    if turn.observations and all(observation.outcome == "failed" for observation in turn.observations):
        return turn.observations[-1].content[:300]
    return None


class ToolLoop:
    """One execution of an agent that takes turns."""

    def __init__(
        self, agent: LlmAgent, asker: Asker, ctx: Context, handover: Handover, instructions: str, toolbox: Toolbox
    ) -> None:
        self.llm, self.asker = agent, asker
        self._toolbox = toolbox
        self._team = handover.team
        self._session = session_of(ctx) if handover.in_session else None
        self._past = [] if self._session is None else self._session.past.messages
        opening = [*self._past, *handover.messages]
        self._task = max((index for index, message in enumerate(opening) if message.role == "user"), default=0)
        self._first_memory = None
        if agent.memory == "state":
            instructions = "\n\n".join(filter(None, (instructions, memory.INSTRUCTIONS)))
            self._first_memory = memory.initial_state(agent.working_state, opening[self._task].text)
        self.instructions = "\n\n".join(filter(None, (instructions, *toolbox.instructions)))
        self._offer_tools()
        self.markers = [condition for condition in parts_of(agent.until) if isinstance(condition, TextMarker)]
        self._ctx = ctx
        self._messages = list(opening)
        self._turns_listed = 0
        team = self._team
        self._shown = team.shown_to(agent.name, opening) if team.descriptions else self._past
        self.count = RunningCount()
        self.session_view = None
        if self._past:
            positions = {id(message): position for position, message in enumerate(self._shown[: len(self._past)])}
            self.session_view = SessionView(
                positions, [team.lead, [*team.descriptions], agent.name] if team.descriptions else None
            )
        self.call_ids = {call.id for message in opening for call in message.calls}
        self._current: TurnTaking | None = None

    async def run(self) -> Any:
        """Take turns until the agent has its answer, and return that."""
        agent, ctx, turn = self.llm, self._ctx, Part(work=self._take_turn)
        shows_work = agent.check_output is None
        try:
            async with ctx.iterate(
                until=_Answered() if agent.until is None else as_condition(agent.until) | _Answered(),
                accumulator=_Turns(),
                checkpoint_interval=agent.checkpoint_interval,
                output=self._answer,
                guards=self._guards,
                problem=_problem_in,
                summary=self._with_messages,
                hidden=True,
            ) as self._run:
                self.loop, self.dispatcher = self._run.loop, Dispatcher(agent, self._run.loop)
                if shows_work:
                    ctx.set_partial(self._text_so_far)
                while await self._run.step(turn):
                    pass
        except LoopExit as leaving:
            leaving.output = None  # what the model said on leaving is not the loop's work
            raise
        if shows_work:
            ctx.set_partial(lambda: self._run.result)
        return self._run.result

    def _offer_tools(self) -> None:
        self.tools = self._toolbox.by_name()
        if isinstance(self._first_memory, memory.WorkingState) and self.tools:
            self.tools.setdefault("note", memory.note_tool())
        if self.asker.form is not None:
            self.tools = {name: self._taking_the_output(tool) for name, tool in self.tools.items()}
        self.specs = [spec_of(tool) for tool in self.tools.values()]

    def _taking_the_output(self, tool: BaseTool) -> BaseTool:
        """With an `output_type`, the stop tool's arguments are the output."""
        if not (isinstance(tool, Tool) and tool.call is stop):
            return tool
        assert self.asker.form is not None
        options = {name: getattr(tool, name) for name in tool.model_fields_set}
        options.update(parameters=self.asker.form.schema, repeatable=True)
        return _TypedStop(**options)

    def _guards(self, guards: list[Guard]) -> list[Guard]:
        agent = self.llm
        is_limited = any(isinstance(guard, MaxIterations) and guard.action != "warn" for guard in guards)
        if agent.max_turns is not None and (not is_limited or "max_turns" in agent.model_fields_set):
            guards.append(MaxIterations(agent.max_turns))
        if agent.max_failed_turns is not None and not any(isinstance(guard, Failures) for guard in guards):
            guards.append(Failures(agent.max_failed_turns, action="ask"))
        # A turn never equals another, so a plain Stuck is made to look at what the turn did.
        guards = [
            g.model_copy(update={"by": _what_happened}) if isinstance(g, Stuck) and g.by == "output" else g
            for g in guards
        ]
        if agent.max_repeats is not None and not any(isinstance(guard, Stuck) for guard in guards):
            guards.append(Stuck(agent.max_repeats + 1, by=_what_happened))
        return guards

    async def _take_turn(self, _: Any, ctx: Context) -> Turn:
        if await self._toolbox.refresh(self.loop.iteration, ctx):
            self._offer_tools()
        self._current = TurnTaking(self, ctx)
        turn = await self._current.take()
        self._current = None
        self._run.report(stage=turn.decision)
        if (leaving := self.dispatcher.exit) is not None:
            raise LoopExit(leaving.loop, leaving.path, turn)
        return turn

    @property
    def turns(self) -> list[Turn]:
        turns: list[Turn] = self._run.total
        return turns

    @property
    def messages(self) -> list[Message]:
        """The whole conversation."""
        for turn in self.turns[self._turns_listed :]:
            self._messages += turn.messages
            self.call_ids.update([observation.call.id for observation in turn.observations])
        self._turns_listed = len(self.turns)
        return self._messages

    def added(self, messages: list[Message]) -> list[Message]:
        """`messages` less those that the session had, and less an answer that `check_output` has yet to pass."""
        last = self.turns[-1] if self.turns and self._team.checks_output else None
        is_unchecked = last is not None and last.answer is not None and not last.observations
        return messages[len(self._past) : -1 if is_unchecked else None]

    def memory_now(self) -> Any:
        return self.turns[-1].memory if self.turns else self._first_memory

    def visible_messages(self) -> list[Message]:
        """A new list of what the model is shown."""
        messages, budget = self.messages, self.llm.max_history_tokens
        if self.llm.memory == "state":
            return memory.view(self.memory_now(), messages[self._task], self.turns[-1] if self.turns else None)
        if self._team.descriptions:
            self._shown += messages[len(self._shown) :]  # its own, since a handoff ends the loop
            messages = self._shown
        return list(messages) if budget is None else trimmed(messages, self._task, budget)

    def is_last_turn(self) -> bool:
        return self._run.limit is not None and self.loop.iteration + 1 >= self._run.limit

    def is_repeating(self) -> bool:
        """Whether one more repeat would trip the guard."""
        for watch in self._run.watches:
            if isinstance(guard := watch.guard, Stuck) and guard.by is _what_happened:
                return bool(cycle_length(watch.memory, guard.window, early=1))
        return False

    def has_marker(self, text: str) -> bool:
        return any(says_marker(text, condition.marker) for condition in self.markers)

    def _answer(self) -> Any:
        """The answer. Without one, the last thing said, unless the output must have a type or be verified."""
        if not self.turns:
            return None
        last = self.turns[-1]
        if last.answer is not None:
            return self.asker.read_answer(last.answer)
        if self.asker.form is not None or self.llm.verify is not None or last.decision == "refused":
            return None
        results = (attached(o.content, o.media) for o in reversed(last.observations) if o.outcome == "done")
        return last.text or next(map(text_or_content, results), None)

    def _text_so_far(self) -> Any:
        current = self._current
        partial = current.ctx.get_partial(MISSING) if current and current.reply is None else MISSING
        return self._answer() if partial is MISSING else partial

    def _with_messages(self, result: LoopResult) -> LoopResult:
        messages, current = list(self.messages), self._current
        if current is not None and current.reply is not None:
            # The turn was interrupted. Its calls still get one result each, so that the conversation can be continued.
            why = result.message or "the run was paused or cancelled, or failed."
            observations = self.dispatcher.observations(why)
            messages += exchange(current.notice, with_valid_arguments(current.reply), observations, None)
        if self._session is not None:
            self._session.keep(self.added(messages), self._team.speaker_after(messages), item_of(self._ctx))
        return dataclasses.replace(result, turns=list(self.turns), messages=messages)
