"""DBOS on SQLite, switched to WAL, which is faster than its default. It cannot run without its database."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

from dbos import DBOS

from benchmarks.workloads.common import DATABASE, check_notes, kilobyte, pause

NAME, PACKAGE = "DBOS", "dbos"


@DBOS.step()
async def step(count, grows):
    return count + 1, [kilobyte(count)] if grows else []


@DBOS.workflow()
async def counting(steps, grows):
    count, notes = 0, []
    while count < steps:
        count, added = await step(count, grows)
        notes += added
    return count, notes


@DBOS.step()
async def branch(number):
    await pause()
    return number


@DBOS.workflow()
async def fanning(steps):
    return await asyncio.gather(*map(branch, range(steps)))


async def run(measured, flow, *arguments):
    with contextlib.closing(sqlite3.connect(DATABASE)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    url = f"sqlite:///{Path(DATABASE).resolve()}"
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    try:
        with measured:
            return await flow(*arguments)
    finally:
        DBOS.destroy()


async def loop_durable(steps, measured, grows=False):
    count, notes = await run(measured, counting, steps, grows)
    check_notes(notes, steps * grows)
    return count


async def loop_durable_growing(steps, measured):
    return await loop_durable(steps, measured, grows=True)


async def fanout(steps, measured):
    return len(set(await run(measured, fanning, steps)))
