"""What the journal knows of a call."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Protocol


class Place(Protocol):
    """Where a call is in its run. The underscores keep these members out of a `Context`'s public names."""

    @property
    def path(self) -> str:
        """As users know it, for errors."""

    @property
    def _address(self) -> str:
        """The path plus the marks that make it unique."""

    @property
    def _agent_path(self) -> str:
        """The path in the definition, without keys."""

    @property
    def _running_time(self) -> float:
        """The run's, in seconds."""

    @property
    def _is_live(self) -> bool:
        """Whether its lane has finished replaying."""

    @property
    def _shares_commits(self) -> bool:
        """Whether parallel branches are running, whose records one commit could take too."""

    def _lanes(self) -> Sequence[tuple[Hashable, Place | None]]:
        """The call's lane and those around it, each with the fan-out of its own that the call is in."""
