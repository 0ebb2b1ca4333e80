"""Unnamed siblings are known by their position alone, so swapping them must not swap their records."""

import functools
import operator

import pytest

from loopwright import BranchAgent, HumanAgent, LlmAgent, LoopAgent, SequentialAgent, WorkflowChanged
from loopwright.guards import MaxIterations
from loopwright.testing import FunctionModel

WAIT = HumanAgent("On?", output_mapping="${input}")
MODEL = FunctionModel(lambda request: request.instructions)


def times(factor):
    return lambda value: value * factor


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, value):
        return value * self.factor


def set_by(settings):
    return lambda value: value * settings["factor"]


def go_on(agent, paused, store):
    return agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: "yes"})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x + 1, lambda x: x * 10),
        (times(2), times(3)),
        (Scale(2), Scale(3)),
        (Scale(2).__call__, Scale(3).__call__),
        (set_by({"factor": 2}), set_by({"factor": 3})),
        (lambda x, *, k=2: x * k, lambda x, *, k=3: x * k),
        (functools.partial(operator.add, 1), functools.partial(operator.add, 2)),
        (LlmAgent(MODEL, instructions="a"), LlmAgent(MODEL, instructions="b")),
        (SequentialAgent([times(2)]), SequentialAgent([times(3)])),
    ],
)
def test_swapped_steps_are_refused(first, second, store):
    agent, swapped = SequentialAgent([first, WAIT, second]), SequentialAgent([second, WAIT, first])
    paused = agent.run_sync(1, store=store)
    with pytest.raises(WorkflowChanged, match="unnamed agent that was there is now at"):
        go_on(swapped, paused, store)
    with pytest.raises(WorkflowChanged, match="unnamed agent"):
        swapped.fork_sync(paused.run_id, at="sequential/human", store=store)
    assert go_on(agent, paused, store).output == SequentialAgent([first, second]).run_sync(1).output


def test_reordered_cases_are_refused(store):
    cases = {1: SequentialAgent([WAIT, times(10)]), 2: SequentialAgent([WAIT, times(20)])}
    paused = BranchAgent("input", cases=cases).run_sync(1, store=store)
    with pytest.raises(WorkflowChanged, match="unnamed agent"):
        go_on(BranchAgent("input", cases=dict(reversed(cases.items()))), paused, store)


def test_code_may_be_mended_and_steps_that_have_not_run_swapped(store):
    paused = SequentialAgent([times(2), WAIT, lambda x: x + 1, times(10)]).run_sync(1, store=store)
    assert go_on(SequentialAgent([times(7), WAIT, times(10), lambda x: x + 1]), paused, store).output == 21


def test_raised_limits_are_no_move(store):
    def workflow(limit):
        loops = [LoopAgent(times(2), until="output > 99", guards=[MaxIterations(n)]) for n in (limit, 2 * limit)]
        return SequentialAgent(loops)

    assert workflow(5).run_sync(1, store=store, run_id="r").status == "stopped"
    assert workflow(10).resume_sync("r", store=store).output == 256
