"""Asking a person: approvals, guards' questions and unknown outcomes all go through `ask`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loopwright.core.base import events
from loopwright.core.base.errors import InvalidAnswer, LoopwrightError, UnstorableValue
from loopwright.core.base.interrupts import Paused, Stopped
from loopwright.core.base.results import Pending
from loopwright.core.expressions.templates import expression
from loopwright.core.journal import question_ids
from loopwright.core.journal.addresses import APPROVAL, OUTCOME
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import preview
from loopwright.core.values.copying import MISSING, copy_if_possible, copy_value, same

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

Check = Callable[[Any], Any]
"""Returns the answer to use, or raises `ValueError` saying what is wrong with it."""
GO_ON = " Go on?"
"""What a guard's question adds to its problem."""


class LiveQuestion:
    """A question that a stream's reader can answer."""

    def __init__(self, pending: Pending, accept: Check) -> None:
        self.pending = pending
        self.settled = engine.Event()
        self.answer: Any = MISSING
        self.shares_id = False
        self._accept = accept

    def give(self, answer: Any) -> None:
        if self.shares_id:
            raise question_ids.shared(self.pending.id, "Cancel the run and resume it")
        self.answer = self._accept(answer)
        self.settled.set()


def summarize_question(pending: Pending) -> dict[str, Any]:
    """A question as plain JSON, with its input as text."""
    facts = {name: getattr(pending, name) for name in ("id", "path", "kind", "question")}
    return {**facts, "input": preview(pending.input)}


async def ask(
    ctx: Call,
    mark: str,
    kind: Any,
    question: str,
    input: Any,
    check: Check,
    *,
    record_false: bool = False,
    template: str | None = None,
) -> Any:
    """Get an answer: a recorded one, one given on resuming, or a live one. With none of these, pause.

    An answer holds only for the run, the input and the question's `template` that were shown, so the id depends on
    them. A `False` that stops the run is not recorded, so that resuming asks again.
    """
    run, journal = ctx._scope.run, ctx._scope.run.journal
    shown = "" if journal is None else journal.encode(ctx, {"input": input, "template": template})
    entry = journal and journal.read(ctx, mark)
    earlier = entry.value if entry else {}
    unchanged = bool(
        journal
        and entry
        and same({"input": earlier["input"], "template": earlier.get("template")}, journal.store.decode(shown))
    )
    if unchanged:
        identity = earlier["id"]
    elif run.has_short_ids:
        identity = question_ids.format_1_id(run.id, ctx._address + mark, shown)
    else:
        identity = question_ids.new_id(run.id, ctx._address + mark, journal and (input, template))
    pending = Pending(identity, ctx.path, question, copy_if_possible(input), kind)
    asked = {"id": identity, "path": pending.path, "question": question, "kind": kind, "input": input}
    if template is not None:
        asked["template"] = template

    def accept(answer: Any) -> Any:
        try:
            answer = copy_value(check(answer))
            if journal is not None:
                journal.store.encode(answer)
        except (ValueError, UnstorableValue) as error:
            raise InvalidAnswer(f"the answer to {identity} ({pending.path}) was refused: {error}") from None
        return answer

    answer = MISSING
    if entry and unchanged and entry.kind == "answer":
        return earlier["answer"]
    if entry and earlier["id"] in run.answers:
        given = run.answers.pop(earlier["id"])
        try:
            if not unchanged:
                raise InvalidAnswer(
                    f"{earlier['id']} ({pending.path}) changed since it was asked: it is now {identity}"
                )
            answer = accept(given)
        except InvalidAnswer as error:
            run.refused_answers.append(str(error))
    if answer is MISSING:
        if journal is not None and not unchanged:
            journal.write(ctx, mark, "question", asked)
        answer = await _wait(ctx, LiveQuestion(pending, accept))
    run.reports.note_answer(ctx)
    if journal is not None and (answer is not False or record_false):
        journal.write(ctx, mark, "answer", {**asked, "answer": answer})
        await journal.commit(ctx)
    return answer


async def _wait(ctx: Call, question: LiveQuestion) -> Any:
    run, pending = ctx._scope.run, question.pending
    if run.halt is not None:
        raise Stopped(run.halt)
    await ctx._plan.agent._on_question(ctx, pending)
    if run.waiting is None:
        await run.emit(events.Question(pending.path, pending))
        raise Paused([pending])
    if run.journal is not None:
        await run.journal.commit(ctx)
    question.shares_id = pending.id in run.waiting
    run.waiting[pending.id] = question
    for timer in ctx._scope.timers:
        timer.hold()
    try:
        await run.emit(events.Question(pending.path, pending))
        if run.halt is None:
            await question.settled.wait()
    finally:
        run.waiting.pop(pending.id, None)
        for timer in ctx._scope.timers:
            timer.release()
    if question.answer is MISSING:
        raise Paused([pending]) if run.halt is None else Stopped(run.halt)
    return question.answer


async def approval(ctx: Call, value: Any) -> Any:
    """The input that a person approved."""
    agent, journal = ctx._plan.agent, ctx._scope.run.journal
    if journal and (own := journal.read(ctx)) and own.kind == "done" and not journal.read(ctx, APPROVAL):
        return value  # it finished before the gate was added
    is_rehearsed = journal and ctx._scope.run.rehearsal is not None and journal.has(ctx)
    if journal and is_rehearsed and getattr(journal.read(ctx, APPROVAL), "kind", "question") == "question":
        return value  # it had begun before, and a rehearsal must see its records
    if agent.needs_approval is not True and not (journal and journal.read(ctx, APPROVAL)):
        if journal and journal.has(ctx):
            return value
        is_gated = functools.partial(_is_gated, ctx, agent.needs_approval, value)
        if not await ctx._scope.run.executor.consult(ctx, is_gated):
            return value

    def check(answer: Any) -> Any:
        if isinstance(answer, bool):
            return answer
        if journal and journal.has(ctx):
            raise ValueError("it has recorded steps, which an edit would not reach: answer true or false, or fork")
        return agent._check_edit(value, answer)

    question = f"Run {ctx._plan.name}?"
    answer = await ask(ctx, APPROVAL, "approval", question, value, check, record_false=agent._outlives_denial)
    if answer is False:
        raise agent._denial(ctx)
    return value if answer is True else answer


def _is_gated(ctx: Call, test: Any, value: Any) -> bool:
    answer = expression(test)(ctx._names(value)) if isinstance(test, str) else test(copy_value(value))
    if answer is None or hasattr(answer, "__await__"):
        getattr(answer, "close", lambda: None)()
        raise TypeError("needs_approval must be a plain function that returns true or false")
    return bool(answer)


def check_edit(original: Any, edited: Any) -> Any:
    """An edited input, in the original's type. A stray "no" must never pass for an edit and so run the step."""
    if isinstance(edited, str) and edited.strip().lower() in _ANSWER_WORDS:
        raise ValueError(f"{edited!r} looks like a yes or a no: answer with the boolean true or false")
    if edited is None or original is None or (type(edited) is int and edited in (0, 1) and type(original) is not int):
        raise ValueError("answer true, false, or an edited input of the same type as the one shown")
    if isinstance(edited, type(original)):
        return edited
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(type(original)).validate_python(edited)
    except PydanticUserError:
        raise ValueError(f"an edited input must be a {type(original).__name__}") from None


_ANSWER_WORDS = {"", "y", "yes", "ok", "true", "approve", "approved", "n", "no", "false", "deny", "denied", "reject"}


def _yes_or_no(answer: Any) -> bool:
    if not isinstance(answer, bool):
        raise ValueError("answer true to go on, or false to stop")
    return answer


async def may_go_on(ctx: Call, mark: str, problem: str) -> bool:
    """Whether a person lets the run go past a guard."""
    return bool(await ask(ctx, mark, "guard", problem + GO_ON, None, _yes_or_no))


async def unknown_outcome(ctx: Call, value: Any, starts: int) -> dict[str, Any] | None:
    """Ask about a leaf that was cut off and must not simply be repeated. Return its outcome, or None to run it."""

    def check(answer: Any) -> Any:
        if not (isinstance(answer, bool) or (isinstance(answer, dict) and list(answer) == ["output"])):
            raise ValueError(
                'answer true to run it again, false to count it as failed, or {"output": ...} if it finished'
            )
        return answer

    question = f"{ctx._plan.name} was cut off, and may or may not have had its effect. Run it again?"
    answer = await ask(ctx, f"{OUTCOME}{starts}", "outcome", question, value, check)
    if answer is False:
        raise LoopwrightError("it was cut off, and a person chose not to run it again")
    return None if answer is True else answer
