"""Microsoft Agent Framework: its functional API."""

import asyncio

from agent_framework import step, workflow

from benchmarks.workloads.common import pause

NAME, PACKAGE = "Agent Framework", "agent-framework-core"


@step
async def branch(number: int) -> int:
    await pause()
    return number


@workflow
async def fanning(steps: int) -> list:
    return await asyncio.gather(*map(branch, range(steps)))


async def fanout(steps, measured):
    flow = fanning.build()
    with measured:
        result = await flow.run(steps)
    return len(set(result.get_outputs()[0]))
