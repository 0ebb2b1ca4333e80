import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from loopwright import LlmAgent, MapAgent, UsageError, load
from loopwright.models import LimitedModel, ModelError
from loopwright.testing import FunctionModel, call


def on_each_loop(agent, value):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda loop: anyio.run(agent.run, value, backend=loop), ["asyncio", "trio"] * 2))


def test_turns_retries_and_other_runs_all_keep_to_the_rate():
    starts, count = [], itertools.count(1)

    def reply(request):
        starts.append(time.perf_counter())
        if next(count) % 5 == 0:
            raise ModelError("busy", retryable=True)
        return "Done." if request.messages[-1].results else call("work")

    def work():
        return "ok"

    began = time.perf_counter()
    results = on_each_loop(LlmAgent(LimitedModel(FunctionModel(reply), rate="50/s"), tools=[work]), "Go")
    assert [result.output for result in results] == ["Done."] * 4 and len(starts) == 9
    assert all(start - began >= number * 0.02 - 0.002 for number, start in enumerate(sorted(starts)))


def test_concurrency_is_shared_between_threads_and_event_loops():
    lock, running, most = threading.Lock(), [], []

    async def reply(request):
        with lock:
            running.append(request)
            most.append(len(running))
        await anyio.sleep(0.01)
        with lock:
            running.pop()
        return "Hi"

    agent = MapAgent(LlmAgent(LimitedModel(FunctionModel(reply), concurrency=3)), concurrency=5)
    assert [result.output for result in on_each_loop(agent, ["a"] * 5)] == [["Hi"] * 5] * 4
    assert max(most) == 3


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_cancelled_requests_give_back_their_places():
    began = anyio.Event()

    async def reply(request):
        if request.messages[0].text == "hang":
            began.set()
            await anyio.sleep_forever()
        return "Hi"

    agent = LlmAgent(LimitedModel(FunctionModel(reply), concurrency=1, rate="1000/s"))
    async with anyio.create_task_group() as group:
        group.start_soon(MapAgent(agent, concurrency=20).run, ["hang"] * 20)
        await began.wait()
        group.cancel_scope.cancel()
    with anyio.fail_after(60):
        assert (await agent.run("Hello")).output == "Hi"


def test_agents_that_use_one_model_in_yaml_share_its_limits(server, tmp_path):
    (file := tmp_path / "w.yaml").write_text(f"""
definitions:
  shared: {{name: "openai:x", base_url: "{server.url}", rate: 5/s}}
type: parallel
agents: [{{type: llm, name: a, model: {{use: shared}}}}, {{type: llm, name: b, model: {{use: shared}}}}]
""")
    server.add("Hi", "Hi")
    agent = load(file)
    assert agent.run_sync("Hello").usage.model_calls == 2
    first, second = (branch.model for branch in agent.agents)
    assert first is second and isinstance(first, LimitedModel)


@pytest.mark.parametrize(
    ("options", "words"), [({}, "needs a limit"), ({"rate": 5}, "500/min"), ({"concurrency": 0}, "from 1 up")]
)
def test_bad_limits(options, words):
    with pytest.raises(UsageError, match=words):
        LimitedModel("ollama:x", **options)
