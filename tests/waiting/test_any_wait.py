"""Random workflows that wait, cut off at each commit. LOOPWRIGHT_TEST_SEEDS, such as `100-400`, tries others."""

import itertools
import os
import random

import anyio
import pytest

from loopwright import (
    Approval,
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SampleAgent,
    SequentialAgent,
    StoreError,
    WaitAgent,
    wake,
)
from loopwright.conditions import Fixed
from loopwright.guards import Budget, Duration
from loopwright.store import SqliteStore
from tests.support.durable_workflows import digest

SEEDS = range(*map(int, os.environ.get("LOOPWRIGHT_TEST_SEEDS", "0-6").split("-")))
MOST_COMMITS = 45


class Builder:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), (f"a{number}" for number in itertools.count())

    def step(self, **options):
        async def work(value, ctx):
            ctx.deps.add(ctx.path)
            return digest(value, ctx.path)

        return FunctionAgent(work, name=next(self.names), **options)

    def wait(self):
        name = next(self.names)
        return self.random.choice(
            [
                lambda: WaitAgent(self.random.choice(["1ms", "2d"]), name=name),
                lambda: WaitAgent("3d", signal=name, default=-1, name=name),
                lambda: WaitAgent("1d", signal=name, retry=1, fallback=self.step(), name=name),
                lambda: HumanAgent("Well?", expires="1d", default=-2, name=name),
                lambda: HumanAgent("Well?", expires="1d", fallback=self.step(), name=name),
                lambda: self.step(needs_approval=Approval(expires="2d", on_denied=self.step())),
            ]
        )()

    def race(self, depth):
        name = next(self.names)
        rival = self.random.choice([WaitAgent(signal=name, name=name), HumanAgent("Well?", name=name)])
        branches = [self.race(depth - 1) if depth > 1 else rival, WaitAgent(f"{depth}d", name=next(self.names))]
        return ParallelAgent(self.random.sample(branches, 2), first=1, name=next(self.names))

    def agent(self, depth):
        if not depth:
            return self.wait()
        options = {"name": next(self.names), "guards": self.random.choice([[], [Duration("1h"), Budget(tokens=9)]])}
        inner, width = self.agent(depth - 1), self.random.choice([1, 2])
        return self.random.choice(
            [
                lambda: SequentialAgent([self.step(), inner, self.wait()], **options),
                lambda: LoopAgent(inner, until=Fixed(3), checkpoint_interval=width, **options),
                lambda: ParallelAgent([inner, self.agent(depth - 1)], concurrency=width, **options),
                lambda: MapAgent(inner, input_mapping=["${input}", 0], concurrency=width, **options),
                lambda: SampleAgent(inner, until=Fixed(2), concurrency=width, **options),
                lambda: SequentialAgent([self.race(width), inner], **options),
            ]
        )()


class Failing(SqliteStore):
    """Its owners get as far as commit number `last`. Then they are killed, or else `scope` is cancelled."""

    commits, last, scope = 0, None, None

    async def create(self, *args):
        return self._rigged(await super().create(*args))

    async def claim(self, run_id):
        return self._rigged(await super().claim(run_id))

    def _rigged(self, log):
        commit, is_dead = log.commit, False

        async def counted(**options):
            nonlocal is_dead
            self.commits += 1
            if self.commits == self.last and self.scope is not None:
                self.scope.cancel()
            elif is_dead or self.commits == self.last:
                is_dead = True
                raise StoreError("killed")
            await commit(**options)

        log.commit = counted
        return log


def send_mail(store, run):
    """Answer and signal some of what the run waits for. Return whether any of it was new."""
    sent = False
    for wait in store.info(run).details.get("waits", ()):
        if wait["signal"] and digest(wait["signal"]) % 3:
            sent |= store.signal(run, wait["signal"], digest(wait["signal"]), key=wait["address"])
    for question in store.pending(run):
        if choice := digest(question.path) % 3:
            store.answer(run, question.id, choice == 1)
            sent = True
    return sent


async def to_the_end(agent, store, clock, *, last=None, cancels=False):
    run, ran = f"{last}{cancels}", set()
    store.commits, store.last, status = 0, last, None
    for _ in range(200):
        with anyio.fail_after(60), anyio.CancelScope() as scope:
            store.scope = scope if cancels else None
            try:
                if status is None:
                    await agent.run(1, store=store, run_id=run, deps=ran)
                elif status == "cancelled":
                    await agent.resume(run, store=store, deps=ran)
                elif not await wake(agent, store=store, deps=ran) and not send_mail(store, run):
                    clock.advance(store.info(run).details["wake_at"] - clock() + 60)
            except (RunFailed, StoreError) as error:
                assert "killed" in str(error)
        if (status := store.info(run).status) == "completed":
            store.last = None
            return (await agent.resume(run, store=store, deps=ran)).output, ran
        assert status in ("paused", "crashed", "cancelled"), store.info(run).details["message"]
    raise AssertionError("it is woken for ever")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_cut_off_at_any_commit_loses_no_mail_and_ends_alike(tmp_path, clock, seed):
    async def check(store):
        for attempt in itertools.count():
            agent = Builder(f"{seed}/{attempt}").agent(2)
            expected = await to_the_end(agent, store, clock)
            store.delete("NoneFalse")
            if store.commits <= MOST_COMMITS:
                break
        for last in range(1, store.commits):
            assert await to_the_end(agent, store, clock, last=last, cancels=(last + seed) % 3 == 0) == expected, last

    with Failing(tmp_path / "runs.db", synchronous="OFF", compact=seed % 2 == 0) as store:
        anyio.run(check, store)
