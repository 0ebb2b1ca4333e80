"""What resuming a run would do, where that may surprise, and the cure."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from loopwright.core.api.agent import BaseAgent, children_of, source_of
from loopwright.core.journal.store import RunInfo
from loopwright.core.strategies.guard import Guard
from loopwright.server.workflows import Workflows


def advise(workflows: Workflows, info: RunInfo) -> str | None:
    """The run's `advice`."""
    if info.status not in ("failed", "stopped") and not (info.status == "completed" and info.details.get("errors")):
        return None
    if (name := workflows.name_of(info)) is None:
        return "This server was not started with its workflow, so it cannot go on here."
    agent = workflows.named(name)
    file, changed = source_of(agent).file, workflows.changed(name)
    reloads = file is not None and workflows.load is not None
    if changed and reloads:
        return (
            f"Changed since the server loaded them: {', '.join(changed)}. The page loads them before it resumes. "
            f"Through the API, the old code runs until POST /api/workflows/{name}/reload."
        )
    if changed:
        return f"The server still runs the old {', '.join(changed)}. Restart it to run the changes, then resume."
    then = "then resume" if reloads else "restart the server, then resume"
    if info.status == "stopped":
        if (reason := info.details.get("stop_reason")) == "denied":
            return "Resuming asks again."
        if (guards := [each for each in _guards(agent) if each.type == reason]) and guards[0].clears_on_resume:
            return "Resuming starts that guard afresh."
        where = Path(file).name if file else "the workflow"
        return f"Resuming stops again as soon as it meets the limit. Raise it in {where}, {then}."
    if info.status == "failed":
        return f"Resuming runs the failed step again. If its code is at fault, mend it, {then}."
    return "Retrying redoes the failures, and the steps that followed from them." + (
        "" if reloads else " To run mended code, restart the server first."
    )


def _guards(agent: BaseAgent) -> Iterator[Guard]:
    yield from agent.guards
    for child in children_of(agent):
        yield from _guards(child)
