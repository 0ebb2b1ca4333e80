"""Changed code that meets a wait or an approval."""

import shutil
import subprocess
import sys

import pytest

from loopwright import (
    Approval,
    FunctionAgent,
    LlmAgent,
    MapAgent,
    ParallelAgent,
    SequentialAgent,
    WaitAgent,
    WorkflowChanged,
    tool,
    wake_sync,
)
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call
from tests.durable.format_1 import make

DAY = 86400


def then_held(*steps):
    """`steps`, and then a wait that gives what they gave."""
    return SequentialAgent([*steps, WaitAgent(signal="end", output_mapping="${input}", name="held")], name="flow")


def woken(agent, runs):
    [result] = wake_sync([agent], store=runs)
    return result


@pytest.mark.parametrize("default", [{"default": "new"}, {}])
def test_a_wait_that_expired_keeps_its_default(runs, clock, default):
    old = then_held(WaitAgent("1h", signal="paid", default="old"))
    run = old.run_sync(store=runs).run_id
    clock.advance(DAY)
    woken(old, runs)
    runs.signal(run, "end")
    assert woken(then_held(WaitAgent("1h", signal="paid", **default)), runs).output == "old"


def test_a_wait_that_took_a_signal_cannot_become_a_timer(runs):
    old = then_held(WaitAgent("1h", signal="paid"))
    run = old.run_sync("order", store=runs).run_id
    runs.signal(run, "paid", 5)
    woken(old, runs)
    runs.signal(run, "end")
    assert "lost its `signal`" in woken(then_held(WaitAgent("1h")), runs).message
    assert woken(old, runs).output == 5


def test_an_open_wait_keeps_its_deadline_and_takes_the_new_name_and_type(runs):
    paused = then_held(WaitAgent("1h", signal="paid")).run_sync(store=runs)
    new = SequentialAgent([*then_held(WaitAgent("9d", signal="settled", output_type=int)).steps, abs], name="flow")
    runs.signal(paused.run_id, "paid", 1)
    assert woken(new, runs).wake_at == paused.wake_at
    runs.signal(paused.run_id, "settled", "-2")
    runs.signal(paused.run_id, "end")
    assert woken(new, runs).output == 2


@pytest.mark.slow
@pytest.mark.parametrize("denial", ["taken", "in the inbox", "expiry"])
def test_a_denied_call_is_not_made_when_its_gate_is_removed(runs, clock, denial):
    paid = []

    def refund(amount: int) -> None:
        paid.append(amount)

    def flow(gate, *replies):
        return then_held(LlmAgent(model=ScriptedModel(list(replies)), tools=[tool(refund, needs_approval=gate)]))

    paused = flow(Approval(expires="1h"), call("refund", amount=50)).run_sync("refund me", store=runs)
    if denial == "expiry":
        clock.advance(DAY)
    else:
        runs.answer(paused.run_id, paused.pending[0].id, False)
    if denial == "taken":
        woken(flow(True, "sorry"), runs)
    runs.signal(paused.run_id, "end")
    assert "lost its `needs_approval`" in woken(flow(False, "sorry"), runs).message
    assert woken(flow(Approval(when=False, expires="1h"), "sorry"), runs).output == "sorry"
    assert paid == []


def test_a_gate_that_was_passed_may_be_removed(runs):
    old = then_held(FunctionAgent(abs, needs_approval=True))
    paused = old.run_sync(-1, store=runs)
    runs.answer(paused.run_id, paused.pending[0].id, True)
    woken(old, runs)
    runs.signal(paused.run_id, "end")
    assert woken(then_held(FunctionAgent(abs)), runs).output == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda is_new: MapAgent(abs, over=[3, 4] if is_new else [1, 2]),
        lambda is_new: ParallelAgent([abs, str], first=1 + is_new),
    ],
    ids=["over", "first"],
)
def test_a_change_met_during_the_replay_leaves_the_run_for_the_old_code(runs, change):
    started = []

    async def beside(_):
        started.append(True)

    def flow(is_new):
        other = SequentialAgent([WaitAgent(signal="other"), beside], name="other")
        return ParallelAgent([other, then_held(change(is_new))], name="both")

    run = flow(False).run_sync(1, store=runs).run_id
    runs.signal(run, "end")
    assert "WorkflowChanged" in woken(flow(True), runs).message
    assert runs.info(run).status == "paused"
    runs.signal(run, "other")
    assert ("WorkflowChanged" in woken(flow(True), runs).message, started) == (True, [])
    assert woken(flow(False), runs).status == "completed"


@pytest.mark.slow
@pytest.mark.parametrize("run", ["kept", "compact"])
def test_a_run_of_the_first_release_is_answered_through_the_inbox(store, run):
    agent = make.workflow([])
    with SqliteStore(shutil.copy(make.FILE, store), types=[make.Colour, make.Point, make.Order]) as runs:
        [question] = runs.pending(run)
        runs.answer(run, question.id, True)
        assert woken(agent, runs).output["rounds"]["all"] == [1, 0.5, 0.25, 0.125]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["kept", "compact"])
def test_a_run_of_the_first_release_notices_that_its_gate_was_removed(store, run, monkeypatch):
    ran = []
    gated = make.workflow([])
    monkeypatch.setattr(make, "FunctionAgent", lambda *a, needs_approval=False, **k: FunctionAgent(*a, **k))
    with SqliteStore(shutil.copy(make.FILE, store), types=[make.Colour, make.Point, make.Order]) as runs:
        [question] = runs.pending(run)
        with pytest.raises(WorkflowChanged, match="lost its `needs_approval`"):
            make.workflow(ran).resume_sync(run, store=runs)
        assert ran == []
        assert gated.resume_sync(run, store=runs, answers={question.id: True}).status == "completed"


@pytest.mark.slow
def test_a_users_own_type_called_wait_keeps_its_meaning(tmp_path):
    (tmp_path / "flow.yaml").write_text("type: wait\n")
    program = (
        "import loopwright\n"
        "@loopwright.register\nclass Wait(loopwright.BaseAgent):\n"
        "    async def execute(self, input, ctx): return 'mine'\n"
        "print(loopwright.load('flow.yaml').run_sync().output)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "mine\n", done.stderr
