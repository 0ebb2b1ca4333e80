import random

import anyio
import pytest
from pydantic import BaseModel

from loopwright import MapAgent
from loopwright.events import AgentStarted
from tests.support.steps import add_one, boom, echo, failure_of

pytestmark = pytest.mark.anyio


class Reply(BaseModel):
    rows: list[int]


async def count_to(n):
    for number in range(n):
        yield number


async def test_one_agent_over_fifty_items_with_a_limit_of_four():
    running, peak, rng = set(), [], random.Random(0)

    async def work(n, ctx):
        running.add(n)
        peak.append(len(running))
        ctx.state.append("seen", n)
        for _ in range(rng.randrange(5, 15)):
            await anyio.sleep(0)
        running.remove(n)
        return ctx.state["seen"]

    result = await MapAgent(work, concurrency=4).run(list(range(50)))
    assert max(peak) == 4
    assert result.output == [[n] for n in range(50)]
    assert result.state == {"seen": list(range(50))}


@pytest.mark.parametrize(
    ("over", "input", "expected"),
    [
        (None, [], []),
        (None, (0, 1), [1, 2]),
        (None, {1, 0}, [1, 2]),
        ([5], None, [6]),
        ("input.rows", Reply(rows=[1]), [2]),
        (range, 2, [1, 2]),
        (lambda: iter([1]), None, [2]),
        (count_to, 2, [1, 2]),
    ],
)
async def test_the_items_come_from_the_input_or_from_over(over, input, expected):
    assert (await MapAgent(add_one, over=over).run(input)).output == expected


@pytest.mark.parametrize(
    ("input", "message"),
    [("abc", "text"), ({"a": 1}, "a dict"), (None, "not None"), (Reply(rows=[1]), "choose the field")],
)
async def test_what_only_looks_like_a_list_is_refused(input, message):
    assert message in str(await failure_of(MapAgent(echo), input))


async def test_a_spent_iterator_does_not_pass_for_an_empty_list():
    agent = MapAgent(echo, over=iter([1]))
    assert (await agent.run()).output == [1]
    assert "already read" in str(await failure_of(agent))


async def test_each_item_is_the_bodys_own_copy():
    def reuse_one_list():
        row = []
        for n in range(2):
            row[:] = [n]
            yield row

    shared = [1]
    assert (await MapAgent(list.pop, over=reuse_one_list).run()).output == [0, 1]
    assert (await MapAgent(list.pop).run([shared, shared])).output == [1, 1]
    assert shared == [1]


async def test_a_failed_item_holds_none_and_is_listed_as_it_was_given():
    result = await MapAgent(lambda row: 1 / row.pop(), continue_on_error=True).run([[1], [0], [2]])
    assert result.output == [1, None, 0.5]
    (error,) = result.errors
    assert (error.path, error.index, error.input) == ("map/1/function", 1, [0])
    assert error.message == "ZeroDivisionError: division by zero"
    assert "Passed over 1 failure" in result.message


async def test_no_item_starts_after_a_failure():
    started = []

    async def work(n):
        started.append(n)
        await boom(n)

    await failure_of(MapAgent(work, concurrency=1), range(10))
    assert started == [0]


@pytest.mark.parametrize("concurrency", [3, None])
async def test_items_start_in_order(concurrency):
    async def work(n):
        for _ in range(n % 3):
            await anyio.sleep(0)

    async with MapAgent(work, concurrency=concurrency).stream(range(100), only=[AgentStarted]) as run:
        assert [event.path async for event in run] == ["map", *(f"map/{n}/work" for n in range(100))]
