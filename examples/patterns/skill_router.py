"""Skill router: one short call picks a specialist, which gets only its own instructions and tools."""

from datetime import date
from typing import Literal

from command_line import run
from pydantic import BaseModel

from loopwright import BranchAgent, LlmAgent, SequentialAgent


def days_between(start: date, end: date) -> int:
    """Count the days from one date to another."""
    return (end - start).days


def decline(request):
    raise ValueError(f"no skill fits this request. The skills are: {', '.join(SKILLS)}")


SKILLS = {
    "dates": LlmAgent(description="Counts days", instructions="Count with your tool.", tools=[days_between]),
    "translate": LlmAgent(description="Translates text", instructions="Reply with the translation only."),
    "proofread": LlmAgent(description="Mends spelling", instructions="Reply with the corrected text only."),
}
MENU = "\n".join(f"{name}: {skill.description}" for name, skill in SKILLS.items())


class Choice(BaseModel):
    skill: Literal[*SKILLS, "none"]


choose = LlmAgent(
    name="choose",
    instructions=f"Pick the skill that fits the request, or none.\n{MENU}",
    output_type=Choice,
    output_key="choice",
)
dispatch = BranchAgent("state.choice.skill", name="dispatch", cases=SKILLS, default=decline)

# The mapping hands on the request, and not the choice.
agent = SequentialAgent([SequentialAgent([choose], output_mapping="${input}"), dispatch], name="skill_router")

if __name__ == "__main__":
    print(run(agent, "How many days are there from 2024-02-01 to 2024-12-25?").output)
