"""Measurements, each in a fresh process."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@dataclass
class Case:
    """One workload on one framework, and its figure from each round."""

    framework: str
    workload: str
    steps: int
    meter: str = "seconds"
    name: str = ""
    figures: list[float] = field(default_factory=list)
    stored: int = 0
    """The bytes that the last round left on disk."""

    def measure(self):
        arguments = ["-m", "benchmarks.measure", self.framework, self.workload, str(self.steps), self.meter]
        report = json.loads(self.run_python(arguments).splitlines()[-1])
        self.name, self.stored = report["name"], report["stored"]
        self.figures.append(report["figure"])
        return report["figure"]

    def run_python(self, arguments, folder=ROOT):
        python = sys.executable if self.framework in ("loopwright", "floor") else peers_python()
        done = subprocess.run([python, *arguments], cwd=folder, capture_output=True, text=True, timeout=600)
        if done.returncode:
            pytest.fail(f"{self.framework} failed on {self.workload}:\n{done.stderr}", pytrace=False)
        return done.stdout

    @property
    def us_per_step(self):
        """The median. On a busy machine the best round would flatter a short run, which may slip in undisturbed."""
        return statistics.median(self.figures) / self.steps * 1e6


def cases(workload, steps, *frameworks):
    return [Case(framework, workload, steps) for framework in frameworks]


def peers_python():
    environment = ROOT / os.environ.get("LOOPWRIGHT_BENCH_PEERS", ".venv-peers")
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        pytest.fail(f"The peers are not installed in {environment}: run `make bench`.", pytrace=False)
    return python


class Stopwatch:
    """A clock for pytest-benchmark that runs only while a workload does, and not while its process starts."""

    def __init__(self):
        self.seconds = 0.0

    def read(self):
        return self.seconds

    def run(self, case):
        self.seconds += case.measure()


STOPWATCH = Stopwatch()
