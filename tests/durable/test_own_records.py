"""What a user's composite can keep for a resume, and show when it is interrupted."""

import itertools

import pytest

from loopwright import BaseAgent, LoopAgent, RunFailed, SequentialAgent
from loopwright.guards import MaxIterations
from loopwright.store import SqliteStore


@pytest.fixture
def store(tmp_path):
    return SqliteStore(tmp_path / "runs.db")


def fail_then_resume(agent, steps, store):
    steps.broken = {"last"}
    with pytest.raises(RunFailed):
        agent.run_sync(0, store=store, run_id="r")
    steps.broken = set()
    return agent.resume_sync("r", store=store)


@pytest.mark.parametrize("key", ["note", "turn", "try2", "checkpoint", "a/b@c"])
def test_a_record_is_there_when_the_run_resumes(steps, store, key):
    seen = []

    class Noting(BaseAgent):
        first: BaseAgent
        last: BaseAgent

        async def execute(self, input, ctx):
            seen.append((ctx.records.get(key, "none"), ctx.records.has_run("first"), ctx.records.has_run("last")))
            ctx.records.put(key, "kept")
            return await ctx.call(self.last, await ctx.call(self.first, input))

    assert fail_then_resume(Noting(first=steps("first"), last=steps("last")), steps, store).output == 2
    assert seen == [("none", False, False), ("kept", True, False)]


def test_a_pinned_value_stays_the_same(steps, store):
    ids, seen = itertools.count(), []

    class Pinning(BaseAgent):
        last: BaseAgent

        async def execute(self, input, ctx):
            seen.append(await ctx.records.pin("id", lambda: next(ids)))
            return await ctx.call(self.last, input)

    fail_then_resume(SequentialAgent([steps("first"), Pinning(last=steps("last"))]), steps, store)
    assert seen == [0, 0]


def test_transparent_calls_run_under_the_caller_s_name_and_resume(steps, store):
    paths = []

    async def where(value, ctx):
        paths.append(ctx.path)
        return value + 1

    class Twice(BaseAgent):
        child: BaseAgent

        async def execute(self, input, ctx):
            return await ctx.call(self.child, await ctx.call(self.child, input, transparent=True), transparent=True)

    agent = SequentialAgent([Twice(child=SequentialAgent([where], name="inner")), steps("last")], name="all")
    assert fail_then_resume(agent, steps, store).output == 3
    assert paths == ["all/twice/where"] * 2


@pytest.mark.parametrize(("get", "output"), [(lambda: "draft", "draft"), (None, None)])
def test_a_composite_chooses_its_partial_output(steps, store, get, output):
    class Drafting(BaseAgent):
        first: BaseAgent
        gated: BaseAgent

        async def execute(self, input, ctx):
            await ctx.call(self.first, input)
            ctx.set_partial(get)
            return await ctx.call(self.gated)

    result = Drafting(first=steps("first"), gated=steps("gated", needs_approval=True)).run_sync(0, store=store)
    assert (result.status, result.output) == ("paused", output)


@pytest.mark.parametrize(("limit", "is_gated", "output"), [(2, False, "<2>"), (5, True, "<3>"), (0, False, "<none>")])
def test_a_composite_makes_its_partial_output_from_its_childs(steps, limit, is_gated, output):
    class Bracketing(BaseAgent):
        count: BaseAgent
        last: BaseAgent

        async def execute(self, input, ctx):
            ctx.set_partial(lambda: f"<{ctx.get_partial('none')}>")
            return await ctx.call(self.last, await ctx.call(self.count, input))

    count = LoopAgent(lambda n: n + 1, until="output == 3", guards=[MaxIterations(limit)])
    result = Bracketing(count=count, last=steps("last", needs_approval=True)).run_sync(0)
    assert (result.status, result.output) == ("paused" if is_gated else "stopped", output)
