"""The one way that every agent is called, at every depth.

From the outside in: spans and events; mapping, approval and `output_key`; guards; retry and fallback; rate and
timeout; then the leaf or the composite itself. A layer that is not configured is not entered.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from loopwright.core.base import events
from loopwright.core.base.interrupts import Fatal, Interrupt, LoopExit, StepFailed, Stopped, type_name
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.execution import evidence, guard_enforcement, leaves, questions, reporting
from loopwright.core.execution.replay import apply_patch, replay_failure
from loopwright.core.execution.reporting import AGENT_EVENTS
from loopwright.core.expressions.templates import render
from loopwright.core.journal.addresses import FALLBACK, TRY
from loopwright.core.runtime import engine
from loopwright.core.runtime.timer import Timer
from loopwright.core.values.copying import MISSING, copy_if_possible, copy_value

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.telemetry import SpanSpec

_LEVELS_PER_STACK = 20


def invoke(ctx: Call, value: Any) -> Awaitable[Any]:
    """Make the call that `ctx` stands for."""
    run, plan = ctx._scope.run, ctx._plan
    if run.journal is not None:
        if run.journal.patches:
            apply_patch(run.journal, ctx)
        if run.inputs is not None:
            run.inputs.give(ctx, value)
        if run.rehearsal is not None:
            run.rehearsal.begin(ctx, value)
            return _with_mapping(ctx, value)
    if run.observed and (observed := _with_telemetry(ctx, value)) is not None:
        return observed
    if plan.has_options:
        return _with_mapping(ctx, value)
    return leaves.run_leaf(ctx, value) if plan.leaf else _run_composite(ctx, value)


def failure_at(ctx: Call, error: BaseException) -> StepFailed:
    """`error` as the failure of this call, unless it is already that of a call beneath."""
    if isinstance(error, StepFailed):
        return error
    if ctx._scope.run.rehearsal is not None:
        ctx._scope.run.rehearsal.note_failure(ctx)
    ctx._scope.run.telemetry.step_failed(ctx._agent_path, type_name(error))
    failure = StepFailed._of(ctx.path, error)
    failure._call = ctx
    return failure


def recordable_failure(ctx: Call, error: BaseException, spent: Usage = NO_USAGE) -> StepFailed:
    """`failure_at`, for a failure that a replay could not reproduce. If it is handled, it is recorded at this call."""
    failure = failure_at(ctx, error)
    failure._origins.append((ctx, spent))
    return failure


def _with_telemetry(ctx: Call, value: Any) -> Awaitable[Any] | None:
    """The call with its span and events, or None if it has neither."""
    run, plan = ctx._scope.run, ctx._plan
    has_run = plan.leaf and run.journal is not None and run.journal.has(ctx)  # it was seen when it ran
    is_traced = run.telemetry.tracer is not None and not run.executor.sends(plan.agent)
    spec = plan.agent._span(ctx, value) if is_traced and not has_run else None
    return None if spec is None and not run.wanted else _with_events(ctx, value, spec, has_run)


async def _with_events(ctx: Call, value: Any, spec: SpanSpec | None, has_run: bool) -> Any:
    run, plan = ctx._scope.run, ctx._plan
    inner = _with_mapping if plan.has_options else _execute
    with contextlib.nullcontext() if spec is None else run.telemetry.span(spec, ctx.path):
        wanted = not run.wanted.isdisjoint(AGENT_EVENTS)
        if wanted and plan.leaf and run.journal is not None:
            run.reports.note_leaf(ctx)
        if plan.internal or not wanted:
            return await inner(ctx, value)
        has_begun = has_run if plan.leaf else reporting.is_replay(ctx)
        was_owed = run.journal is not None and ctx._address in run.reports.owed
        if run.journal is not None and not has_begun:
            run.reports.owed.add(ctx._address)
        if not has_run:
            await run.emit(events.AgentStarted(ctx.path, plan.agent.type, replayed=has_begun or was_owed))
        started = engine.now()
        try:
            output = await inner(ctx, value)
        except StepFailed as failure:
            replayed = not failure._origins and _was_reported(ctx)  # one with origins has yet to be recorded
            await _report_end(ctx, events.AgentFailed(ctx.path, failure.summary, replayed=replayed))
            raise
        except LoopExit as leaving:
            await _announce(ctx, leaving.output, started)
            raise
        except BaseException:
            if run.journal is not None and not reporting.is_retracing(ctx):
                run.reports.owed.add(ctx._address)
            raise
        await _announce(ctx, output, started)
        return output


def _was_reported(ctx: Call) -> bool:
    return reporting.is_retracing(ctx) and ctx._address not in ctx._scope.run.reports.owed


def _announce(ctx: Call, output: Any, started: float) -> Awaitable[None]:
    output = output.output if isinstance(output, events.Envelope) else output
    shown = copy_if_possible(output) if events.AgentFinished in ctx._scope.run.wanted else None
    return _report_end(ctx, events.AgentFinished(ctx.path, shown, engine.now() - started, replayed=_was_reported(ctx)))


async def _report_end(ctx: Call, event: events.Event) -> None:
    run = ctx._scope.run
    if run.journal is not None and not event.replayed:
        run.reports.settle_with(event, ctx)
        if type(event) not in run.wanted:
            run.reports.note_read(event)
    if not (event.replayed and ctx._plan.leaf):
        await run.emit(event)


async def _with_mapping(ctx: Call, value: Any) -> Any:
    agent, inputs = ctx._plan.agent, ctx._scope.run.inputs
    try:
        if agent.input_mapping is not None:
            value = render(agent.input_mapping, ctx._names(value))
            if inputs is not None:
                inputs.replace(ctx, value)
        work = _with_retries
        if agent.needs_approval and (approved := await questions.approval(ctx, value)) is not value:
            if approved is MISSING:
                work = functools.partial(_in_its_place, ctx._plan.approval.on_denied)
            else:
                ctx._edited, value = copy_value(approved), approved
                if inputs is not None:
                    inputs.replace(ctx, value)
        given = copy_value(value) if ctx._plan.output_reads_input else None
        try:
            if agent.guards:
                output = await guard_enforcement.guarded(ctx, agent.guards, lambda inner: work(inner, value))
            else:
                output = await work(ctx, value)
        except LoopExit as leaving:
            if leaving.output is not None:
                leaving.output = _finish(ctx, given, leaving.output)
            raise
        return _finish(ctx, given, output)
    except StepFailed:
        raise
    except Exception as error:
        raise failure_at(ctx, error) from error


def _finish(ctx: Call, input: Any, output: Any) -> Any:
    agent = ctx._plan.agent
    if ctx._scope.run.rehearsal is not None:
        ctx._scope.run.rehearsal.finish(ctx, input, output)
    if agent.output_mapping is not None:
        output = render(agent.output_mapping, ctx._names(input, output))
    if agent.output_key is not None:
        ctx._scope.state.write(agent.output_key, copy_value(output))
    return output


async def _with_retries(ctx: Call, value: Any) -> Any:
    plan, run = ctx._plan, ctx._scope.run
    agent, retry = plan.agent, plan.retry
    if retry is None and agent.fallback is None:
        return await (_make_attempt(ctx, value, 1) if agent.timeout or plan.rate else _execute(ctx, value))
    for attempt in itertools.count(1):
        try:
            return await _make_attempt(ctx, copy_value(value), attempt)
        except StepFailed as failure:
            delay = None if retry is None else retry._wait_after(attempt, failure)
            if failure._replayed and run.journal is not None:  # what came next stands, whatever `retry` allows now
                if run.journal.has(ctx, f"/{TRY}{attempt + 1}"):
                    delay = 0.0
                elif run.journal.has(ctx, f"/{FALLBACK}"):
                    delay = None
            if delay is None and agent.fallback is None:
                raise
            ctx._handled(failure)
            if delay is None:
                break
            if not failure._replayed:
                await run.emit(events.Retrying(ctx.path, attempt + 1, delay, failure.summary))
                await engine.sleep(delay)
    return await _in_its_place(agent.fallback, ctx, value)


async def _in_its_place(substitute: Any, ctx: Call, value: Any) -> Any:
    ctx._active = type(ctx)(ctx, substitute._plan, FALLBACK, ctx._scope)
    return await invoke(ctx._active, value)


async def _make_attempt(ctx: Call, value: Any, number: int) -> Any:
    """One try, whose effects are dropped if it fails."""
    plan, run, timeout = ctx._plan, ctx._scope.run, ctx._plan.agent.timeout
    scope = ctx._scope.isolated().metered()
    attempt = ctx._active = ctx._subcall("" if number == 1 else f"{TRY}{number}", scope)
    if run.inputs is not None:
        run.inputs.repeat(attempt, value)
    if plan.rate is not None and not (run.journal is not None and run.journal.has(attempt)):
        await run.pace(plan.rate)
    try:
        if timeout is None:
            output = await _execute(attempt, value)
        else:
            output = await _with_timeout(timeout, attempt, value)
    except BaseException as error:
        if isinstance(error, Interrupt) or engine.is_cancellation(error):
            ctx._scope.absorb(scope)
        raise
    ctx._scope.absorb(scope)
    return output


async def _with_timeout(timeout: float, ctx: Call, value: Any) -> Any:
    used = ctx._scope.run.executor.timeouts_used
    timer = Timer(used.pop(ctx._address, 0.0) if used else 0.0)
    ctx._scope.timers += (timer,)
    with engine.CancelScope() as deadline:
        timer.cancel_at(timeout, deadline)
        try:
            return await _execute(ctx, value)
        except Stopped:
            if not ctx._plan.leaf:
                used[ctx._address] = timer.elapsed
            raise
    error = TimeoutError(f"it did not finish within its timeout of {timeout:g} s")
    raise recordable_failure(ctx, error, ctx._scope.meter.total)


def _execute(ctx: Call, value: Any) -> Awaitable[Any]:
    return leaves.run_leaf(ctx, value) if ctx._plan.leaf else _run_composite(ctx, value)


async def _run_composite(ctx: Call, value: Any) -> Any:
    run = ctx._scope.run
    if run.now() > run.yield_at:
        await run.take_turn()
    execute = ctx._plan.execute
    if run.journal is not None:
        if run.journal.resuming:
            replay_failure(run.journal, ctx, run.journal.read(ctx))
        if run.journal.keeps_evidence and evidence.is_needed(ctx):
            execute = evidence.execute
    try:
        above = ctx._parent
        while above is not None and not above._nesting:
            above = above._parent
        ctx._nesting = 1 + (0 if above is None else above._nesting)
        if ctx._nesting % _LEVELS_PER_STACK:
            output = await execute(value, ctx)
        else:
            output = await engine.on_fresh_stack(functools.partial(execute, value, ctx))
        if ctx._plan.is_user_composite:
            ctx._begin_step()
            ctx._scope.lane.last = None
        elif ctx._state is not None:
            ctx._land_writes()
    except StepFailed:
        raise
    except Exception as error:
        failure = failure_at(ctx, error)
        if ctx._failure is not None:  # the composite raised its own error in place of a step's
            failure._origins += ctx._failure._origins
            failure._replayed = ctx._failure._replayed
        raise failure from error
    except BaseExceptionGroup as group:  # from a composite's own task group
        raise next((error for error in group.exceptions if isinstance(error, Fatal)), group) from None
    return output
