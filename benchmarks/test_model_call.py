"""What a short model call costs in CPU, beside the provider's bare SDK."""

import json
import subprocess
import sys

import pytest

from benchmarks.cases import ROOT

pytestmark = pytest.mark.benchmark(group="model call")


@pytest.fixture
def ratios(benchmark, report):
    """Each case's CPU time over the bare SDK's. A process of its own, since it must trust the server's certificate."""

    def ratios(route, *options):
        command = [sys.executable, "-m", "benchmarks.model_calls", route, *options]
        figures = json.loads(benchmark.pedantic(subprocess.check_output, (command,), {"cwd": ROOT}))
        bare, *ours = figures.values()
        for name, microseconds in figures.items():
            report(f"{name:36}{microseconds:10,.0f} µs of CPU a call{microseconds / bare:8.2f}x")
        return [microseconds / bare for microseconds in ours]

    return ratios


def test_a_call_through_our_adapter_takes_at_most_1_2_times_the_bare_sdks_cpu(ratios):
    assert max(ratios("chat")) <= 1.2


@pytest.mark.parametrize("route", ["responses", "messages", "azure"])
def test_a_call_through_pydantic_ai_takes_at_most_twice_the_cpu_in_a_run_of_its_own(route, ratios):
    one_run, _, *a_run_each = ratios(route, "--calls=20", "--rounds=3")
    assert max(a_run_each) <= 2 * one_run
