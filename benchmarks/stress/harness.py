"""What the stress runs share: a fresh process, a check that nothing leaks, and a way to see growth."""

import asyncio
import faulthandler
import multiprocessing
import statistics
import threading
import time
from array import array
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import psutil

MB = 2**20
PATIENCE = 1800


def alone(scenario, *args):
    """Await `scenario(*args)` in a new process, and fail if it leaves a task, thread, file or process behind.

    In this process, memory that an earlier test had freed would hide growth.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_without_leaks, scenario, args).result()


def _without_leaks(scenario, args):
    async def main():
        # Counted while the event loop lives, as it would in a server: closing it would tidy up after the run.
        before = _holdings()
        figures = await scenario(*args)
        for kind, count in _holdings().items():
            assert count <= before[kind], f"leaked {kind}: {before[kind]} before, {count} after"
        return figures

    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    figures = asyncio.run(main())
    # Threads come last, because anyio keeps idle workers until the loop closes.
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join(5)
        assert not thread.is_alive(), f"leaked threads: {thread}"
    return figures


def _holdings():
    process = psutil.Process()
    return {
        "tasks": len(asyncio.all_tasks()),
        "files": process.num_handles() if psutil.WINDOWS else process.num_fds(),  # sockets and pipes too
        "processes": len(process.children(recursive=True)),
    }


def resident_mb():
    return psutil.Process().memory_info().rss / MB


async def cpu_seconds(work):
    """What `work` gives, and the CPU time that it took."""
    started = time.process_time()
    return await work, time.process_time() - started


@dataclass
class Stretch:
    """The steps that lead up to some count. `cost` is their time in yardsticks, so it compares across a run."""

    us_per_step: float
    cost: float
    resident_mb: float


class Laps:
    """Samples a run from inside, once every `length` calls of `step`.

    On a shared core even CPU time varies twofold, so each lap is followed by a yardstick: a fixed piece of work.
    """

    def __init__(self, length):
        self.length, self.steps = length, 0
        self._seconds, self._yardsticks, self._resident = array("d"), array("d"), array("d")
        self._started = time.process_time()

    def step(self):
        self.steps += 1
        if self.steps % self.length == 0:
            ended = time.process_time()
            for number in range(3000):
                {"number": number}.get(str(number))
            self._yardsticks.append(time.process_time() - ended)
            self._seconds.append(ended - self._started)
            self._resident.append(resident_mb())
            self._started = time.process_time()

    def up_to(self, steps):
        """The second half of the first `steps` steps. Means, not medians, so that a rare long pause counts."""
        laps = slice(steps // self.length // 2, steps // self.length)
        seconds = statistics.fmean(self._seconds[laps])
        cost = seconds / statistics.fmean(self._yardsticks[laps])
        return Stretch(seconds / self.length * 1e6, cost, max(self._resident[laps]))


def assert_flat(stretches, row, *, slower=1.5, more_mb):
    """Report `{steps: Stretch}`, and hold each to the time and the memory of the first."""
    first, *later = stretches.values()
    ratios = [stretch.cost / first.cost for stretch in later]
    growths = [stretch.resident_mb - first.resident_mb for stretch in later]
    start, *counts = stretches
    figures = [f"at {start:,}: {first.us_per_step:,.1f} µs a step"]
    figures += [f"at {n:,}: {ratio:.2f}x, {mb:+.1f} MB" for n, ratio, mb in zip(counts, ratios, growths, strict=True)]
    row("; ".join(figures))
    assert max(ratios) <= slower
    assert max(growths) <= more_mb
