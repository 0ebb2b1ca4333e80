"""Agno: a Loop over a function step."""

from agno.workflow import Loop, Step, StepOutput, Workflow

NAME, PACKAGE = "Agno", "agno"


async def loop(steps, measured):
    async def step(step_input, run_context):
        run_context.session_state["count"] += 1
        return StepOutput(content=run_context.session_state["count"])

    body = Loop(steps=[Step(name="step", executor=step)], max_iterations=steps)
    flow = Workflow(name="loop", steps=[body], session_state={"count": 0}, telemetry=False)
    with measured:
        result = await flow.arun("go")
    return result.step_results[0].steps[-1].content
