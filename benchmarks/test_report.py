"""What a report on a long run costs, and opening one of its steps."""

import statistics
import time

import pytest

from loopwright import LoopAgent, SequentialAgent, Usage
from loopwright.conditions import Convergence, Fixed
from loopwright.debugger import report as report_on
from loopwright.store import SqliteStore, open_store
from tests.support.postgres import Postgres
from tests.support.views import served

pytestmark = pytest.mark.benchmark(group="report")


@pytest.mark.parametrize("characters", [10, 2000])
def test_a_report_on_10_000_iterations_takes_under_3_s_and_10_mb(characters, benchmark, report, tmp_path):
    async def step(model, ctx):
        if ctx.loop.iteration % 100 == 50:
            raise ValueError("a bad batch")
        ctx.state["loss"] = model["loss"]
        return {"loss": model["loss"] * 0.999, "draft": "word " * (characters // 5)}

    agent = LoopAgent(step, until=Convergence("loss", tolerance=1e-12) | Fixed(10_000), continue_on_error=True)
    with SqliteStore(tmp_path / "runs.db", synchronous="OFF") as store:
        assert agent.run_sync({"loss": 1.0}, store=store, run_id="run").iterations == 10_000
    times = []

    def build():
        started = time.perf_counter()
        file = report_on("run", store=tmp_path / "runs.db").save(tmp_path / "run.html")
        times.append(time.perf_counter() - started)
        return file.stat().st_size

    size = benchmark.pedantic(build, rounds=3)
    report(f"{statistics.median(times):.2f} s, {size / 1e6:.1f} MB")
    assert statistics.median(times) < 3
    assert size < 10_000_000


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "runs.db")
    else:
        with Postgres() as server:
            yield server.new_database()


def test_any_step_of_10_000_iterations_opens_in_under_half_a_second(location, benchmark, report):
    async def revise(model, ctx):
        if ctx.loop.iteration % 100 == 50:
            raise ValueError("a bad batch")
        ctx.state["loss"] = model["loss"]
        ctx.add_usage(Usage(input_tokens=10))
        return {"loss": model["loss"] * 0.999, "draft": f"word {ctx.loop.iteration} " * 200}

    until = Convergence("loss", tolerance=1e-12) | Fixed(10_000)
    agent = SequentialAgent([LoopAgent(revise, name="fit", until=until, continue_on_error=True), len], name="job")
    with SqliteStore(location, synchronous="OFF") if location.endswith(".db") else open_store(location) as store:
        assert agent.run_sync({"loss": 1.0}, store=store, run_id="run").iterations == 10_000
    paths = {"first": "job/fit/0", "middle": "job/fit/5000/revise", "failed": "job/fit/5050", "last": "job/fit/9999"}
    paths |= {"loop": "job/fit", "root": "job"}
    times = {name: [] for name in paths}

    def open_each(client):
        for name, path in paths.items():
            started = time.perf_counter()
            step = client.get("/api/steps/run", params={"at": path}).json()
            times[name].append(time.perf_counter() - started)
            assert (step["path"], "text" in step["input"]) == (path, True)

    with served([agent], location) as client:
        benchmark.pedantic(open_each, (client,), rounds=5)
    medians = {name: statistics.median(own) for name, own in times.items()}
    report(", ".join(f"{name} {seconds * 1000:.0f} ms" for name, seconds in medians.items()))
    assert max(medians.values()) < 0.5
