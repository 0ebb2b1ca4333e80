"""Noticing, in a replay, a record that is older than a step before it, and so may rest on other data."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from loopwright.core.base.errors import WorkflowChanged
from loopwright.core.base.interrupts import Fatal
from loopwright.core.journal.place import Place

_ROUNDING = 1e-6


class _Step(NamedTuple):
    at: float
    path: str


_NONE = _Step(0.0, "")


class Order:
    """The newest step in each line of work. It goes by running time, which holds over any number of resumes."""

    def __init__(self) -> None:
        self._lanes: dict[Hashable, tuple[Place | None, _Step, _Step]] = {}
        """For each lane: the fan-out that it is in, its newest step before that, and its newest of all."""

    def require(self, place: Place, at: float, *, is_step: bool) -> None:
        """Fail unless a record of this call, made at `at`, can follow all before it. Later ones must follow a step."""
        own = _Step(at, place.path) if is_step else _NONE
        for lane, fork in place._lanes():
            current, before, newest = self._lanes.get(lane, (None, _NONE, _NONE))
            if fork is None or fork is not current:  # the branches of one fan-out may come in any order
                before = newest
            if at < before.at - _ROUNDING:
                problem = (
                    f"its record is older than {before.path}, which comes before it, so it may rest on other data. "
                    "The workflow or its data changed, or a composite is not deterministic. "
                    f"Fork the run at {(fork or place).path}"
                )
                raise Fatal(place.path, WorkflowChanged(problem))
            self._lanes[lane] = fork, before, max(newest, own)
