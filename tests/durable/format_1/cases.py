"""The workflows of `cases.db`. They stand for users' programs, so they use only public names and do not change.

Each takes a list, to which its steps add their paths when they run.
"""

import datetime
import decimal
import enum
import uuid
import zoneinfo
from dataclasses import dataclass
from pathlib import Path

import anyio
import numpy
from pydantic import BaseModel

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    SequentialAgent,
    Usage,
    load,
    tool,
)
from loopwright.accumulators import Best, Collect, Last, LastN, Merge, Statistical
from loopwright.conditions import Convergence, Fixed, LlmJudge, Plateau
from loopwright.guards import Budget, Duration, Failures, MaxIterations, Stuck
from loopwright.models import Message, Text, Thinking, ToolCall, ToolResult

FILE = Path(__file__).with_name("cases.db")


class Size(enum.Enum):
    SMALL = "s"


@dataclass(frozen=True)
class Parcel:
    number: int
    size: Size = Size.SMALL
    tags: frozenset = frozenset({"fragile", "cold", "dry"})


class Invoice(BaseModel):
    number: int
    total: decimal.Decimal = decimal.Decimal("9.90")
    parcels: list[Parcel] = []


def items():
    """Four items of each kind. The run pauses at the third."""
    noon = datetime.datetime(2025, 10, 26, 12)
    return {
        "dataclasses": [Parcel(n) for n in range(4)],
        "datetimes": [
            noon,
            noon.replace(tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")),
            noon.replace(tzinfo=datetime.UTC),
            noon.date(),
        ],
        "messages": [
            Message(
                "assistant", (Thinking("Hm", {"signature": "s"}), Text("Wait."), ToolCall("add", '{"a": 1}', "c1"))
            ),
            Message("tool", (ToolResult("c1", "add", "1"), ToolResult("c2", "add", "no", is_error=True))),
            Message.user("And now?"),
            Message.assistant("Done."),
        ],
        "models": [Invoice(number=n, parcels=[Parcel(n)]) for n in range(4)],
        "sets": [{"a", "b", "c"}, frozenset({1, (2, 3), None}), {Parcel(1), Parcel(2)}, set()],
        "arrays": [numpy.arange(6, dtype="int16").reshape(2, 3).T, numpy.float32(0.5), numpy.ones(2), numpy.zeros(0)],
        "others": [
            {"b": (1, 2.0, True), "a": [b"\xff", None], 3: uuid.UUID(int=7)},
            [datetime.timedelta(hours=1), datetime.time(3, 4), decimal.Decimal("1.10"), 2**80, Usage(input_tokens=3)],
            "naïve",
            range(3),
        ],
    }


def step(ran, name, work=lambda value, ctx: value, **options):
    async def counted(value, ctx):
        ran.append(ctx.path)
        ctx.add_usage(Usage(input_tokens=1))
        return work(value, ctx)

    return FunctionAgent(counted, name=name, **options)


def gate(ran):
    return step(ran, "gate", needs_approval=True)


def loop_over(ran, values):
    body = step(ran, "take", needs_approval="loop.iteration == 2")
    return LoopAgent(body, name="each", over=values, accumulator=Collect(), guards=[Stuck(2)], checkpoint_interval=2)


def map_over(ran, values):
    def is_third(value):
        return type(value) is type(values[2]) and numpy.array_equal([value], [values[2]])

    return MapAgent(step(ran, "take", needs_approval=is_third), name="each", over=values)


def tool_loop(ran, **options):
    def look(city: str) -> str:
        """Look up the weather."""
        ran.append("look")
        return f"rain in {city}"

    def book(city: str) -> str:
        """Book a trip."""
        ran.append("book")
        return f"booked {city}"

    return LlmAgent(name="plan", instructions="Plan a trip.", tools=[look, tool(book, needs_approval=True)], **options)


def climb(ran):
    """For forks and compaction. It pauses in iteration 7 of 9, with every strategy's memory in a checkpoint."""

    def rise(height, ctx):
        ctx.state.append("trail", height)
        return height + ctx.state["stride"]

    return LoopAgent(
        step(ran, "rise", rise, needs_approval="loop.iteration == 7"),
        name="climb",
        until=(Fixed(9) & ~Fixed(99)) | Convergence(method="moving_average", window=3) | Plateau(mode="max"),
        accumulator={
            "all": Collect(),
            "last": Last(),
            "recent": LastN(4),
            "least": Best("output", mode="min"),
            "sum": Merge(lambda total, height: total + height),
            "stats": Statistical(),
        },
        guards=[Stuck(), Failures(), Duration("1h"), Budget(tokens=1000)],
        checkpoint_interval=3,
    )


def payment(ran):
    """Asks a person for a number, and then for approval of a dataclass."""
    return SequentialAgent(
        [
            HumanAgent("Which parcel is ${input}?", name="ask", output_type=int),
            step(ran, "find", lambda number, ctx: Parcel(number)),
            step(ran, "send", lambda parcel, ctx: f"sent {parcel.number}", needs_approval=True, repeatable=False),
        ],
        name="post",
    )


def fail(value, ctx):
    raise ConnectionError("down")


async def hang(value):
    await anyio.sleep_forever()


class Panel(BaseAgent):
    """A user's composite, with two fan-outs, repeated calls, keys, decisions and a failure that it handles."""

    member: BaseAgent
    broken: BaseAgent

    async def execute(self, input, ctx):
        got = await ctx.gather([(self.member, input, "a/b@c"), (self.member, input + 1, "d")])
        got += await ctx.gather([(self.member, input + 2)])
        got += [await ctx.call(self.member, input + n) for n in (3, 4)]
        got += [await ctx.call(self.member, input + n, key="k") for n in (5, 6)]
        got += [await ctx.decide(ctx.deps.pop) for _ in range(2)]
        try:
            await ctx.call(self.broken, input)
        except Exception:
            got.append("handled")
        return got


def control_flow(ran):
    """Pauses after every way of failing and choosing. `deps` is a list of the decisions still to be made."""

    def leave(value, ctx):
        del ctx.state["scratch"]
        ctx.exit_loop()
        return "left"

    def unreadable():
        yield 1
        raise OSError("torn")

    parts = [
        step(
            ran,
            "retried",
            lambda value, ctx: "third" if len([p for p in ran if "retried" in p]) == 3 else 1 / 0,
            retry=2,
        ),
        step(ran, "fell", fail, fallback=step(ran, "spare", lambda value, ctx: "spare")),
        SequentialAgent([hang], name="slow", timeout=0.05, fallback=step(ran, "quick", lambda value, ctx: "quick")),
        ParallelAgent([step(ran, "loser", fail), step(ran, "winner"), hang], name="race", first=1),
        MapAgent(step(ran, "invert", lambda n, ctx: 1 / n), name="partly", over=[2, 0], continue_on_error=True),
        LoopAgent(
            step(ran, "read"), name="torn", over=unreadable, fallback=step(ran, "none", lambda value, ctx: "none")
        ),
        BranchAgent(
            lambda value: ran.append("select") or "b",
            name="choose",
            cases={"a": step(ran, "a", fail), "b": step(ran, "b")},
        ),
        LoopAgent(
            step(ran, "grow", lambda value, ctx: value + ctx.loop.params["by"]),
            name="adapted",
            params={"by": 1},
            adapt=lambda loop: ran.append("adapt") or {"by": loop.params["by"] * 2},
            while_=lambda loop: ran.append("while") or loop.iteration < 3,
        ),
        LoopAgent(step(ran, "leave", leave), name="exited"),
        Panel(step(ran, "member"), broken=step(ran, "broken", fail), name="panel"),
        SequentialAgent([lambda n: n + 1, lambda n: n * 10], name="unnamed"),
        MapAgent(Panel(step(ran, "unused"), broken=hang), name="faulty", over=["text"], continue_on_error=True),
    ]
    return SequentialAgent([ParallelAgent(parts, name="all"), gate(ran)], name="flow")


def guarded(ran, guard):
    return LoopAgent(step(ran, "add", lambda n, ctx: n + 1), name="count", until=Fixed(5), guards=[guard])


def asking_loop_guard(ran):
    return guarded(ran, MaxIterations(2, action="ask"))


def asking_budget(ran):
    return guarded(ran, Budget(tokens=3, action="ask"))


def stuck(ran):
    return LoopAgent(step(ran, "same"), name="poll", until=Fixed(5), guards=[Stuck(3)])


def cut_off(ran):
    """`deps` is what the step that is not repeatable awaits."""

    async def charge(value, ctx):
        ran.append(ctx.path)
        await ctx.deps()
        return "charged"

    return SequentialAgent([step(ran, "quote"), FunctionAgent(charge, repeatable=False)], name="shop")


def failing(ran):
    """`deps` is whether the service is up."""
    upload = step(ran, "upload", lambda value, ctx: f"uploaded {value}" if ctx.deps else fail(value, ctx), retry=1)
    return SequentialAgent([step(ran, "fetch"), upload], name="publish")


def judged(ran):
    body = SequentialAgent([LlmAgent(name="write"), step(ran, "check", needs_approval="loop.iteration == 1")])
    return LoopAgent(body, name="refine", until=LlmJudge("Is it good?"), max_iterations=4)


def adk():
    # Nested, since a run of the loaded agent itself would store the path of its file.
    return SequentialAgent([load(Path(__file__).with_name("adk") / "root_agent.yaml")], name="poet")
