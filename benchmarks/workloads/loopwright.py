"""Loopwright. A workload does the same work as the peers' of that name."""

import asyncio

from benchmarks.workloads.common import DATABASE, check_notes, kilobyte, pause
from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent
from loopwright.conditions import Convergence, Fixed
from loopwright.guards import Budget
from loopwright.testing import FunctionModel, call

NAME, PACKAGE = "Loopwright", "loopwright"


async def count(_, ctx):
    ctx.state["count"] += 1


def count_sync(_, ctx):
    ctx.state["count"] += 1


async def run_counter(agent, measured):
    with measured:
        result = await agent.run(state={"count": 0})
    assert result.status == "completed", result.message
    return result.state["count"]


async def loop(steps, measured):
    return await run_counter(LoopAgent(count, until=Fixed(steps)), measured)


loop_traced = loop


async def loop_durable(steps, measured, step=count):
    """The time includes opening the store and closing it, but as for the peers, not making its tables."""
    await LoopAgent(step, until=Fixed(1)).run(state={"count": 0}, store=DATABASE)
    agent = LoopAgent(step, until=Fixed(steps))
    with measured:
        result = await agent.run(state={"count": 0}, store=DATABASE)
    check_notes(result.state.get("notes", ()), 0 if step is count else steps)
    return result.state["count"]


async def loop_durable_growing(steps, measured):
    async def note(_, ctx):
        ctx.state.append("notes", kilobyte(ctx.state["count"]))
        ctx.state["count"] += 1

    return await loop_durable(steps, measured, note)


async def fanout(steps, measured):
    async def branch(number):
        await pause()
        return number

    agent = MapAgent(branch, concurrency=steps)
    with measured:
        result = await agent.run(list(range(steps)))
    return len(set(result.output))


async def model_calls(steps, measured, guards=()):
    async def reply(request):
        await asyncio.sleep(0)
        return "x"

    agent = MapAgent(LlmAgent(FunctionModel(reply)), concurrency=None, guards=guards)
    with measured:
        result = await agent.run(["x"] * steps)
    assert result.status == "completed", result.message
    return result.output.count("x")


async def budgeted_model_calls(steps, measured):
    """A reply may be longer than the whole budget, so all calls but one are queued."""
    return await model_calls(steps, measured, [Budget(tokens=20 * steps + 100)])


async def sync_loop(steps, measured):
    return await run_counter(LoopAgent(count_sync, until=Fixed(steps)), measured)


async def sync_converging(steps, measured):
    """The loss never settles, so both conditions are tested after every iteration."""

    def step(last):
        count = last["count"] + 1
        return {"count": count, "loss": 1 / count, "weights": [1.0, 2.0, 3.0]}

    until = Convergence("loss", tolerance=1e-12) | f"output.count >= {steps}"
    agent = LoopAgent(step, until=until, max_iterations=steps + 1)
    with measured:
        result = await agent.run({"count": 0})
    assert result.stop_reason == "conditional", result.message
    return result.output["count"]


async def sync_with_predicate(steps, measured):
    """A predicate runs on the event loop, so each iteration goes to the step's thread and back."""
    agent = LoopAgent(count_sync, until=lambda loop: loop.iteration >= steps, max_iterations=steps + 1)
    return await run_counter(agent, measured)


async def inline_sync_step(steps, measured):
    return await run_counter(LoopAgent(FunctionAgent(count_sync, inline=True), until=Fixed(steps)), measured)


async def expression(steps, measured):
    return await run_counter(LoopAgent(count, until=f"state.count >= {steps}", max_iterations=steps + 1), measured)


async def dict_output(steps, measured):
    async def step(_, ctx):
        ctx.state["count"] += 1
        return {"count": ctx.state["count"], "loss": 0.5, "weights": [1.0, 2.0, 3.0]}

    return await run_counter(LoopAgent(step, until=Fixed(steps)), measured)


async def tool_loop(steps, measured):
    """The peers do not look for repeated calls, and this script would trip the guard that does."""
    return await run_turns(steps, measured, lambda calls: "ok", max_repeats=None)


async def guarded_tool_loop(steps, measured):
    return await run_turns(steps, measured, lambda calls: f"ok {calls}")


async def run_turns(steps, measured, tool_result, **options):
    calls = []

    async def noop() -> str:
        """Do nothing."""
        calls.append(None)
        return tool_result(len(calls))

    def script(request):
        assert len(request.messages) == 2 * len(calls) + 1
        return call("noop") if len(calls) < steps else "done"

    agent = LlmAgent(FunctionModel(script), tools=[noop], max_turns=steps + 1, **options)
    with measured:
        result = await agent.run("go")
    assert (result.status, result.output) == ("completed", "done"), result.message
    return len(calls)
