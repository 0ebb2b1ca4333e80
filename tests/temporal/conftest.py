import contextlib
import inspect
import os
import uuid

import pytest
from temporalio.worker import Replayer

from loopwright import RunFailed
from loopwright.temporal import Host, Remote, connect
from tests.support.temporal import Server, histories

HARMLESS = ("UnhandledCommand", "Potential deadlock")
"""Temporal retries a workflow task that a signal overtook, or that a busy machine held up."""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_real_server(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "none.toml"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("temporal")) as started:
        yield started


@pytest.fixture
async def client(server):
    return await connect(server.address)


class Local:
    """The local engine, with the methods of a `Remote`."""

    def __init__(self, agent, store, **services):
        self._agent, self._options = agent, {"store": store, **services}

    def run(self, *input, **options):
        return self._agent.run(*input, **options, **self._options)

    def resume(self, run_id, **options):
        return self._agent.resume(run_id, **options, **self._options)

    def stream(self, *input, **options):
        return self._agent.stream(*input, wait=True, **options, **self._options)


class Replayed(Remote):
    """Has Temporal's `Replayer` check the history of every execution that ends."""

    def __init__(self, agent, client, **options):
        super().__init__(agent, client, **options)
        self.client = client
        self.replayer = Replayer(workflows=Host(agent).workflows, debug_mode=True)  # with no limit on a task's time

    @contextlib.asynccontextmanager
    async def replaying(self, stream):
        async with stream as run:
            try:
                yield run
            except RunFailed:
                await self.replay(run.run_id)
                raise
        await self.replay(run.run_id)

    async def replay(self, run_id):
        for history in await histories(self.client, run_id):
            failures = [e.workflow_task_failed_event_attributes.failure.message for e in history.events]
            assert [text for text in failures if text and not any(word in text for word in HARMLESS)] == []
            if any(event.HasField("workflow_task_completed_event_attributes") for event in history.events):
                await self.replayer.replay_workflow(history)  # it hangs on an execution that has yet to begin

    def stream(self, *input, **options):
        return self.replaying(super().stream(*input, **options))

    def stream_resume(self, run_id, **options):
        return self.replaying(super().stream_resume(run_id, **options))


@contextlib.asynccontextmanager
async def hosted(client, agent, *, history_events=20_000, worker=None, **services):
    queue = uuid.uuid4().hex
    async with Host(agent, **services).worker(client, task_queue=queue, **worker or {}):
        yield Replayed(agent, client, task_queue=queue, history_events=history_events)


@pytest.fixture
def on_temporal(client):
    """`async with on_temporal(agent) as remote:` serves it in this process."""
    return lambda agent, **options: hosted(client, agent, **options)


@pytest.fixture(params=["local", "temporal", "temporal-restless"])
def engine(request, store):
    """`async with engine(agent) as runner:`. The restless one replays at every task, and continues as new at once."""
    address = None if request.param == "local" else request.getfixturevalue("server").address
    restless = {"history_events": 1, "worker": {"max_cached_workflows": 0}} if "restless" in request.param else {}

    @contextlib.asynccontextmanager
    async def serve(agent, **services):
        if address is None:
            yield Local(agent, store, **services)
        else:
            async with hosted(await connect(address), agent, **restless, **services) as remote:
                yield remote

    return serve


@pytest.fixture
def answer():
    async def answer(run, identity, value):
        if inspect.isawaitable(sent := run.answer(identity, value)):
            await sent

    return answer
