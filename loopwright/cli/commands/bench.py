"""The `bench` command: what an iteration costs in the installed package."""

from __future__ import annotations

import gc
import os
import time
import tracemalloc
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from loopwright.cli import options
from loopwright.cli.commands.bench_scenarios import Scenario, plain, scenarios
from loopwright.cli.output.terminal import Terminal, one_line
from loopwright.core.base.errors import LoopwrightError
from loopwright.core.values.conversion import to_json

_REPEATS = 3
_ROW = "{:<26}{:>12}{:>16}{:>17}"


def bench(
    iterations: Annotated[int, Option(min=100, metavar="N", help="Iterations in each scenario.")] = 10_000,
    as_json: options.AsJson = False,
) -> None:
    """Measure what an iteration costs in time and memory.

    Time is the best of three runs. Memory growth is how far the peak is above that of a run a tenth as long. Every
    result is checked, and a wrong one exits with 1.
    """
    terminal, rows = Terminal(), []

    def record(row: dict[str, Any]) -> None:
        rows.append(row)
        if not as_json:
            figures = f"{row['iterations']:,}", f"{row['microseconds']:.1f}", f"{row['growth_bytes'] / 1024:,.0f} KiB"
            terminal.output(_ROW.format(row["scenario"], *figures))

    if not as_json:
        terminal.output(_ROW.format("scenario", "iterations", "µs/iteration", "memory growth"))
    for full, short in zip(scenarios(iterations), scenarios(iterations // 10), strict=True):
        record(_measure(full, short))
    # Last, since a process cannot take a tracer provider away again.
    count_spans = _start_tracing()
    traced = [
        plain(n)._replace(name="traced", expected=(n, n), observe=lambda result: (result.output, count_spans()))
        for n in (iterations, iterations // 10)
    ]
    record(_measure(*traced))
    if as_json:
        terminal.output(to_json(rows))
    else:
        terminal.say("Every result was checked, and is right.", "green")


def _measure(full: Scenario, short: Scenario) -> dict[str, Any]:
    seconds = min(_run(full)[0] for _ in range(_REPEATS))
    tracemalloc.start()  # apart from the timing, which it would slow
    try:
        growth = _run(full)[1] - _run(short)[1]
    finally:
        tracemalloc.stop()
    return {
        "scenario": full.name,
        "iterations": full.iterations,
        "microseconds": seconds / full.iterations * 1e6,
        "growth_bytes": max(growth, 0),
    }


def _run(scenario: Scenario) -> tuple[float, int]:
    """The seconds that it took, and its peak memory if that is being traced."""
    gc.collect()
    tracemalloc.clear_traces()
    started = time.perf_counter()
    result = scenario.agent.run_sync(scenario.input, state=scenario.state)
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
    if (seen := scenario.observe(result)) != scenario.expected or result.status != "completed":
        wrong, right = one_line(repr(seen)), one_line(repr(scenario.expected))
        raise LoopwrightError(f"the scenario {scenario.name!r} ended {result.status} with {wrong}, not {right}")
    return seconds, peak


def _start_tracing() -> Callable[[], int]:
    """Trace from now on. The function that is returned gives the iteration spans since it was last called."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider, sampling

    class Counter(SpanProcessor):
        count = 0

        def on_end(self, span: ReadableSpan) -> None:
            self.count += span.name.startswith("iteration ")

        def take(self) -> int:
            count, self.count = self.count, 0
            return count

    os.environ.pop("OTEL_SDK_DISABLED", None)  # these spans go nowhere, and without them there is nothing to measure
    provider, counter = TracerProvider(sampler=sampling.ALWAYS_ON), Counter()
    provider.add_span_processor(counter)
    trace.set_tracer_provider(provider)
    return counter.take
