"""Random nested workflows do on Temporal what the reference interpreter says, as they do on the local engine."""

import os
from copy import deepcopy

import pytest

from tests.support.random_workflows import INPUT, STATE, Ambiguous, Deps, Node, build, interpret, random_workflow
from tests.workflows.test_random_workflows import check

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

SEEDS = range(*map(int, os.environ.get("LOOPWRIGHT_TEST_TEMPORAL_SEEDS", "0-8").split("-")))


def take_turns(node):
    """Have races run one branch at a time, since no order of finishing can be arranged across activities."""
    if node.kind == "race":
        node.concurrency, node.order = 1, range(len(node.children))
    for part in [*vars(node).values(), *getattr(node, "children", ()), node.options.get("fallback")]:
        if isinstance(part, Node):
            take_turns(part)
    return node


def with_an_outcome(seeds):
    for seed in seeds:
        workflow = take_turns(random_workflow(seed, depth=3))
        try:
            yield pytest.param(workflow, interpret(workflow), id=str(seed))
        except Ambiguous:
            continue


@pytest.mark.parametrize("history_events", [1, 40])
@pytest.mark.parametrize(("workflow", "expected"), list(with_an_outcome(SEEDS)))
async def test_temporal_agrees_with_the_reference(on_temporal, workflow, expected, history_events):
    async def run(agent, deps):
        async with on_temporal(agent, deps=deps, history_events=history_events) as remote:
            return await remote.run(deepcopy(INPUT), state=STATE)

    await check(build(workflow), expected, run, Deps(0))
