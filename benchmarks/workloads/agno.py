"""Agno: Loop and Parallel over function steps."""

from agno.workflow import Loop, Parallel, Step, StepOutput, Workflow

from benchmarks.workloads.common import pause

NAME, PACKAGE = "Agno", "agno"


async def count(step_input, run_context):
    run_context.session_state["count"] += 1
    return StepOutput(content=run_context.session_state["count"])


def count_sync(step_input, run_context):
    run_context.session_state["count"] += 1
    return StepOutput(content=run_context.session_state["count"])


def counter(step, steps):
    body = Loop(steps=[Step(name="step", executor=step)], max_iterations=steps)
    return Workflow(name="loop", steps=[body], session_state={"count": 0}, telemetry=False)


async def loop(steps, measured):
    flow = counter(count, steps)
    with measured:
        result = await flow.arun("go")
    return result.step_results[0].steps[-1].content


async def sync_loop(steps, measured):
    flow = counter(count_sync, steps)
    with measured:
        result = flow.run("go")
    return result.step_results[0].steps[-1].content


async def fanout(steps, measured):
    async def branch(step_input):
        await pause()
        return StepOutput(content="ok")

    body = Parallel(*(Step(name=f"b{number}", executor=branch) for number in range(steps)))
    flow = Workflow(name="fan", steps=[body], telemetry=False)
    with measured:
        result = await flow.arun("go")
    return sum(output.content == "ok" for output in result.step_results[0].steps)
