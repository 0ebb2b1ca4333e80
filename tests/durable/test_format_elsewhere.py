"""Runs that the first release stored from a script, on each Python, must resume here from an import."""

import shutil
from pathlib import Path

import pytest

from loopwright import FunctionAgent, InvalidAnswer, MapAgent, RunFailed
from loopwright.models import Message
from loopwright.store import SqliteStore
from tests.durable.format_1 import elsewhere

RUNS = ["map", "loop", "checkpoints"]


@pytest.fixture(params=["3.11.2", "3.11.7", "3.12.1", "3.13.0"])
def kept(request, store):
    file = Path(elsewhere.__file__).with_name(f"elsewhere-{request.param}.db")
    with SqliteStore(shutil.copy(file, store), types=[elsewhere.Order, elsewhere.Size]) as opened:
        yield opened


def approve(agent, run_id, store):
    [question] = store.info(run_id).details["pending"]
    return agent.resume_sync(run_id, store=store, answers={question["id"]: True})


@pytest.mark.slow
@pytest.mark.parametrize("run_id", RUNS)
def test_items_are_recognised(run_id, kept):
    ran = []
    agent = elsewhere.workflows(ran)[run_id]
    assert agent.resume_sync(run_id, store=kept).status == "paused"
    assert (approve(agent, run_id, kept).status, ran) == ("completed", ["last"])


@pytest.mark.parametrize("run_id", RUNS)
def test_a_changed_item_is_noticed(run_id, kept):
    items = [elsewhere.Order(9) if item == elsewhere.Order(1) else item for item in elsewhere.ITEMS]
    with pytest.raises(RunFailed, match="data differs"):
        approve(elsewhere.workflows([], items)[run_id], run_id, kept)


def test_our_own_classes_may_move(kept, monkeypatch):
    monkeypatch.setattr(Message, "__module__", "loopwright.somewhere.new")
    assert approve(elsewhere.workflows([])["map"], "map", kept).status == "completed"


def test_stuck_remembers_outputs(kept):
    ran = []
    assert (approve(elsewhere.workflows(ran)["stuck"], "stuck", kept).status, ran) == ("stopped", ["last"])


def test_a_shared_question_id_approves_nothing(kept):
    paid = []
    agent = MapAgent(FunctionAgent(lambda amount: paid.append(amount), name="pay", needs_approval=True), name="m")
    with pytest.raises(InvalidAnswer, match="several questions have the id"):
        approve(agent, "r", kept)
    first, second = agent.resume_sync("r", store=kept).pending
    assert ([first.input, second.input], paid) == (elsewhere.COLLIDING, [])
    assert agent.resume_sync("r", store=kept, answers={second.id: True}).pending == [first]
    assert paid == [second.input]
