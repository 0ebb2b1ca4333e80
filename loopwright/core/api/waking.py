"""Resuming the runs that are due, have mail, or crashed."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from typing import Any

from loopwright.core.api import opening
from loopwright.core.api.agent import BaseAgent, blocking
from loopwright.core.api.options import Request, check_request
from loopwright.core.base.errors import RunConflict, RunFailed, UnknownRun, UsageError
from loopwright.core.base.model import ModelLike
from loopwright.core.base.results import Result
from loopwright.core.base.usage import NO_USAGE
from loopwright.core.journal.store import Inbox, RunInfo, Store
from loopwright.core.runtime import engine


async def wake(
    agents: BaseAgent | Iterable[BaseAgent],
    *,
    store: opening.StoreLike,
    deps: Any = None,
    model: ModelLike | None = None,
    concurrency: int = 20,
) -> list[Result]:
    """Resume each run of these agents that is due, has mail or crashed. Return their results, failures included.

    It makes one pass, and any number of processes may make theirs at once. `model` is for runs that began with none.
    """
    named = by_name(agents)
    check_request(Request(store=store, model=model, resume=True, run_id="any"))
    if type(concurrency) is not int or concurrency < 1:
        raise UsageError(f"concurrency must be a whole number from 1 up, not {concurrency!r}")
    async with contextlib.AsyncExitStack() as stack:
        opened: Any = store
        if isinstance(store, str | os.PathLike):
            opened = await stack.enter_async_context(opening.store_at(store, create=False))
        if not isinstance(opened, Inbox):
            raise UsageError(f"{type(opened).__name__} has no `Inbox`, so its runs cannot be woken: resume them by id")
        due = await engine.in_thread(opened.due, list(named), time.time(), abandon=False)
        return await wake_runs([(run, named[run.name]) for run in due], opened, deps, model, concurrency)  # type: ignore[arg-type]


async def wake_runs(
    due: list[tuple[RunInfo, BaseAgent]],
    store: Store,
    deps: Any = None,
    model: ModelLike | None = None,
    concurrency: int = 20,
) -> list[Result]:
    """Resume these runs, each with its agent. One that another process has taken has no result."""
    agents = {run.run_id: agent for run, agent in due}
    results: dict[str, Result] = {}

    async def resume_all(runs: list[RunInfo], limit: int) -> None:
        async def resume(index: int) -> None:
            request = waking_request(run := runs[index], store, deps, model)
            if (result := await _resumed(agents[run.run_id], request, run)) is not None:
                results[run.run_id] = result

        await engine.Branches(resume, len(runs), limit).run()

    ordered = in_waking_order(run for run, _ in due)
    await resume_all([run for run in ordered if not is_suspect(run)], concurrency)
    await resume_all([run for run in ordered if is_suspect(run)], 1)
    return [results[run_id] for run_id in agents if run_id in results]


def wake_sync(
    agents: BaseAgent | Iterable[BaseAgent],
    *,
    store: opening.StoreLike,
    deps: Any = None,
    model: ModelLike | None = None,
    concurrency: int = 20,
) -> list[Result]:
    """`wake`, for code with no event loop."""
    return blocking("wake", lambda: wake(agents, store=store, deps=deps, model=model, concurrency=concurrency))


def by_name(agents: BaseAgent | Iterable[BaseAgent]) -> dict[str, BaseAgent]:
    """The agents, by the names that their runs are stored under."""
    named: dict[str, BaseAgent] = {}
    for agent in [agents] if isinstance(agents, BaseAgent) or not isinstance(agents, Iterable) else agents:
        if not isinstance(agent, BaseAgent):
            raise UsageError(f"`wake` takes a list of agents, not a {type(agent).__name__}")
        if "name" not in agent.model_fields_set:
            raise UsageError(f"runs are matched to agents by name, and {agent.name!r} is a default: give it a `name`")
        if named.setdefault(agent.name, agent) is not agent:
            raise UsageError(f"two of the agents are named {agent.name!r}: give each its own name")
    return named


def agent_of(run: RunInfo, agents: Iterable[BaseAgent]) -> BaseAgent | None:
    """The agent with the run's name and file. Since a deploy may move a file, else the only one given that name."""
    alike = [agent for agent in agents if agent.name == run.name]
    own = [agent for agent in alike if agent._source.file == run.details.get("file")]
    found = own or [agent for agent in alike if "name" in agent.model_fields_set]
    return found[0] if len(found) == 1 else None


def waking_request(run: RunInfo, store: Store, deps: Any, model: ModelLike | None) -> Request:
    """A resume that raises `RunConflict` if the run has changed hands since it was listed as `run`."""
    model = None if "model" in run.details else model
    return Request(store=store, run_id=run.run_id, resume=True, deps=deps, model=model, waking=run)


def is_suspect(run: RunInfo) -> bool:
    """Whether the run may be what kills its process. Such runs go one at a time, so that the others are not blamed."""
    return run.status == "crashed" and run.details.get("crashes", 0) >= 2


def in_waking_order(due: Iterable[RunInfo]) -> list[RunInfo]:
    """The suspects come last, and of those the most suspect."""
    return sorted(due, key=lambda run: run.details["crashes"] if is_suspect(run) else 0)


async def _resumed(agent: BaseAgent, request: Request, run: RunInfo) -> Result | None:
    try:
        return await agent._run(request)
    except RunFailed as failure:
        return failure.result
    except (RunConflict, UnknownRun):  # another process was quicker
        return None
    except Exception as error:  # a store's own `decode` may raise anything, and one run must not end the pass
        return refusal(run, error)


def not_woken(error: Exception) -> str:
    """The message for a run that `error` kept from waking."""
    return f"Not woken: {type(error).__name__}: {error}"


def refusal(run: RunInfo, error: Exception) -> Result:
    """The result of a run that could not be woken. In the store it stays as it was."""
    return Result(run.run_id, "failed", None, not_woken(error), None, 0, {}, NO_USAGE, [], [], {}, 0.0)
