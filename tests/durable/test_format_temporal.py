"""Today's workers must replay the histories that the first release left on Temporal. This needs no server."""

import asyncio
import json

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from loopwright.temporal import Host
from tests.durable.format_1 import on_temporal

HISTORIES = json.loads(on_temporal.FILE.read_text(encoding="utf-8"))


def replay(agent, run_id):
    """The failure of each of the run's executions, or None."""

    async def replay_all():
        replayer = Replayer(workflows=Host(agent).workflows, debug_mode=True)  # with no limit on a task's time
        histories = [WorkflowHistory.from_json(run_id, history) for history in HISTORIES[run_id]]
        return [
            (await replayer.replay_workflow(each, raise_on_replay_failure=False)).replay_failure for each in histories
        ]

    return asyncio.run(replay_all())


@pytest.mark.slow
@pytest.mark.parametrize("run_id", ["plain", "continued"])
def test_a_history_replays(run_id):
    failures = replay(on_temporal.workflow(), run_id)
    assert len(failures) >= 2
    assert failures == [None] * len(failures)


def test_another_workflow_does_not_replay_it():
    agent = on_temporal.workflow()
    assert all(replay(agent.model_copy(update={"steps": agent.steps[1:]}), "plain"))


def test_the_replay_compares_definitions():
    assert all(replay(on_temporal.workflow().model_copy(update={"version": 2}), "plain"))
