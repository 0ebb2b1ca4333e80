import pytest

from loopwright import LlmAgent, LoopAgent, SequentialAgent
from loopwright.conditions import Condition, Convergence, Fixed, Outlook, Plateau
from loopwright.events import Progress
from loopwright.testing import FunctionModel, call
from tests.support.tool_calls import Script

pytestmark = pytest.mark.anyio


async def halve(x):
    return x / 2


async def progress_of(loop, input=1.0):
    async with loop.stream(input) as run:
        return [event async for event in run if isinstance(event, Progress)]


def iterations_left(event):
    return None if event.eta is None else round(event.eta * event.iteration / event.elapsed)


@pytest.mark.parametrize(
    "options",
    [{"until": Fixed(3)}, {"max_iterations": 3}, {"over": [1, 2, 3]}, {"until": Fixed(9), "max_iterations": 3}],
)
async def test_a_bounded_loop_counts_toward_its_total(options):
    events = await progress_of(LoopAgent(halve, name="loop", **options))
    assert [(e.path, e.iteration, e.total, e.stage, iterations_left(e)) for e in events] == [
        ("loop", n, 3, "halve", 3 - n) for n in (1, 2, 3)
    ]


async def test_the_total_counts_batches():
    assert [event.total for event in await progress_of(LoopAgent(len, over=range(5), batch_size=2))] == [3, 3, 3]


async def test_the_safety_limit_is_not_an_estimate():
    events = await progress_of(LoopAgent(halve, until="output < 0.2"))
    assert [(event.total, event.eta) for event in events[:-1]] == [(None, None)] * 2


async def test_a_converging_loop_estimates_from_its_rate():
    events = await progress_of(LoopAgent(halve, until=Convergence(tolerance=1e-3) | Fixed(500)))
    assert [event.metric for event in events] == [2**-n for n in range(1, 12)]
    assert [iterations_left(event) for event in events[2:]] == [8, 7, 6, 5, 4, 3, 2, 1, 0]


async def test_a_diverging_loop_has_no_estimate():
    events = await progress_of(LoopAgent(lambda x: x * 2, until=Convergence() | "output > 100"))
    assert {event.eta for event in events[:-1]} == {None}


async def test_the_metric_of_a_vector_is_its_change():
    events = await progress_of(LoopAgent(lambda v: v, over=[[0, 0], [3, 4]], until=Convergence()))
    assert [event.metric for event in events] == [None, 5]


async def test_a_plateau_counts_down_its_patience():
    events = await progress_of(LoopAgent(lambda x: x + 1, until=Plateau(patience=3)))
    assert [(event.metric, iterations_left(event)) for event in events] == [(2, None), (3, 2), (4, 1), (5, 0)]


async def test_a_step_reports_its_own_stage_and_metric():
    async def report(x, ctx):
        ctx.report(stage="fitting", metric=7)
        return x

    (event,) = await progress_of(LoopAgent(SequentialAgent([report, halve]), until=Fixed(1) | Convergence()))
    assert (event.stage, event.metric) == ("fitting", 7)


async def test_failed_iterations_are_progress_too():
    events = await progress_of(LoopAgent(lambda x: x / 0, until=Fixed(2), continue_on_error=True))
    assert [event.iteration for event in events] == [1, 2]


async def test_the_outlook_is_asked_for_only_when_someone_listens():
    asked = []

    class Soon(Condition):
        async def holds(self, memory, loop):
            return loop.iteration == 2

        def outlook(self, memory):
            asked.append(True)
            return Outlook(metric=0.5, remaining=4)

    loop = LoopAgent(halve, until=Soon())
    await loop.run(1.0)
    assert asked == []
    first, _ = await progress_of(loop)
    assert (first.metric, iterations_left(first)) == (0.5, 4)


def clock() -> str:
    """The time."""
    return "noon"


async def test_a_stage_is_never_a_part_of_the_engine():
    worker = LlmAgent(Script(call("clock")), name="worker", tools=[clock])
    assert [event.stage in ("_part", "model") for event in await progress_of(worker, "Go.")] == [False, False]
    writer = LlmAgent(FunctionModel(lambda request: "text"), name="writer")
    for body in (writer, SequentialAgent([halve, writer])):
        assert [event.stage for event in await progress_of(LoopAgent(body, until=Fixed(1)))] == ["writer"]
