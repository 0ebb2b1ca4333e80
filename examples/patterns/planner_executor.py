"""Planner and executor: one call writes a plan, and a fresh tool loop carries out each step."""

from pathlib import Path

from command_line import run
from pydantic import BaseModel, Field

from loopwright import LlmAgent, LoopAgent, SequentialAgent
from loopwright.accumulators import Collect
from loopwright.tools import Files


class Plan(BaseModel):
    steps: list[str] = Field(min_length=1, max_length=5)


class Report(BaseModel):
    succeeded: bool
    findings: str


def require_success(report, ctx):
    if not report.succeeded:
        raise RuntimeError(f"the step {ctx.loop.input!r} failed: {report.findings}")
    return {"step": ctx.loop.input, "findings": report.findings}


planner = LlmAgent(
    name="planner",
    instructions="Plan the task in a few steps, for someone who can list, search and read the files of one folder.",
    output_type=Plan,
    output_mapping={"task": "${input}", "steps": "${output.steps}"},
    output_key="plan",
)
executor = LlmAgent(
    name="executor",
    instructions="Carry out only the step that you are given, and report what you found.",
    prompt="Task: ${state.plan.task}\nDone so far: ${loop.accumulated}\nYour step: ${input}",
    tools=[Files(Path(__file__).parent, only=["list_files", "search_files", "read_file"])],
    output_type=Report,
    max_turns=6,
)
steps = LoopAgent(SequentialAgent([executor, require_success]), name="steps", over="input.steps", accumulator=Collect())
writer = LlmAgent(name="writer", prompt="Task: ${state.plan.task}\nFindings: ${input}\nAnswer from the findings alone.")
agent = SequentialAgent([planner, steps, writer], name="planner_executor")

if __name__ == "__main__":
    print(run(agent, "Which of these examples use a MapAgent, and what for?").output)
