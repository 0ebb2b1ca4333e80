"""`ctx.wait`: a timer, a signal, or whichever comes first."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.core.base.errors import UsageError, WorkflowChanged
from loopwright.core.base.interrupts import Fatal, Paused, Stopped, Suspension
from loopwright.core.base.results import moment_text
from loopwright.core.definitions.wait_options import deadline_of, signal_name
from loopwright.core.execution import invocation
from loopwright.core.execution.idleness import blocks_others
from loopwright.core.execution.replay import replay_failure
from loopwright.core.execution.run import logger
from loopwright.core.execution.waits import Check, Wait, kept_deadline, starts_over
from loopwright.core.journal.records import WAIT, WAITED
from loopwright.core.runtime import engine
from loopwright.core.values.copying import MISSING, copy_value

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.mailbox import Mailbox
    from loopwright.core.journal.store import Mail

_LONG = 60.0
"""A stored run pauses on a wait of more seconds than this."""


class _ForSignal(Wait):
    refusal: str | None = None

    @property
    def suspension(self) -> Suspension:
        signal = None if self.topic is None else self.topic[1]
        return Suspension(self.ctx._address, self.ctx.path, signal, self.since, self.deadline, self.refusal)

    def refuse(self, mail: Mail, problem: str) -> None:
        self.refusal = f"a signal {mail.name!r} was invalid, and stays in the inbox: {problem}"
        logger.warning("%s: %s", self.ctx.path, self.refusal)


async def wait(ctx: Call, duration: Any, at: Any, signal: str | None, check: Check, default: Any) -> Any:
    """Wait at the address of `ctx`, which is a part of a composite's call."""
    run, journal, now = ctx._scope.run, ctx._scope.run.journal, engine.wall_time()
    entry = journal and journal.read(ctx)
    if journal and entry and entry.kind != WAIT:
        replay_failure(journal, ctx, entry)
        journal.order.require(ctx, entry.at, is_step=True)
        if (signal is None) != (entry.value["signal"] is None):
            problem = f"it had ended, and has {'lost' if signal is None else 'gained'} its `signal` since. Restore it"
            raise Fatal(ctx.path, WorkflowChanged(f"{problem}, or fork the run from this step"))
        return entry.value["value"]
    if run.rehearsal is not None:
        run.rehearsal.stop_at_leaf(ctx)
    deadline = deadline_of(duration, at, now)
    if signal is None and deadline is None:
        raise UsageError("a wait needs a `duration`, an `at` or a `signal`")
    if signal is not None and signal_name(signal) and run.mailbox.log is None:
        cure = 'pass store="runs.db"' if journal is None else "use a store with an `Inbox`, such as SqliteStore"
        raise UsageError(f"nothing could send this run the signal {signal!r}: {cure}")
    if run.halt is not None:
        raise Stopped(run.halt)
    if journal is not None and ctx._scope.lane.live is None:
        ctx._scope.lane.live = ctx.path
        if journal.resuming:
            journal.order.require(ctx, run.clock.elapsed, is_step=True)

    earlier = entry.value if entry and not starts_over(ctx, entry.value) else {}
    facts = {"signal": signal, "since": earlier.get("since", now), "deadline": kept_deadline(earlier, deadline)}
    topic = None if signal is None else ("signal", signal)
    waiting = _ForSignal(ctx, topic, check, facts["since"], facts["deadline"], is_resumed=bool(earlier))
    await waiting.catch_up()
    if signal is not None:
        run.mailbox.reach(signal, ctx._address)
    if not waiting.has_ended:
        await _stay_or_pause(ctx, waiting, facts, is_recorded=all(earlier.get(k, ...) == v for k, v in facts.items()))

    if waiting.expired and signal is not None and default is MISSING:
        if journal is not None:
            journal.write(ctx, "", WAIT, {**facts, "closed": "expired"})
        problem = f"no signal {signal!r} came by {moment_text(facts['deadline'])}. Give a `default` to go on without"
        raise invocation.recordable_failure(ctx, TimeoutError(problem))
    if waiting.expired:  # later steps rest on this default, whatever a deploy makes of it
        facts |= {"expired": True, "value": None if default is MISSING else copy_value(default)}
    else:
        facts["value"] = waiting.value
    if journal is not None:
        journal.write(ctx, "", WAITED, facts)
        if waiting.mail is not None:
            run.mailbox.take(waiting.mail)
    return facts["value"]


async def _stay_or_pause(ctx: Call, waiting: _ForSignal, facts: dict[str, Any], *, is_recorded: bool) -> None:
    run, journal, deadline = ctx._scope.run, ctx._scope.run.journal, waiting.deadline
    is_long = deadline is None or deadline - waiting.since > _LONG + 1e-3
    waiting.is_long = is_long and journal is not None
    if journal is not None and not is_recorded:
        journal.write(ctx, "", WAIT, facts)
    if not (waiting.is_long and blocks_others(ctx)):
        if journal is not None and not is_recorded:
            await journal.commit(ctx)
        await waiting.stand()
    if not waiting.has_ended:
        run.mailbox.left.append(waiting)
        raise Paused([], [waiting.suspension]) if run.halt is None else Stopped(run.halt)
    run.executor.note_wait()


def standing(mailbox: Mailbox) -> list[Suspension]:
    """The waits for a time or a signal that stand in place."""
    return [wait.suspension for waits in mailbox.waits.values() for wait in waits if isinstance(wait, _ForSignal)]
