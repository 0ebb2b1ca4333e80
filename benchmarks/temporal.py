"""A long loop, a wide map, and one worker against two, on a Temporal server that it starts.

Run `python -m benchmarks.temporal` from the project's folder, with the `temporal` program on PATH.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path

import loopwright
from loopwright.temporal import Remote, connect
from tests.support.command import write
from tests.support.temporal import Server, histories, workers

STEPS = """
    import asyncio

    async def add_one(number):
        return number + 1

    async def slow(number):
        await asyncio.sleep(1)
        return number + 1
"""
SLOTS = 4
LEAST_SPEEDUP = 1.7


async def timed(server, file, input, expected):
    client = await connect(server.address)
    began = time.perf_counter()
    result = await Remote(loopwright.load(file), client).run(input)
    seconds = time.perf_counter() - began
    if (result.status, result.output) != ("completed", expected):
        sys.exit(f"{file.stem} gave a wrong result: {result.message}")
    return seconds, [len(history.events) for history in await histories(client, result.run_id)]


def measure(server, folder, name, definition, input, expected, *, steps, processes=2, slots=100):
    file = write(folder, {f"{name}.yaml": f"{{name: {name}, {definition}}}", "steps.py": STEPS})
    with workers(processes, file, server, "--slots", str(slots)):
        seconds, lengths = asyncio.run(timed(server, file, input, expected))
    figures = f"{steps:8,}{processes:9}{seconds:9.1f}{steps / seconds:9.1f}{len(lengths):12}{max(lengths):17,}"
    print(f"{name:8}{figures}", flush=True)
    return seconds


def long_loop(server, folder, steps):
    definition = f"type: loop, body: 'steps.py:add_one', until: {{type: fixed, iterations: {steps}}}"
    measure(server, folder, "loop", definition, 0, steps, steps=steps)


def mapped(server, folder, name, step, steps, **options):
    definition = f"type: map, body: 'steps.py:{step}', concurrency: 200"
    items = list(range(steps))
    return measure(server, folder, name, definition, items, [item + 1 for item in items], steps=steps, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=10_000, help="of the loop; 0 leaves it out")
    parser.add_argument("--items", type=int, default=5_000, help="of the wide map; 0 leaves it out")
    parser.add_argument("--slow-items", type=int, default=96, help="of the map of 1 s steps; 0 leaves it out")
    options = parser.parse_args()
    if not shutil.which("temporal"):
        sys.exit("This needs the `temporal` program: install conda-forge's temporalio-cli.")
    with tempfile.TemporaryDirectory() as name, Server(folder := Path(name)) as server:
        print(f"{'':8}{'steps':>8}{'workers':>9}{'seconds':>9}{'steps/s':>9}{'executions':>12}{'longest history':>17}")
        if options.iterations:
            long_loop(server, folder, options.iterations)
        if options.items:
            mapped(server, folder, "map", "add_one", options.items)
        if options.slow_items:
            one, two = (
                mapped(server, folder, f"slow{count}", "slow", options.slow_items, processes=count, slots=SLOTS)
                for count in (1, 2)
            )
            print(f"Two workers of {SLOTS} slots are {one / two:.2f} times as fast as one.")
            if one / two < LEAST_SPEEDUP:
                sys.exit(f"That is less than {LEAST_SPEEDUP}.")


if __name__ == "__main__":
    main()
