"""A program whose runs are stored under one Python and resumed under another: `elsewhere.py store|resume FILE`.

The first release made `elsewhere-VERSION.db` by running it as a script. It uses only public names and does not change.
"""

import dataclasses
import datetime
import enum
import sys
import uuid
import zoneinfo
from pathlib import PurePosixPath

from loopwright import FunctionAgent, LoopAgent, MapAgent, Usage
from loopwright.guards import Stuck
from loopwright.models import Message


class Size(enum.Enum):
    SMALL = "s"


@dataclasses.dataclass(frozen=True)
class Order:
    number: int
    size: Size = Size.SMALL


ITEMS = [
    'it\'s \U0001fae8 \u2ffc "new"',
    Order(1),
    {Order(2), Order(3), uuid.UUID(int=7)},
    PurePosixPath("/data/orders.csv"),
    datetime.datetime(2025, 10, 26, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")),
    [Message.user("Hello"), Usage(input_tokens=3)],
    Order(4),
    "last",
]
PAYING = FunctionAgent(lambda amount: amount, name="pay", needs_approval=True)
COLLIDING = [1531433, 850053]
"""In a map called `m` in the run `r`, their approvals have one id."""


def workflows(ran, items=ITEMS):
    """By run id. Each pauses at the last item."""

    def take(item):
        ran.append(item)
        return Order(0) if item in ITEMS[-2:] else len(ran)

    step = FunctionAgent(take, needs_approval="input == 'last'")
    return {
        "map": MapAgent(step, over=items),
        "loop": LoopAgent(step, over=items),
        "checkpoints": LoopAgent(step, over=items, checkpoint_interval=3),
        "stuck": LoopAgent(step, over=[*items, "more"], checkpoint_interval=1, guards=[Stuck(2)]),
    }


if __name__ == "__main__":
    action, store = sys.argv[1:]
    for run_id, agent in workflows([]).items():
        if action == "store":
            assert agent.run_sync(store=store, run_id=run_id).status == "paused"
        else:
            assert agent.resume_sync(run_id, store=store).status == "paused"
    if action == "store":
        MapAgent(PAYING, name="m").run_sync(COLLIDING, store=store, run_id="r")
