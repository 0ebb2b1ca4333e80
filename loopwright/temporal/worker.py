"""The worker's side: a workflow and its activities, for a Temporal worker to run."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import ModelLike
from loopwright.temporal.activities import HostedAgent, run_step
from loopwright.temporal.catalog import Catalog
from loopwright.temporal.workflow import RunWorkflow


def workflow_type(agent: BaseAgent) -> str:
    """What Temporal calls an agent's workflow. It is also the default task queue."""
    return f"loopwright-{agent.name}"


class Host:
    """Serves runs of `agent`. Its leaves get `deps`, and `model` if neither they nor the run name one.

    Pass `workflows` and `activities` to a worker of your own, or call `worker`. A worker that is silent for
    `heartbeat_timeout` seconds counts as lost.
    """

    def __init__(
        self, agent: BaseAgent, *, deps: Any = None, model: ModelLike | None = None, heartbeat_timeout: float = 20.0
    ) -> None:
        if not heartbeat_timeout >= 1:
            raise UsageError(f"heartbeat_timeout must be at least 1 second, not {heartbeat_timeout}")
        self.model = model or source_of(agent).model
        self.task_queue = name = workflow_type(agent)
        """The default task queue."""
        heartbeat = timedelta(seconds=heartbeat_timeout)
        hosted = HostedAgent(Catalog(agent), deps, self.model, heartbeat, f"{name}-step", f"{name}-consult")

        @activity.defn(name=hosted.step_activity)
        async def step(request: str) -> str:
            return await run_step(hosted, request)

        @activity.defn(name=hosted.decision_activity)
        async def decide(key: str) -> str:
            return await hosted.decisions[key]()

        # Temporal's SDK wants the run method to be the class's own, which it judges by their names.
        members = {"host": hosted, "__module__": RunWorkflow.__module__}
        own = type(RunWorkflow.__name__, (RunWorkflow,), members)
        self.workflows: list[type] = [workflow.defn(name=name, sandboxed=False)(own)]
        self.activities: list[Callable[..., Any]] = [step, decide]

    def worker(self, client: Client, *, task_queue: str | None = None, slots: int = 100, **options: Any) -> Worker:
        """A worker that runs up to `slots` leaves at once. `options` go to Temporal's `Worker`."""
        # A leaf learns of its cancellation from a heartbeat, and by default the SDK sends few of them.
        defaults = {"max_heartbeat_throttle_interval": timedelta(seconds=0.5), "max_concurrent_activities": slots}
        return Worker(
            client,
            task_queue=task_queue or self.task_queue,
            workflows=self.workflows,
            activities=self.activities,
            **defaults | options,  # type: ignore[arg-type]
        )
