"""Random nested workflows do what the reference interpreter says, whatever order their steps finish in."""

import os
from collections import Counter
from copy import deepcopy

import pytest

from loopwright import RunFailed
from tests.support.random_workflows import INPUT, STATE, Ambiguous, Deps, build, interpret, random_workflow

pytestmark = pytest.mark.anyio

SEEDS = range(*map(int, os.environ.get("LOOPWRIGHT_TEST_SEEDS", "0-400").split("-")))
BATCHES = 4


async def run_plainly(agent, **options):
    return await agent.run(deepcopy(INPUT), state=STATE, **options)


async def run_streaming(agent, **options):
    async with agent.stream(deepcopy(INPUT), state=STATE, **options) as run:
        return await run.wait()


async def check(agent, expected, run, deps):
    try:
        result = await run(agent, deps=deps)
    except RunFailed as failure:
        result = failure.result
        assert failure.path in expected.failed_at
    else:
        assert not expected.failed_at
        assert repr(result.output) == repr(expected.output)
    assert result.status == ("failed" if expected.failed_at else "completed")
    assert result.state == expected.state
    assert [(error.index, error.input) for error in result.errors] == [error[1:] for error in expected.errors]
    assert all(error.path in paths for error, (paths, *_) in zip(result.errors, expected.errors, strict=True))
    loops = {path: (r.iterations, r.stop_reason, r.last, r.accumulated) for path, r in result.loops.items()}
    if expected.failed_at:  # a step that fails may already have changed the last output, which it owned
        assert {path: loop[:2] for path, loop in loops.items()} == {p: loop[:2] for p, loop in expected.loops.items()}
    else:
        assert loops == expected.loops
    assert expected.calls is None or deps.calls == expected.calls


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(BATCHES))
async def test_the_engine_agrees_with_the_reference(batch):
    seen = Counter()
    for seed in SEEDS[batch::BATCHES]:
        workflow = random_workflow(seed)
        try:
            expected = interpret(workflow)
        except Ambiguous:
            continue
        agent = build(workflow)
        for order, run in enumerate([run_plainly, run_streaming]):
            try:
                await check(agent, expected, run, Deps(order))
            except AssertionError as error:
                error.add_note(f"seed {seed}, {run.__name__}")
                raise
        seen["failed" if expected.failed_at else "completed"] += 1
        seen["passed over a failure"] += bool(expected.errors)
        seen["left a loop"] += any(reason == "exit" for _, reason, *_ in expected.loops.values())
    assert len(seen) == 4
    assert min(seen.values()) >= 3, f"the workflows are too much alike to prove much: {seen}"
