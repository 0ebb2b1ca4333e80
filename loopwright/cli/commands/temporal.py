"""The `worker` command, and what `--temporal` makes the other commands do."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from loopwright.cli import options
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.running.invocation import Invocation
from loopwright.cli.running.otel import exporting
from loopwright.core.api.agent import BaseAgent
from loopwright.core.base.errors import UsageError
from loopwright.core.journal.store import Store
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from temporalio.client import Client

T = TypeVar("T")

_GRACE = timedelta(seconds=30)
"""How long a worker that is told to stop lets its running steps finish."""
_CANCEL_WAIT = 5.0


@dataclass(frozen=True)
class Server:
    """The Temporal server that a command talks to."""

    address: str
    namespace: str | None = None
    task_queue: str | None = None
    payloads: Path | None = None

    @classmethod
    def of(
        cls, address: str | None, namespace: str | None, task_queue: str | None, payloads: Path | None, **local: Any
    ) -> Server | None:
        """None without `--temporal`. `local` says which of the options that only a local run has were given."""
        if address is None:
            if namespace or task_queue or payloads:
                raise UsageError("--namespace, --task-queue and --payloads go with --temporal HOST:PORT")
            return None
        if given := [name for name, is_given in local.items() if is_given]:
            raise UsageError(f"--{given[0].replace('_', '-')} is for local runs, so it cannot go with --temporal")
        return cls(address, namespace, task_queue, payloads)

    @property
    def flags(self) -> list[str]:
        """How a later command finds the same run."""
        given = {"--temporal": self.address, "--namespace": self.namespace, "--payloads": self.payloads}
        return [word for flag, value in given.items() if value for word in (flag, str(value))]

    async def connect(self) -> Client:
        from loopwright.temporal import connect

        namespace = {"namespace": self.namespace} if self.namespace else {}
        return await connect(self.address, payloads=self.payloads, **namespace)

    @contextlib.asynccontextmanager
    async def stream(self, agent: BaseAgent, method: str, *args: Any, **keywords: Any) -> AsyncIterator[Any]:
        """Connect, and enter one of the `stream` methods of a `Remote`."""
        from loopwright.temporal import Remote

        remote = Remote(agent, await self.connect(), task_queue=self.task_queue)
        async with getattr(remote, method)(*args, **keywords) as run:
            yield run

    def store(self, run_id: str) -> Store:
        """A run as it stands, read like a store."""
        from loopwright.temporal import runs

        return self._ask(lambda client: runs.as_store(client, run_id))

    def cancel(self, run_id: str) -> None:
        """Cancel a run, and say how that went."""
        from loopwright.temporal import runs

        status = self._ask(lambda client: runs.cancel(client, run_id, _CANCEL_WAIT))
        said = {"running": f"Asked run {run_id} to cancel. It has not yet.", "cancelled": f"Cancelled run {run_id}."}
        Terminal().say(said.get(status, f"Run {run_id} ended first: {status}."))

    def signal(self, run_id: str, name: str, value: Any, key: str | None) -> None:
        """Send a run a signal."""
        from loopwright.temporal import payloads, runs

        self._ask(lambda client: runs.signal(client, run_id, name, payloads.Values().encode(value), key))
        Terminal().say(f"Sent {name!r} to run {run_id}.")

    def _ask(self, question: Callable[[Client], Awaitable[T]]) -> T:
        from loopwright.temporal import runs

        async def ask() -> T:
            with runs.translate_errors(client := await self.connect()):
                return await question(client)

        return engine.run_blocking(ask)


def worker(
    file: options.WorkflowFile,
    temporal: Annotated[str, Option("--temporal", metavar="HOST:PORT", help="The Temporal server.")],
    namespace: options.Namespace = None,
    task_queue: options.TaskQueue = None,
    payloads: options.Payloads = None,
    slots: Annotated[int, Option(min=1, metavar="N", help="The most steps to run at once.")] = 100,
    heartbeat_timeout: Annotated[
        float, Option(min=1, metavar="SECONDS", help="How long a worker may be silent before it counts as lost.")
    ] = 20,
    model: options.ModelName = None,
    allow_import: options.AllowImport = None,
) -> None:
    """Serve a workflow's runs on Temporal, until Ctrl-C."""
    from loopwright.temporal import Host, runs

    invocation = Invocation(None, model, allow_import or [])
    host = Host(invocation.load(file), model=model, heartbeat_timeout=heartbeat_timeout)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")

    async def serve() -> None:
        client = await Server(temporal, namespace, task_queue, payloads).connect()
        await runs.require_namespace(client)
        stopping, loop = asyncio.Event(), asyncio.get_running_loop()

        def stop(number: int, frame: Any) -> None:
            signal.signal(number, signal.SIG_DFL)  # a second one quits at once
            loop.call_soon_threadsafe(stopping.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        async with host.worker(client, task_queue=task_queue, slots=slots, graceful_shutdown_timeout=_GRACE) as serving:
            invocation.terminal.say(f"Serving {file} on the task queue {serving.task_queue} at {temporal}.")
            await stopping.wait()
            invocation.terminal.say("Stopping once the running steps end. Ctrl-C again quits at once.")

    with exporting(invocation.terminal):
        engine.run_blocking(serve)
