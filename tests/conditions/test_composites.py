import anyio
import pytest

from loopwright import LoopAgent, RunFailed
from loopwright.conditions import AllOf, AnyOf, Condition, Conditional, Convergence, Fixed, Not, Plateau

pytestmark = pytest.mark.anyio


async def add_one(n):
    return n + 1


async def is_four(loop):
    await anyio.sleep(0)
    return loop.output == 4


class Total(Condition):
    at_least: int

    def initialize(self):
        return {"sum": 0}

    def observe(self, memory, loop):
        memory["sum"] += loop.output

    async def holds(self, memory, loop):
        return memory["sum"] >= self.at_least


@pytest.mark.parametrize(
    ("until", "iterations", "reason"),
    [
        ("output == 4", 4, "conditional"),
        ("${output == 4}", 4, "conditional"),
        (lambda loop: loop.output == 4, 4, "conditional"),
        (is_four, 4, "conditional"),
        (Fixed(9) | "output == 4", 4, "conditional"),
        ("output == 4" | Fixed(2), 2, "fixed"),
        ([Fixed(4), is_four], 4, "fixed"),
        ([is_four, Fixed(4)], 4, "conditional"),
        (Fixed(5) & "output % 3 == 0", 6, "conditional"),
        (AllOf(["output > 1", Fixed(5)]), 5, "fixed"),
        (AllOf([Fixed(2), Fixed(5)]), 5, "fixed"),
        (~Conditional("output < 3"), 3, "conditional"),
        (Not(Not(Fixed(3))), 3, "fixed"),
        (AnyOf([Fixed(20), Fixed(5) & "output % 4 == 0"]), 8, "conditional"),
        (Total(at_least=10), 4, "total"),
    ],
)
async def test_the_member_that_decided_is_named(until, iterations, reason):
    result = await LoopAgent(add_one, until=until).run(0)
    assert (result.status, result.iterations, result.stop_reason) == ("completed", iterations, reason)


async def test_members_are_tested_left_to_right_and_no_further_than_needed():
    asked = []

    def note(loop):
        asked.append(loop.iteration)
        return False

    await LoopAgent(add_one, until=(Fixed(3) & note) | Fixed(5) | note).run(0)
    assert asked == [1, 2, 3, 3, 4, 4, 5]


@pytest.mark.parametrize(
    "remembering", [Total(at_least=15), Plateau(patience=4), Convergence(tolerance=0, window=1) | Total(at_least=15)]
)
async def test_a_member_that_is_not_tested_still_sees_every_iteration(remembering):
    assert (await LoopAgent(add_one, until=Fixed(5) & remembering).run(0)).iterations == 5


async def test_memory_is_fresh_for_each_execution():
    total = Total(at_least=3)
    inner = LoopAgent(lambda _: 1, until=total & total, name="inner")
    result = await LoopAgent(inner, until=Fixed(2), name="outer").run(0)
    assert result.loops["outer/inner"].iterations == 3


@pytest.mark.parametrize("option", ["until", "while_"])
@pytest.mark.parametrize("continue_on_error", [False, True])
async def test_a_condition_that_raises_fails_the_run(option, continue_on_error):
    loop = LoopAgent(add_one, **{option: Conditional(lambda loop: 1 / 0) | "True"}, continue_on_error=continue_on_error)
    with pytest.raises(RunFailed) as caught:
        await loop.run(0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_pythons_own_operators_are_refused():
    with pytest.raises(TypeError, match="combine conditions with"):
        Fixed(1) or Fixed(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until": 5}, r"Fixed\(5\)"),
        ({"until": Fixed}, "is a class"),
        ({"until": []}, "at least 1"),
        ({"until": "output >"}, "output >"),
        ({"while_": ["True", "False"]}, "any or all"),
        ({"while_": Fixed(3)}, "belongs under `until`"),
        ({"while_": Fixed(3) | "True"}, "belongs under `until`"),
    ],
)
def test_what_is_not_a_condition_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        LoopAgent(add_one, **options)
