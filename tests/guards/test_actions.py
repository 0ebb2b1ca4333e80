"""Every guard, with every action that needs no person."""

import anyio
import pytest

from loopwright import LoopAgent, RunFailed, SequentialAgent, Usage
from loopwright.conditions import Fixed
from loopwright.events import GuardWarning
from loopwright.guards import Budget, Duration, Failures, Guard, MaxIterations, Resources, Stuck

pytestmark = pytest.mark.anyio


async def add_one(n):
    return n + 1


async def stall_at_two(n):
    return min(n + 1, 2)


async def fail_after_two(n):
    if n == 2:
        raise ValueError("bad")
    return n + 1


async def spend(n, ctx):
    ctx.add_usage(Usage(input_tokens=10))
    return n + 1


async def dawdle(n):
    await anyio.sleep(0.1 if n == 0 else 0)
    return n + 1


class Ceiling(Guard):
    per_iteration = True
    top: int

    def initialize(self):
        return {"highest": 0}

    def observe(self, memory, loop, error):
        memory["highest"] = max(memory["highest"], loop.output)

    def check(self, watch):
        return f"Reached {watch.memory['highest']}." if watch.memory["highest"] >= self.top else None


class Thrifty(Guard):
    def check(self, watch):
        return "Spent too much." if watch.usage.input_tokens >= 20 else None


every_guard = pytest.mark.parametrize(
    ("guard", "step", "work_so_far", "message"),
    [
        (MaxIterations(3), add_one, 3, "limit of 3 iterations"),
        (Stuck(3), stall_at_two, 2, "last 3 iterations gave the same output"),
        (Failures(2), fail_after_two, 2, "2 iterations in a row failed"),
        (Budget(tokens=25), spend, 3, "30 of 25 tokens"),
        (Duration(0.02), dawdle, 0, "limit of 0.02 s"),
        (Resources(memory_mb=1), add_one, 0, "limit of 1 MB"),
        (Ceiling(top=4), add_one, 4, "Reached 4."),
        (Thrifty(), spend, 2, "Spent too much."),
    ],
    ids=lambda value: getattr(value, "type", ""),
)


async def run_guarded(guard, action, step):
    guards = [guard.model_copy(update={"action": action})]
    loop = LoopAgent(step, until=Fixed(8), guards=guards, continue_on_error=True, name="loop")
    async with SequentialAgent([loop, lambda n: ("after", n)], name="flow").stream(0) as run:
        warnings = [event async for event in run if isinstance(event, GuardWarning)]
    return run.result, warnings


@every_guard
async def test_stop_ends_the_run_with_its_work_so_far(guard, step, work_so_far, message, caplog):
    result, _ = await run_guarded(guard, "stop", step)
    assert (result.status, result.stop_reason) == ("stopped", guard.type)
    assert (result.output or 0) == work_so_far
    assert message in result.message and message in caplog.text


@every_guard
async def test_exit_hands_the_work_on(guard, step, work_so_far, message):
    result, _ = await run_guarded(guard, "exit", step)
    assert (result.status, result.stop_reason, result.output) == ("completed", guard.type, ("after", work_so_far))
    assert message in result.message


@every_guard
async def test_warn_says_so_once_and_goes_on(guard, step, work_so_far, message):
    result, warnings = await run_guarded(guard, "warn", step)
    assert (result.status, result.stop_reason, result.iterations) == ("completed", "fixed", 8)
    trips = [warning for warning in warnings if "% of the budget" not in warning.message]
    assert [(trip.guard, message in trip.message) for trip in trips] == [(guard.type, True)]


async def test_a_loop_guard_above_covers_the_nearest_loops():
    inner = LoopAgent(add_one, until=Fixed(5))
    loops = [LoopAgent(inner, name=name) for name in "ab"]
    assert (await SequentialAgent(loops, guards=[MaxIterations(2, action="exit")]).run(0)).output == 20


@pytest.mark.parametrize("guard", [Stuck(), Duration(1, action="exit")])
def test_a_loop_guard_with_no_loop_is_refused(guard):
    with pytest.raises(ValueError, match="loop"):
        SequentialAgent([add_one], guards=[guard])


@pytest.mark.parametrize("per_iteration_", [False, True])
async def test_a_guard_that_raises_fails_the_run(per_iteration_):
    class Broken(Guard):
        per_iteration = per_iteration_

        def check(self, watch):
            raise KeyError("oops")

    with pytest.raises(RunFailed, match="oops"):
        await LoopAgent(add_one, until=Fixed(3), guards=[Broken()], continue_on_error=True).run(0)


async def test_failures_counts_only_a_streak():
    loop = LoopAgent(lambda n: 1 / n, over=[0, 0, 1, 0, 0, 1], guards=[Failures(3)], continue_on_error=True)
    result = await loop.run(None)
    assert (result.status, len(result.errors)) == ("completed", 4)


@pytest.mark.parametrize("between_iterations", [True, False])
@pytest.mark.parametrize(("answer", "reason"), [(False, "fixed"), (True, "blunt")])
async def test_a_check_may_answer_true_or_false(between_iterations, answer, reason):
    class Blunt(Guard):
        per_iteration = between_iterations

        def check(self, watch):
            return answer

    result = await LoopAgent(add_one, until=Fixed(2), guards=[Blunt(action="exit")]).run(0)
    assert (result.stop_reason, result.message == "The guard blunt tripped.") == (reason, answer)
