"""The exceptions that propagate up the agent tree: step failures and control-flow interrupts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.base.errors import LoopwrightError

if TYPE_CHECKING:
    from loopwright.core.base.results import Pending
    from loopwright.core.base.usage import Usage


class Reason(NamedTuple):
    """Why something ended: the `type` of the condition or guard, and a sentence with the figures."""

    type: str
    message: str


def type_name(error: BaseException) -> str:
    """An error's `error_type`. A class that was split off from another keeps the name that programs compare with."""
    name: str = vars(type(error)).get("_reported_as", type(error).__name__)
    return name


def class_names(error: BaseException) -> list[str]:
    """The names of an error's class and its bases."""
    return list(dict.fromkeys([type_name(error), *(kind.__name__ for kind in type(error).__mro__[:-1])]))


class StepFailed(LoopwrightError):
    """What `ctx.call` raises when a step beneath it fails.

    `path`, `error_type` and `message` are the same when a resumed run meets the failure again. `__cause__`, the
    original error, is there only the first time.
    """

    def __init__(self, path: str, kinds: list[str], message: str) -> None:
        super().__init__(f"{path}: {kinds[0]}: {message}" if message else f"{path}: {kinds[0]}")
        self.path = path
        self.error_type = kinds[0]
        self.message = message
        self._kinds = kinds
        """The names of the error's class and its bases."""
        self._replayed = False
        self._call: Any = None
        """The call that raised it, unless it was replayed."""
        self._origins: list[tuple[Any, Usage]] = []
        """The calls whose failure a replay could not reproduce. If the failure is handled, it is recorded at each."""

    @classmethod
    def _of(cls, path: str, error: BaseException) -> StepFailed:
        failure = cls(path, class_names(error), str(error))
        failure.__cause__ = error
        return failure

    @property
    def summary(self) -> str:
        """The error's type and message, without the path."""
        return str(self).removeprefix(f"{self.path}: ")


class Interrupt(BaseException):
    """The base of control-flow exceptions, which `retry`, `continue_on_error` and `except Exception` do not catch."""


class Fatal(Interrupt):
    """The run cannot go on, as when its store fails."""

    def __init__(self, path: str, error: Exception) -> None:
        self.failure = StepFailed._of(path, error)


class Stopped(Interrupt):
    """The run stops, because a guard tripped or an approval was denied."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class GuardExit(Interrupt):
    """A guard ends the loop that runs in `owner`."""

    def __init__(self, owner: object, reason: Reason) -> None:
        self.owner = owner
        self.reason = reason


class Suspension(NamedTuple):
    """A wait for a time or a signal that a run pauses on. Its times are Unix times."""

    address: str
    path: str
    signal: str | None
    since: float
    deadline: float | None
    refused: str | None


class Paused(Interrupt):
    """The run pauses until one of the `pending` questions is answered, or one of the `waits` ends."""

    def __init__(self, pending: list[Pending], waits: Sequence[Suspension] = ()) -> None:
        self.pending = pending
        self.waits = waits

    @classmethod
    def merged(cls, signals: Iterable[object]) -> Paused | None:
        """One pause for all those among `signals`, if there are any."""
        pauses = [signal for signal in signals if isinstance(signal, Paused)]
        pending = {each.id: each for pause in pauses for each in pause.pending}
        return cls(list(pending.values()), [wait for pause in pauses for wait in pause.waits]) if pauses else None

    @property
    def due(self) -> float | None:
        """The earliest deadline, as a Unix time."""
        expiries = [each.expires_at.timestamp() for each in self.pending if each.expires_at is not None]
        return min([*expiries, *(wait.deadline for wait in self.waits if wait.deadline is not None)], default=None)


class LoopExit(Interrupt):
    """A leaf ends `loop`. Each agent on the way up replaces `output` with its own."""

    def __init__(self, loop: Any, path: str, output: Any) -> None:
        self.loop = loop
        self.path = path
        self.output = output
