"""What a `Host` shares with its workflow."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta

from loopwright.core.base.model import ModelLike
from loopwright.temporal.catalog import Catalog


@dataclass
class Hosting:
    """One agent's definition and settings on a worker, and the names of its activities."""

    catalog: Catalog
    model: ModelLike | None
    heartbeat_timeout: timedelta
    step_activity: str
    consult_activity: str
    consultations: dict[str, Callable[[], Awaitable[str]]] = field(default_factory=dict)
    """The decisions that workflows have asked a local activity to make, by key."""
