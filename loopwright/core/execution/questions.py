"""Asking a person: approvals, guards' questions and unknown outcomes all go through `ask`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loopwright.core.base import events
from loopwright.core.base.errors import InvalidAnswer, LoopwrightError, UnstorableValue
from loopwright.core.base.interrupts import Paused, Stopped
from loopwright.core.base.results import Pending, moment_of
from loopwright.core.execution.idleness import blocks_others, forks_above, may_hold_a_lock
from loopwright.core.execution.waits import Check, Wait, kept_deadline, starts_over
from loopwright.core.expressions.templates import expression
from loopwright.core.journal import question_ids
from loopwright.core.journal.addresses import APPROVAL, OUTCOME
from loopwright.core.journal.records import ANSWER, QUESTION
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import JsonConverter, preview
from loopwright.core.values.copying import MISSING, copy_if_possible, copy_value, same

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.journal.store import Mail

GO_ON = " Go on?"
"""What a guard's question adds to its problem."""


class LiveQuestion(Wait):
    """A question, which the inbox, a request to resume or a stream's reader may answer. `asked` is its record."""

    def __init__(self, ctx: Call, mark: str, asked: dict[str, Any], check: Check, *, is_resumed: bool) -> None:
        since, deadline = asked.get("since", 0.0), asked.get("deadline")
        super().__init__(ctx, ("answer", asked["id"]), check, since, deadline, is_resumed=is_resumed)
        self.asked, self.pending, self._mark = asked, pending_of(asked), mark
        self.takes_turns = asked["kind"] != "guard"
        self.shares_id = False

    def accept(self, answer: Any) -> Any:
        """The answer to use, or raise `InvalidAnswer`."""
        try:
            answer = copy_value(self.check(answer))
            if (journal := self.ctx._scope.run.journal) is not None:
                journal.store.encode(answer)
        except (ValueError, UnstorableValue) as error:
            raise InvalidAnswer(f"the answer to {self.pending.id} ({self.pending.path}) was refused: {error}") from None
        return answer

    def give(self, answer: Any) -> None:
        if self.shares_id:
            raise question_ids.shared(self.pending.id, "Cancel the run and resume it")
        self.value = self.accept(answer)
        self.let_go()

    def refuse(self, mail: Mail, problem: str) -> None:
        self.take(mail)
        self.record(QUESTION, refused=problem)
        self.pending = pending_of(self.asked)

    def take(self, mail: Mail) -> None:
        """The count of answers makes the next one's key, so that the inbox takes one at a time."""
        self.ctx._scope.run.mailbox.take(mail)
        self.asked["answers"] = self.asked.get("answers", 0) + 1

    def record(self, kind: str, **facts: Any) -> None:
        self.asked |= facts
        if (journal := self.ctx._scope.run.journal) is not None:
            journal.write(self.ctx, self._mark, kind, self.asked)


def pending_of(asked: dict[str, Any]) -> Pending:
    """The question that a record's value describes."""
    shown = asked["id"], asked["path"], asked["question"], copy_if_possible(asked["input"]), asked["kind"]
    return Pending(*shown, moment_of(asked.get("deadline")), asked.get("refused"), copy_value(asked.get("schema")))


def summarize_question(pending: Pending) -> dict[str, Any]:
    """A question as plain JSON, with its input as text."""
    facts = {name: getattr(pending, name) for name in ("id", "path", "kind", "question")}
    extras = {"expires_at": pending.expires_at and pending.expires_at.isoformat(), "refused": pending.refused}
    extras["answer_schema"] = JsonConverter(gaps=[]).data(pending.answer_schema)  # a default may be infinite
    return {**facts, "input": preview(pending.input), **{name: value for name, value in extras.items() if value}}


async def ask(
    ctx: Call,
    mark: str,
    kind: Any,
    question: str,
    input: Any,
    check: Check,
    *,
    is_final: Callable[[Any], bool] = lambda answer: answer is not False,
    expires: float | None = None,
    **described: Any,
) -> Any:
    """Get an answer: a recorded one, mail, one given on resuming, or a live one. With none of these, pause.

    Return `MISSING` at expiry. What is not final ends the run, and is not recorded, so that resuming asks again.
    An answer holds only for the run, the input and the question's `template` that were shown, which make its id.
    """
    run, journal, template = ctx._scope.run, ctx._scope.run.journal, described.get("template")
    shown = "" if journal is None else journal.encode(ctx, {"input": input, "template": template})
    entry = journal and journal.read(ctx, mark)
    earlier = entry.value if entry else {}
    unchanged = bool(
        journal
        and entry
        and same({"input": earlier["input"], "template": earlier.get("template")}, journal.store.decode(shown))
    )
    if entry and unchanged and entry.kind == ANSWER:
        return earlier.get("answer", MISSING)
    was_denied = unchanged and earlier.get("closed") == "denied" and earlier["id"] not in run.answers
    if was_denied and run.mailbox.was_cut_off and not is_final(False):
        return False  # the denial has yet to end the run
    if starts_over(ctx, earlier):  # under a new id, so that a late answer to the old one approves nothing
        identity, unchanged = question_ids.new_id(run.id, earlier["id"], journal and (input, template)), False
    elif unchanged:
        identity = earlier["id"]
    elif run.has_short_ids:
        identity = question_ids.format_1_id(run.id, ctx._address + mark, shown)
    else:
        identity = question_ids.new_id(run.id, ctx._address + mark, journal and (input, template))
    asked = {"id": identity, "path": ctx.path, "question": question, "kind": kind, "input": input, **described}
    kept = earlier if unchanged else {}
    if expires is not None:
        asked["deadline"] = kept_deadline(kept, engine.wall_time() + expires)
    asked |= {name: kept[name] for name in ("answers", "refused") if name in kept}
    live = LiveQuestion(ctx, mark, asked, check, is_resumed=unchanged)
    is_recorded = (
        unchanged and "closed" not in kept and all(kept.get(n) == asked.get(n) for n in ("deadline", "schema"))
    )

    if entry and earlier["id"] in run.answers:
        given = run.answers.pop(earlier["id"])
        try:
            if not unchanged:
                how = "expired" if earlier.get("closed") == "expired" else "changed since it was asked"
                raise InvalidAnswer(f"{earlier['id']} ({ctx.path}) {how}: it is now {identity}")
            live.given = live.accept(given)
        except InvalidAnswer as error:
            run.refused_answers.append(str(error))
    await live.catch_up()
    if not live.has_ended:
        if not is_recorded:
            live.record(QUESTION)
        await _wait(ctx, live)
    if live.given is not MISSING and (live.expired or live.mail is not None):
        run.refused_answers.append(f"{identity} ({ctx.path}) had {'expired' if live.expired else 'been answered'}")

    run.reports.note_answer(ctx)
    if live.mail is not None:
        live.take(live.mail)
    if not is_final(live.value):
        live.record(QUESTION, closed="expired" if live.expired else "denied")
    elif journal is not None:
        live.record(ANSWER, **({"expired": True} if live.expired else {"answer": live.value}))
        await journal.commit(ctx)
    return live.value


async def _wait(ctx: Call, question: LiveQuestion) -> None:
    run, pending = ctx._scope.run, question.pending
    if run.halt is not None:
        raise Stopped(run.halt)
    await ctx._plan.agent._on_question(ctx, pending)
    if run.waiting is not None:
        await _wait_for_reader(ctx, question, run.waiting)
    else:
        await run.emit(events.Question(pending.path, pending))
        if not _listens(ctx, question):
            run.mailbox.left.append(question)
            raise Paused([pending])
        question.is_long = True
        await question.stand()
    if not question.has_ended:
        run.mailbox.left.append(question)
        raise Paused([question.pending]) if run.halt is None else Stopped(run.halt)


def _listens(ctx: Call, question: LiveQuestion) -> bool:
    """Whether the question stays in place while other branches go on, so that mail or its expiry can act on time."""
    run = ctx._scope.run
    if run.mailbox.log is None or run.executor.replays or not question.takes_turns:
        return False
    return any(forks_above(ctx)) and not blocks_others(ctx) and not may_hold_a_lock(ctx)


async def _wait_for_reader(ctx: Call, question: LiveQuestion, waiting: dict[str, LiveQuestion]) -> None:
    run, pending = ctx._scope.run, question.pending
    if run.journal is not None:
        await run.journal.commit(ctx)
    question.shares_id = pending.id in waiting
    waiting[pending.id] = question
    for timer in ctx._scope.timers:
        timer.hold()
    try:
        await run.emit(events.Question(pending.path, pending))
        await question.stand()
    finally:
        waiting.pop(pending.id, None)
        for timer in ctx._scope.timers:
            timer.release()


async def approval(ctx: Call, value: Any) -> Any:
    """The input that a person approved, or `MISSING` if the gate's `on_denied` is to run instead."""
    agent, journal, gate = ctx._plan.agent, ctx._scope.run.journal, ctx._plan.approval
    if journal and (own := journal.read(ctx)) and own.kind == "done" and not journal.read(ctx, APPROVAL):
        return value  # it finished before the gate was added
    is_rehearsed = journal and ctx._scope.run.rehearsal is not None and journal.has(ctx)
    if journal and is_rehearsed and getattr(journal.read(ctx, APPROVAL), "kind", "question") == "question":
        return value  # it had begun before, and a rehearsal must see its records
    if gate.when is not True and not (journal and journal.read(ctx, APPROVAL)):
        if gate.when is False or (journal and journal.has(ctx)):
            return value
        is_gated = functools.partial(_is_gated, ctx, gate.when, value)
        if not await ctx._scope.run.executor.consult(ctx, is_gated):
            return value

    def check(answer: Any) -> Any:
        if isinstance(answer, bool):
            return answer
        if journal and journal.has(ctx):
            raise ValueError("it has recorded steps, which an edit would not reach: answer true or false, or fork")
        return agent._check_edit(value, answer)

    def is_final(answer: Any) -> bool:
        return agent._outlives_denial or gate.on_denied is not None or (answer is not False and answer is not MISSING)

    question = f"Run {ctx._plan.name}?"
    answer = await ask(ctx, APPROVAL, "approval", question, value, check, is_final=is_final, expires=gate.expires)
    if answer is not False and answer is not MISSING:
        return value if answer is True else answer
    if gate.on_denied is None:
        raise agent._denial(ctx, expired=answer is MISSING)
    return MISSING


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


def _outcome(answer: Any) -> Any:
    if not (isinstance(answer, bool) or (isinstance(answer, dict) and list(answer) == ["output"])):
        raise ValueError('answer true to run it again, false to count it as failed, or {"output": ...} if it finished')
    return answer


def check_by_kind(kind: str, input: Any, answer: Any) -> None:
    """Raise `ValueError` if `answer` cannot be right for an approval, a guard's question or an unknown outcome."""
    if kind != "approval":
        (_yes_or_no if kind == "guard" else _outcome)(answer)
    elif not isinstance(answer, bool):
        check_edit(input, answer)


async def may_go_on(ctx: Call, mark: str, problem: str) -> bool:
    """Whether a person lets the run go past a guard."""
    return bool(await ask(ctx, mark, "guard", problem + GO_ON, None, _yes_or_no))


async def unknown_outcome(ctx: Call, value: Any, starts: int) -> dict[str, Any] | None:
    """Ask about a leaf that was cut off and must not simply be repeated. Return its outcome, or None to run it."""
    question = f"{ctx._plan.name} was cut off, and may or may not have had its effect. Run it again?"
    answer = await ask(ctx, f"{OUTCOME}{starts}", "outcome", question, value, _outcome)
    if answer is False:
        raise LoopwrightError("it was cut off, and a person chose not to run it again")
    return None if answer is True else answer
