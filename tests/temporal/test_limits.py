"""Temporal's limits, and what is refused."""

import base64
import random
import uuid
from dataclasses import dataclass
from datetime import date

import anyio
import numpy as np
import pytest
from temporalio import activity
from temporalio.worker import Worker

from loopwright import (
    BaseAgent,
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    LoopwrightError,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
    UsageError,
    WorkflowChanged,
    events,
    load,
)
from loopwright.conditions import Fixed
from loopwright.guards import Resources
from loopwright.temporal import Host, PayloadTooLarge, Remote, connect
from loopwright.testing import ScriptedModel
from loopwright.tools import Shell
from tests.support.command import in_child, write
from tests.support.temporal import free_port, histories

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def add_one(number):
    return number + 1


def noise(size):
    return base64.b64encode(random.Random(size).randbytes(size)).decode()


async def test_loops_nested_in_branches_continue_as_new_from_their_checkpoints(on_temporal, client):
    calls = []

    async def count(number, ctx):
        calls.append(ctx.path)
        ctx.state.append("log", number)
        return number + 1

    def loop(name):
        return LoopAgent(LoopAgent(count, until=Fixed(5)), until=Fixed(8), checkpoint_interval=2, name=name)

    flow = ParallelAgent([loop("a"), loop("b")])
    async with on_temporal(flow, history_events=100) as remote:
        result = await remote.run(0)
    assert (result.output, result.state["log"]) == ({"a": 40, "b": 40}, [*range(40), *range(40)])
    assert len(calls) == len(set(calls)) == 80
    lengths = [len(history.events) for history in await histories(client, result.run_id)]
    assert len(lengths) > 2
    assert max(lengths) < 130


async def test_a_map_continues_as_new_and_repeats_no_item(on_temporal, client):
    calls = []
    flow = MapAgent(lambda number: calls.append(number) or -number, concurrency=10)
    async with on_temporal(flow, history_events=100) as remote:
        result = await remote.run(list(range(100)))
    assert (result.output, sorted(calls)) == ([-number for number in range(100)], list(range(100)))
    assert len(await histories(client, result.run_id)) > 2


async def test_a_run_waits_for_a_moment_when_continuing_as_new_holds_no_branch_up(on_temporal, client):
    async def hang(_):
        await anyio.sleep_forever()

    race = ParallelAgent([hang, LoopAgent(add_one, until=Fixed(20), name="poll")], first=1)
    async with on_temporal(SequentialAgent([race, lambda won: list(won)]), history_events=300) as remote:
        with anyio.fail_after(120):
            result = await remote.run(0)
    assert (result.output, len(await histories(client, result.run_id))) == (["poll"], 2)


async def test_a_steps_timeout_leaves_out_the_wait_for_a_slot(on_temporal):
    async def nap(seconds):
        await anyio.sleep(seconds)
        return "rested"

    flow = MapAgent(FunctionAgent(nap, timeout=1.5, fallback=lambda _: "late"))
    async with on_temporal(flow, worker={"slots": 1}) as remote:
        assert (await remote.run([600, 0, 600, 0])).output == ["late", "rested", "late", "rested"]


async def test_a_wide_map_is_windowed(on_temporal, client):
    go = anyio.Event()

    async def held(number):
        await go.wait()
        return number + 1

    async def pending():
        await anyio.sleep(0.5)
        return len((await client.get_workflow_handle(run.run_id).describe()).raw_description.pending_activities)

    flow = MapAgent(MapAgent(held, concurrency=None))
    async with on_temporal(flow, worker={"slots": 10}) as remote, remote.stream([[0] * 260] * 2, only=()) as run:
        with anyio.fail_after(90):
            while await pending() < 500:
                pass
        most = await pending()
        go.set()
        assert (most, (await run.wait()).output) == (500, [[1] * 260] * 2)


async def test_branches_whose_inputs_together_pass_the_limit_on_a_message(on_temporal):
    flow = SequentialAgent([noise, ParallelAgent([FunctionAgent(lambda text: len(text), name=n) for n in "abcdef"])])
    async with on_temporal(flow) as remote:
        assert (await remote.run(750_000)).output == dict.fromkeys("abcdef", 1_000_000)


async def test_a_value_past_the_payload_limit_fails_naming_its_step(on_temporal):
    async with on_temporal(MapAgent(noise, continue_on_error=True, name="all")) as remote:
        with pytest.raises(RunFailed, match=r"all/0/noise: PayloadTooLarge: this step's result .* --payloads"):
            await remote.run([2_000_000])
        with pytest.raises(PayloadTooLarge, match="the run's input"):
            await remote.run([noise(2_000_000)])


async def test_a_run_whose_journal_passes_the_payload_limit_resumes_once_there_is_storage(client, server, tmp_path):
    made, queue = [], uuid.uuid4().hex
    make = MapAgent(lambda size: made.append(size) or noise(size), output_mapping="${len(output)}", name="all")
    flow = SequentialAgent([make, FunctionAgent(add_one, needs_approval=True)])
    remote = Remote(flow, client, task_queue=queue)
    async with Host(flow).worker(client, task_queue=queue):
        with pytest.raises(RunFailed, match=r"largest record is that of sequential/all/1/.* --payloads"):
            await remote.run([900_000, 1_000_000], run_id=queue)
        with pytest.raises(PayloadTooLarge, match="--payloads"):
            await remote.resume(queue)
    client = await connect(server.address, payloads=tmp_path)
    remote = Remote(flow, client, task_queue=queue)
    async with Host(flow).worker(client, task_queue=queue):
        (question,) = (await remote.resume(queue)).pending
        result = await remote.resume(queue, answers={question.id: True})
    assert (result.output, sorted(made)) == (3, [900_000, 1_000_000])


async def test_a_run_whose_journal_passes_the_payload_limit_can_be_shown(on_temporal, client, server):
    make = MapAgent(noise, output_mapping="${len(output)}")
    flow = SequentialAgent([make, HumanAgent("Go on?")])
    async with on_temporal(flow) as remote, remote.stream([900_000, 1_000_000], only=[events.Question]) as run:
        question = await anext(run)
        shown = await anyio.to_thread.run_sync(in_child, "show", run.run_id, "--temporal", server.address)
        await run.answer(question.id, "yes")
        assert (await run.wait()).output == "yes"
    assert (shown.code, "Go on?" in shown.out, "steps are left out" in shown.out) == (0, True, True)


async def test_large_values_go_by_reference(server, tmp_path):
    client, queue = await connect(server.address, payloads=tmp_path), uuid.uuid4().hex
    flow = SequentialAgent([noise, lambda text: text[::-1]])
    async with Host(flow).worker(client, task_queue=queue):
        result = await Remote(flow, client, task_queue=queue, history_events=1).run(2_000_000)
    assert result.output == noise(2_000_000)[::-1]
    assert len(list(tmp_path.iterdir())) >= 3


async def test_an_output_that_cannot_be_stored_fails_naming_its_step(on_temporal):
    async with on_temporal(FunctionAgent(lambda _: {"lock": anyio.Lock()}, name="make", retry=2)) as remote:
        with pytest.raises(RunFailed, match=r"make: UnstorableValue: .*output\['lock'\]"):
            await remote.run(0)


async def prepare(step):
    pass


@pytest.mark.parametrize(
    ("part", "problem"),
    [
        (lambda: FunctionAgent(add_one, name="x", guards=[Resources(memory_mb=9)]), "measures one process"),
        (lambda: LlmAgent(name="x", tools=[Shell()]), "the toolset `shell` opens something on one machine"),
        (lambda: LlmAgent(name="x", prepare_step=prepare), "`prepare_step` runs in workflow code"),
        (lambda: LoopAgent(add_one, name="x", over=iter([1])), "`over` is an iterator"),
    ],
)
async def test_what_cannot_work_is_refused_before_the_run(client, part, problem):
    flow = SequentialAgent([add_one, part()], name="flow")
    for build in (Host, lambda agent: Remote(agent, client)):
        with pytest.raises(UsageError, match=f"flow/x cannot run on Temporal: .*{problem}"):
            build(flow)


async def test_a_model_object_stays_with_the_worker(client):
    with pytest.raises(UsageError, match="give a Model to the worker"):
        await Remote(LlmAgent(), client).run("Hi", model=ScriptedModel([]))


@pytest.mark.parametrize("events", [0, 51_200])
async def test_a_history_length_that_temporal_cannot_hold_is_refused(client, events):
    with pytest.raises(UsageError, match="history_events must be from 1 to 45,000"):
        Remote(FunctionAgent(add_one), client, history_events=events)


async def test_a_child_that_is_not_declared_fails_the_run(on_temporal):
    class Loose(BaseAgent):
        async def execute(self, input, ctx):
            return await ctx.call(add_one, input)

    async with on_temporal(Loose()) as remote:
        with pytest.raises(RunFailed, match="no worker can find add_one: declare it as a field"):
            await remote.run(0)


def two_versions():
    old = SequentialAgent([add_one, FunctionAgent(lambda number: number * 2, name="scale")], name="flow")
    new = SequentialAgent([add_one, FunctionAgent(lambda number: number * 3, name="scale")], name="flow")
    return old, new


async def test_a_worker_with_another_definition_refuses_the_run(client, caplog):
    (old, new), queue = two_versions(), uuid.uuid4().hex
    remote = Remote(new, client, task_queue=queue)
    async with Host(old).worker(client, task_queue=queue):
        with pytest.raises(WorkflowChanged, match=r"a worker refused the run.* at flow/scale"):
            await remote.run(1, run_id=queue)
    assert "this worker refused a run" in caplog.text
    async with Host(new).worker(client, task_queue=queue):
        assert (await remote.resume(queue)).output == 6


@dataclass
class Window:
    days: frozenset


@pytest.mark.parametrize(
    "datum",
    [lambda n: date(2030, 1, n), lambda n: np.arange(n), lambda n: Window(frozenset({n})), lambda n: {(n, n)}],
)
async def test_a_worker_with_other_data_in_its_definition_refuses_the_run(client, datum):
    (served, same, other), queue = (MapAgent(lambda _: 0, over=[datum(n)]) for n in (1, 1, 2)), uuid.uuid4().hex
    async with Host(served).worker(client, task_queue=queue):
        assert (await Remote(same, client, task_queue=queue).run(None)).output == [0]
        with pytest.raises(WorkflowChanged, match="a worker refused the run"):
            await Remote(other, client, task_queue=queue).run(None)


async def test_a_worker_whose_file_names_another_model_refuses_the_run(client, tmp_path):
    def naming(model):
        text = f"{{name: flow, type: sequential, model: 'openai:{model}', steps: ['steps.py:same']}}"
        return load(write(tmp_path, {"flow.yaml": text, "steps.py": "def same(value): return value"}))

    queue = uuid.uuid4().hex
    async with Host(naming("small")).worker(client, task_queue=queue):
        with pytest.raises(WorkflowChanged, match="a worker refused the run"):
            await Remote(naming("large"), client, task_queue=queue).run(0)


async def test_a_worker_with_another_definition_refuses_a_step(client):
    (old, new), queue = two_versions(), uuid.uuid4().hex
    async with (
        Worker(client, task_queue=queue, workflows=Host(new).workflows),
        Worker(client, task_queue=queue, activities=Host(old).activities),
    ):
        with pytest.raises(RunFailed, match="flow/add_one: WorkflowChanged: a worker refused the run"):
            await Remote(new, client, task_queue=queue).run(1)


async def test_a_users_own_worker_serves_two_workflows_beside_its_own_activity(client):
    @activity.defn
    async def mine() -> None:
        pass

    flows = [LoopAgent(add_one, until=lambda loop: loop.output > 2), MapAgent(add_one)]
    first, second = map(Host, flows)
    queue = uuid.uuid4().hex
    workflows, activities = [*first.workflows, *second.workflows], [mine, *first.activities, *second.activities]
    async with Worker(client, task_queue=queue, workflows=workflows, activities=activities):
        assert (await Remote(flows[0], client, task_queue=queue).run(0)).output == 3
        assert (await Remote(flows[1], client, task_queue=queue).run([1])).output == [2]


async def test_heartbeats_keep_a_long_step_alive(on_temporal):
    starts = []

    async def slow(value):
        starts.append(value)
        await anyio.sleep(4)

    async with on_temporal(FunctionAgent(slow, repeatable=False), heartbeat_timeout=2.5) as remote:
        assert ((await remote.run(0)).status, starts) == ("completed", [0])


async def test_a_run_outlives_its_client_and_a_termination(client):
    calls, queue = [], uuid.uuid4().hex
    gates = [FunctionAgent(add_one, needs_approval=True, name=name) for name in ("first", "second")]
    flow = SequentialAgent([lambda number: calls.append(number) or number, *gates])
    remote = Remote(flow, client, task_queue=queue)
    async with Host(flow).worker(client, task_queue=queue):
        async with remote.stream(0, only=[events.Question]) as run:
            first = await anext(run)
        async with remote.stream_resume(run.run_id, answers={first.id: True}, only=[events.Question]) as run:
            second = await anext(run)
            await client.get_workflow_handle(run.run_id).terminate()
            with pytest.raises(LoopwrightError, match="was terminated"):
                await run.wait()
        result = await remote.resume(run.run_id, answers={second.id: True})
    assert (result.output, calls) == (2, [0])


async def test_items_that_change_under_a_run_fail_it(on_temporal):
    rows = list(range(600))

    def spoil(batch):
        rows[0] = -1

    flow = LoopAgent(spoil, over=lambda: iter(rows), batch_size=400)
    async with on_temporal(flow, worker={"max_cached_workflows": 0}) as remote:
        with pytest.raises(RunFailed, match="the data differs"):
            await remote.run(None)


async def test_settings_come_from_temporals_own_variables(server, monkeypatch):
    with pytest.raises(UsageError, match="TEMPORAL_ADDRESS"):
        await connect()
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "other")
    monkeypatch.setenv("TEMPORAL_API_KEY", "not-a-real-key")
    client = await connect(lazy=True)
    config = client.service_client.config
    assert (config.target_host, client.namespace, config.api_key) == (server.address, "other", "not-a-real-key")
    assert config.tls


async def test_a_server_that_is_down_is_named(server):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(LoopwrightError, match=f"cannot reach Temporal at {address}"):
        await connect(address)
