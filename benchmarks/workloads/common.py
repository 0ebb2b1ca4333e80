"""What is the same for every framework."""

import asyncio

DATABASE = "runs.db"
"""In the current folder, which is new for each pass."""


def kilobyte(number):
    """A different text for each number, so that no serialiser can share one copy."""
    return f"{number:08d}" * 128


def check_notes(notes, steps):
    assert list(notes) == [kilobyte(number) for number in range(steps)]


def pause():
    """The work of one branch of a fan-out."""
    return asyncio.sleep(0.010)
