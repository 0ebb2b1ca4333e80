"""What both forms of the refiner share."""

import math
from pathlib import Path

from pydantic import BaseModel, Field

from loopwright import UsageError, read_data

SAMPLE = Path(__file__).with_name("draft.txt")


class Critique(BaseModel):
    problems: list[str] = Field(min_length=1, max_length=3)


def read_draft(path):
    path = Path(path or SAMPLE)
    if not (text := str(read_data(path)).strip()):
        raise UsageError(f"{path} is empty: there is nothing to refine")
    return text


def rank(loop):
    """A draft that the judge accepts beats any that it does not, whatever their scores."""
    return math.inf if loop.verdict.met else loop.verdict.score
