"""The errors that Loopwright raises."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopwright.core.base.results import Result


def nearest(wrong: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known name that is most like `wrong`, if they are at least this alike, from 0 to 1."""
    from rapidfuzz import fuzz, process

    found = process.extractOne(wrong, sorted(known), scorer=fuzz.ratio, score_cutoff=100 * likeness)
    return None if found is None else found[0]


def hint(wrong: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, or else lists some."""
    names = sorted(known)
    if (near := nearest(wrong, names)) is not None:
        return f" Did you mean {near!r}?"
    return f" Choose from: {', '.join(names[:40])}." if names else ""


class LoopwrightError(Exception):
    """The base of Loopwright's own errors. The message names the cause and the cure."""


class UsageError(LoopwrightError):
    """A call or a file is wrong, and was refused."""


class ExpressionError(LoopwrightError, ValueError):
    """An expression or a template cannot be parsed or evaluated."""


class StateConflict(LoopwrightError):
    """Parallel branches wrote one key of the state, and no reducer combines them."""


class StoreError(LoopwrightError):
    """The store cannot be opened, read or written. What was committed before is safe."""


class UnstorableValue(LoopwrightError):
    """A value is of a type that the store cannot bring back unchanged."""


class RunConflict(UsageError):
    """The run's id is taken, or another process owns the run."""


class UnknownRun(UsageError):
    """The store has no run with this id."""


class WorkflowChanged(UsageError):
    """The workflow or its data no longer fits what the run recorded."""


class InvalidAnswer(UsageError):
    """An answer was refused, and its question stays pending. If other answers were used, `result` is the run's."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class RunFailed(LoopwrightError):
    """A run failed at the step `path`. `result` has its work so far, and `__cause__` is the original error."""

    def __init__(self, result: Result, path: str) -> None:
        super().__init__(result.message)
        self.result = result
        self.path = path
