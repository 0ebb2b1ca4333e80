"""What the machine allows: each cost alone, with no framework around it."""

import asyncio
import contextlib
import json
import sqlite3

import anyio
from opentelemetry import trace

from benchmarks.workloads.common import DATABASE, check_notes, kilobyte, pause

NAME, PACKAGE = "Floor", None


async def count(state):
    state["count"] += 1


async def loop(steps, measured):
    state = {"count": 0}
    with measured:
        for _ in range(steps):
            await count(state)
    return state["count"]


async def loop_traced(steps, measured):
    state, tracer = {"count": 0}, trace.get_tracer("floor")
    with measured:
        for number in range(steps):
            with tracer.start_as_current_span("iteration", attributes={"loop": "l", "i": number, "max": steps}):
                await count(state)
    return state["count"]


async def loop_durable(steps, measured, grows=False):
    state = {"count": 0, "notes": []}
    with contextlib.closing(sqlite3.connect(DATABASE)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("PRAGMA synchronous=FULL")
        database.execute("CREATE TABLE steps (number INTEGER PRIMARY KEY, change TEXT)")
        with measured:
            for number in range(steps):
                await count(state)
                if grows:
                    state["notes"].append(kilobyte(number))
                change = json.dumps([state["count"], state["notes"][-1:]])
                database.execute("INSERT INTO steps VALUES (?, ?)", (number, change))
                database.commit()
    check_notes(state["notes"], steps * grows)
    return state["count"]


async def loop_durable_growing(steps, measured):
    return await loop_durable(steps, measured, grows=True)


async def branch(number, results):
    await pause()
    results.append(number)


async def fanout(steps, measured):
    results = []
    with measured:
        async with asyncio.TaskGroup() as group:
            for number in range(steps):
                group.create_task(branch(number, results))
    return len(set(results))


async def fanout_on_anyio(steps, measured):
    results = []
    with measured:
        async with anyio.create_task_group() as group:
            for number in range(steps):
                group.start_soon(branch, number, results)
    return len(set(results))


async def fanout_in_scopes(steps, measured):
    """With the cancel scope for each branch that cancelling them in order takes."""

    async def in_scope(number):
        with anyio.CancelScope(shield=True):
            await branch(number, results)

    results = []
    with measured:
        async with asyncio.TaskGroup() as group:
            for number in range(steps):
                group.create_task(in_scope(number))
    return len(set(results))
