"""Calling an agent as if it were a run of its own, as an evaluation does with each case."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.core.base.interrupts import Paused, Reason, StepFailed, Stopped
from loopwright.core.execution.guard_enforcement import elapsed_before
from loopwright.core.journal.addresses import AGENT
from loopwright.core.runtime import engine
from loopwright.core.values.copying import MISSING

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent
    from loopwright.core.api.context import Context
    from loopwright.core.loops.recording import Recorder


async def subrun(ctx: Context, agent: BaseAgent, input: Any, repeat: int, recorder: Recorder | None) -> dict[str, Any]:
    """Call `agent`, and give its `status`, `output`, `stop_reason`, `message`, `iterations` and `seconds`.

    Its writes are dropped. Its failure, its question or a trip of one of its guards ends only this call, while a
    guard of the enclosing run still ends that. Calls that differ in `repeat` share no cache entry.
    """
    scope = ctx._scope.isolated()
    scope.loop_guards += () if recorder is None else (recorder.guard,)
    inner = ctx._subcall(AGENT, scope)
    inner._repeat = repeat
    started = engine.now() - elapsed_before(inner)
    status, reason, output = "completed", None, MISSING
    try:
        output = await inner.call(agent, input)
    except StepFailed as failure:
        inner._handled(failure)
        status, reason = "failed", Reason("", f"Failed at {failure}")
    except Stopped as stopped:
        if scope.run.halt is not None:
            raise
        status, reason, output = "stopped", stopped.reason, inner._output_so_far()
    except Paused as paused:
        if not all(question.path.startswith(f"{ctx.path}/") for question in paused.pending):
            raise
        asked = (f"{question.path} asks: {question.question}" for question in paused.pending)
        status, reason = "paused", Reason("", next(asked, "It waits for a time or a signal."))
    finally:
        scope.run.subrun_halts.pop(inner, None)
    loop = min(reversed(scope.loops.values()), key=lambda loop: loop.depth, default=None)
    stop_reason, message = reason or ((loop.stop_reason, loop.message) if loop else ("", "Completed."))
    return {
        "status": status,
        "output": None if output is MISSING else output,
        "stop_reason": stop_reason or None,
        "message": message,
        "iterations": loop.iterations if loop else 0,
        "seconds": engine.now() - started,
    }
