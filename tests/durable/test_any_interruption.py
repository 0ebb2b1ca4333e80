"""The promise, on random workflows. LOOPWRIGHT_TEST_SEEDS, such as `100-400`, tries others."""

import dataclasses
import os
import random

import anyio
import pytest

from loopwright.events import Question
from tests.support.durable_workflows import Builder, World, answer_to, essence
from tests.support.tape import on_both_stores, run_in_virtual_time, taped_store

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("LOOPWRIGHT_TEST_SEEDS", "0-8").split("-")))
MOST_CHANGES = 90
"""Each cut replays the run, so a longer one is swapped for another."""


async def through(agent, store, world, method, *args, **options):
    """Call a method such as `run`, and answer questions one at a time until the run ends."""
    services = {"store": store, "deps": world, "model": world.model()}
    with anyio.fail_after(500):
        result = await getattr(agent, method)(*args, **services, **options)
        while result.status == "paused":
            last = result.pending[-1]
            result = await agent.resume(result.run_id, answers={last.id: answer_to(last)}, **services)
    assert result.status == "completed"
    return result


async def start(agent, store, world):
    return await through(agent, store, world, "run", {"n": 0}, state={"log": [0], "b": {"n": 0}}, run_id="run")


async def without_store(agent, world):
    options = {"state": {"log": [0], "b": {"n": 0}}, "deps": world, "model": world.model(), "run_id": "run"}
    async with agent.stream({"n": 0}, only=[Question], **options) as run:
        async for question in run:
            run.answer(question.id, answer_to(question.pending))
    return run.result


async def pick(seed, store, **options):
    """A workflow of a useful size, and its unbroken run, whose changes are then on the store's tape."""
    for attempt in range(100):
        builder = Builder(f"{seed}/{attempt}", **options)
        agent, world = builder.workflow(), World()
        result = await start(agent, store, world)
        wanted = result.errors or not builder.mendable
        if wanted and 12 <= sum(change[0] != "drop" for change in store.tape) <= MOST_CHANGES:
            return builder, agent, world, result
        store.delete("run")
    raise AssertionError("no workflow of a useful size")


def finished_on(store, tape):
    """The tickets of the steps that these changes record, and the number of model replies among them."""
    done = [change[1][0] for change in tape if change[0] == "put" and change[1][0].kind == "done"]
    spent = [store.decode(record.data).get("usage", {}) for record in done]
    return [usage["cache_write_tokens"] for usage in spent if "tool_calls" in usage], done


def assert_same(result, expected, redone=True):
    assert essence(result) == essence(expected)
    # A failure that nothing had handled yet happens again, and is paid for again.
    of_failures = ("output_tokens", "model_calls", "cached_tokens", "estimated_calls") if redone else ()
    assert all(getattr(result.usage, name) >= getattr(expected.usage, name) for name in of_failures)
    ignored = dict.fromkeys(of_failures, 0)
    assert dataclasses.replace(result.usage, **ignored) == dataclasses.replace(expected.usage, **ignored)


def assert_ran_only_the_rest(store, tape, world, unbroken):
    tickets, done = finished_on(store, tape)
    world.ran.update(tickets)
    assert world.ran == unbroken.ran
    assert world.judged + sum("/judge/" in record.address for record in done) <= unbroken.judged


@pytest.fixture
def taped(location):
    with taped_store(location) as store:
        yield store


@pytest.mark.parametrize("checkpoints", ["none", "kept", "deleted", "compact"])
@on_both_stores(SEEDS)
def test_a_crash_after_any_record_resumes_to_the_unbroken_result(taped, seed, checkpoints):
    taped.compact = checkpoints == "compact"

    def keep(record):
        return checkpoints != "deleted" or record.kind != "checkpoint"

    async def check():
        interval = 10**6 if checkpoints == "none" else 1 + seed % 2
        _, agent, unbroken, expected = await pick(f"{seed}{checkpoints}", taped, checkpoints=interval)
        assert_same(expected, await without_store(agent, World()), redone=False)
        whole, dice = taped.tape, random.Random(seed)
        for cut in range(1, len(whole) + 1):
            if cut < len(whole) and whole[cut - 1][0] == whole[cut][0] == "drop" and dice.random() < 0.8:
                continue
            tape = whole[:cut]
            for _ in range(1 + (cut % 5 == 0)):  # now and then, the resumed run crashes too
                await taped.crash_after("run", tape, keep=keep)
                before, world = len(taped.tape), World()
                assert_same(await through(agent, taped, world, "resume", "run"), expected, redone=cut < len(whole))
                assert_ran_only_the_rest(taped, tape, world, unbroken)
                tape = taped.tape[: dice.randint(before, len(taped.tape))]

    run_in_virtual_time(check)


@on_both_stores(SEEDS)
def test_a_run_cancelled_at_any_record_resumes_to_the_unbroken_result(taped, seed):
    taped.compact = seed % 3 == 0

    async def check():
        _, agent, unbroken, expected = await pick(f"{seed}cancel", taped, checkpoints=1 + seed % 3)
        for cut in range(2, len(taped.tape)):
            taped.delete("run")
            with anyio.CancelScope() as scope:
                taped.on_change = lambda cut=cut, scope=scope: len(taped.tape) == cut and scope.cancel()
                await start(agent, taped, world := World())
            taped.on_change = lambda: None
            assert_same(await through(agent, taped, world, "resume", "run"), expected)
            assert world.ran == unbroken.ran

    run_in_virtual_time(check)


@on_both_stores(SEEDS)
def test_a_fork_from_any_point_gives_the_same_result_and_reuses_what_came_before(taped, seed):
    async def check():
        builder, agent, unbroken, expected = await pick(f"{seed}fork", taped, checkpoints=1 + seed % 3)
        source = list(taped.records("run"))
        points = {path.rsplit("/", up)[0] for path in unbroken.paths for up in range(path.count("/") + 1)}
        for point in sorted(points):
            result = await through(agent, taped, world := World(), "fork", "run", at=point)
            assert essence(result) == essence(expected), point
            if not builder.cuts:
                assert (result.usage.input_tokens, result.usage.usd) == (
                    expected.usage.input_tokens,
                    expected.usage.usd,
                )
                within = [path for path in unbroken.paths if f"{path}/".startswith(f"{point}/")]
                assert set(within) & set(world.paths), point
                if unbroken.paths[-1].count("/") == 1:  # the root's last step, unless that is a question
                    assert world.paths[-1] == unbroken.paths[-1]
                earlier = unbroken.paths[: unbroken.paths.index(within[0])]
                assert all(
                    world.paths.count(path) <= unbroken.paths.count(path) - earlier.count(path) for path in earlier
                )
        assert list(taped.records("run")) == source

    run_in_virtual_time(check)


@on_both_stores(SEEDS)
def test_retry_failed_gives_the_result_of_a_run_that_never_failed(taped, seed):
    async def check():
        _, agent, unbroken, failed = await pick(f"{seed}retry", taped, checkpoints=1 + seed % 3, mendable=True)
        expected = await without_store(agent, World(mended=True))
        whole = taped.tape
        for cut in range(len(whole), 0, -3):
            await taped.crash_after("run", whole[:cut])
            result = await through(agent, taped, world := World(mended=True), "resume", "run", retry_failed=True)
            assert essence(result) == essence(expected)
            assert result.usage.input_tokens >= expected.usage.input_tokens
        await taped.crash_after("run", whole)
        assert essence(await through(agent, taped, world := World(), "resume", "run", retry_failed=True)) == essence(
            failed
        )
        assert world.ran <= unbroken.ran

    run_in_virtual_time(check)
