"""Changes between sittings that would leave a recorded step resting on other data."""

import pytest

from loopwright import (
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
    WorkflowChanged,
)
from loopwright.conditions import Fixed


def assert_refused_every_time(agent, store, step):
    for _ in range(3):
        with pytest.raises(RunFailed, match=f"older than {step}") as failed:
            agent.resume_sync("r", store=store)
        assert isinstance(failed.value.__cause__, WorkflowChanged)
    return str(failed.value).rpartition("Fork the run at ")[2]


@pytest.mark.parametrize("later", ["step", "branches", "decision", "checkpoint", "failure"])
def test_a_map_cannot_grow_under_what_followed_it(later, steps, store):
    wait = HumanAgent("Go on?")
    once = BranchAgent("loop.iteration", cases={0: steps("total", sum)}, default=wait)
    following, expected = {
        "step": (steps("total", sum), 9),
        "branches": (ParallelAgent([steps("total", sum), steps("count", len)]), {"total": 9, "count": 3}),
        "decision": (BranchAgent("len(input) > 2", cases={True: steps("many", len), False: wait}), 3),
        "checkpoint": (LoopAgent(once, checkpoint_interval=1), 9),
        "failure": (steps("third", lambda items: items[2], fallback=wait), 4),
    }[later]

    def workflow(items):
        return SequentialAgent([MapAgent(steps("add"), over=items), following, wait], name="top")

    assert workflow([1, 2]).run_sync(store=store, run_id="r").status == "paused"
    stale = assert_refused_every_time(workflow([1, 2, 3]), store, "top/map/2/add")
    [pending] = workflow([1, 2, 3]).fork_sync("r", at=stale, store=store).pending
    assert pending.input == expected


def test_a_raised_retry_cannot_replace_the_fallback_that_later_steps_used(steps, store):
    def workflow(retry):
        fetch = steps("fetch", retry=retry, fallback=steps("spare", lambda value: -10))
        return SequentialAgent([fetch, steps("add")], name="top")

    steps.broken.add("fetch")
    assert workflow(None).run_sync(0, store=store, run_id="r").output == -9
    steps.broken.clear()
    for retry in (1, None):
        assert workflow(retry).resume_sync("r", store=store).output == -9
    assert steps == {"fetch": 1, "spare": 1, "add": 1}


def test_a_branch_finished_in_a_later_sitting_does_not_void_its_siblings(steps, store):
    branches = [SequentialAgent([steps(f"{name}1"), steps(f"{name}2")], name=name) for name in "ab"]
    agent = SequentialAgent([ParallelAgent(branches, concurrency=1, continue_on_error=True), steps("last", dict)])
    steps.broken.add("a2")
    agent.run_sync(0, store=store, run_id="r")
    steps.broken.clear()
    for retry_failed in (True, False):
        assert agent.resume_sync("r", store=store, retry_failed=retry_failed).output == {"a": 2, "b": 2}


@pytest.mark.parametrize("interval", [None, 1])
def test_changed_params_apply_to_the_iterations_that_are_left(interval, store):
    async def climb(height, ctx):
        assert ctx.loop.iteration < ctx.deps
        return height + ctx.loop.params["stride"]

    def workflow(stride):
        return LoopAgent(FunctionAgent(climb), until=Fixed(4), params={"stride": stride}, checkpoint_interval=interval)

    with pytest.raises(RunFailed):
        workflow(1).run_sync(0, store=store, run_id="r", deps=2)
    assert workflow(10).resume_sync("r", store=store, deps=4).output == 22


def test_a_fork_does_not_apply_a_recorded_choice_to_other_cases(steps, store):
    small, big = steps("small"), steps("big", lambda value: value * 100)
    BranchAgent("input", cases={1: small}).run_sync(1, store=store, run_id="r")
    wider = BranchAgent("input", cases={9: big, 1: small})
    with pytest.raises(WorkflowChanged, match="changed at branch"):
        wider.fork_sync("r", at="branch/small", store=store)
    assert wider.fork_sync("r", at="branch", store=store).output == 2
