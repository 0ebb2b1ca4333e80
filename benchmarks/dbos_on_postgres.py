"""DBOS's side of test_postgres.py, run in the peers' environment. For each line `RUNS STEPS` it prints the seconds."""

import asyncio
import sys
import time

from dbos import DBOS


@DBOS.step()
async def add(value):
    return value + 1


@DBOS.workflow()
async def counting(steps):
    value = 0
    for _ in range(steps):
        value = await add(value)
    return value


async def main():
    DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    while line := await asyncio.to_thread(sys.stdin.readline):
        runs, steps = map(int, line.split())
        started = time.perf_counter()
        assert await asyncio.gather(*(counting(steps) for _ in range(runs))) == [steps] * runs
        print(time.perf_counter() - started, flush=True)
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main())
