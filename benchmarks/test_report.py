"""What a report on a long run costs."""

import statistics
import time

import pytest

from loopwright import LoopAgent
from loopwright.conditions import Convergence, Fixed
from loopwright.debugger import report as report_on
from loopwright.store import SqliteStore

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
