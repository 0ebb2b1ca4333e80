"""Who owns a value, and when a write lands."""

import threading
from dataclasses import dataclass, field

import numpy as np
import pytest
from pydantic import BaseModel

from loopwright import FunctionAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent, UsageError
from loopwright.conditions import Fixed
from tests.support.steps import echo, failure_of, named

pytestmark = pytest.mark.anyio


@dataclass
class Notes:
    lines: list = field(default_factory=list)


class Score(BaseModel):
    value: float = 0


class Counted:
    """Counts its copies."""

    def __init__(self):
        self.copies = []

    def __deepcopy__(self, memo):
        self.copies.append(1)
        return self


def _move_key(value):
    value[0]["a"] = value[0].pop("a")


CHANGES = {
    "list": (lambda: [1], lambda value: value.append(2)),
    "item": (lambda: [[1]], lambda value: value[0].append(2)),
    "equal item": (lambda: [1], lambda value: value.__setitem__(0, True)),
    "shorter": (lambda: [1, 2], lambda value: value.pop()),
    "dict": (lambda: {"a": {"b": 1}}, lambda value: value["a"].update(b=1.0)),
    "order": (lambda: ({"a": 1, "b": 2},), _move_key),
    "set": (lambda: {1}, lambda value: value.add(2)),
    "array": (lambda: np.array([np.nan, 1.0]), lambda value: value.fill(3)),
    "dataclass": (Notes, lambda value: value.lines.append("x")),
    "model": (Score, lambda value: setattr(value, "value", 2)),
}


@pytest.mark.parametrize(("make", "change"), CHANGES.values(), ids=CHANGES)
async def test_a_change_in_place_is_a_write_and_a_read_is_not(make, change):
    given, expected = {"value": make()}, make()
    change(expected)
    reader, writer = (lambda _, ctx: repr(ctx.state["value"])), (lambda _, ctx: change(ctx.state["value"]))
    result = await ParallelAgent([named("before", reader), writer, named("after", reader)]).run(state=given)
    assert repr(result.state["value"]) == repr(expected)
    assert result.output["before"] == result.output["after"] == repr(given["value"]) == repr(make())


async def test_a_leaf_that_fails_writes_nothing():
    def step(_, ctx):
        ctx.state["new"] = 1
        ctx.state["xs"].append(2)
        ctx.state.append("ys", 2)
        del ctx.state["old"]
        raise ValueError

    state = {"xs": [1], "ys": [1], "old": 0}
    assert (await failure_of(FunctionAgent(step), state=state)).result.state == {"xs": [1], "ys": [1], "old": 0}


async def test_the_state_acts_as_a_dict_within_a_step():
    def step(_, ctx):
        state = ctx.state
        state.append("xs", 2)
        state["xs"].append(3)
        state.append("xs", 4)
        state["xs"] += [5]
        state.setdefault("ys", []).append(1)
        state.update(a=None)
        assert state.pop("old") == 0
        state.append("old", "again")
        assert state.get("absent") is None
        return dict(state), len(state), "a" in state

    result = await FunctionAgent(step).run(state={"xs": [1], "old": 0})
    assert result.state == {"xs": [1, 2, 3, 4, 5], "old": ["again"], "ys": [1], "a": None}
    assert result.output == (result.state, 4, True)
    assert type(result.state["xs"]) is list


async def test_the_state_keeps_its_own_copy_of_what_a_step_passes_on():
    def keep(value, ctx):
        ctx.state["set"] = value
        ctx.state.append("appended", value)
        return value, ctx.state["read"]

    def spoil(values):
        for value in values:
            value.clear()

    result = await SequentialAgent([keep, spoil]).run([1], state={"read": [2]})
    assert result.state == {"read": [2], "set": [1], "appended": [[1]]}


async def test_the_state_seen_through_the_loop_cannot_be_changed():
    def step(_, ctx):
        ctx.loop.state["xs"].append(1)
        raise ValueError

    assert (await failure_of(LoopAgent(step, until=Fixed(1)), state={"xs": []})).result.state == {"xs": []}


async def test_a_plain_chain_copies_nothing_and_untouched_keys_cost_nothing():
    value, item, deps = Counted(), Counted(), Counted()

    async def step(given, ctx):
        assert ctx.deps is deps
        ctx.state.append("log", 1)
        return given

    steps = [echo, step, SequentialAgent([step], name="inner")]
    await SequentialAgent(steps).run(value, state={"log": [item], "other": item}, deps=deps)
    assert (len(value.copies), len(item.copies), len(deps.copies)) == (0, 2, 0)  # the run's own copy of each key


async def test_a_copy_keeps_cycles_and_shared_parts():
    shared = []
    value = {"a": shared, "b": Notes(shared)}
    value["self"] = value

    def check(copy):
        return copy is not value and copy["self"] is copy and copy["a"] is copy["b"].lines is not shared

    assert (await MapAgent(check).run([value])).output == [True]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda _, ctx: ctx.state.update(ok=1, lock=threading.Lock()), r"state['lock']: a lock has to be kept"),
        (lambda _, ctx: ctx.state.append("text", 1), "it holds a str, not a list"),
        (lambda _, ctx: ctx.state.update({1: 2}), "keys are strings"),
    ],
)
async def test_a_bad_write_is_explained_and_nothing_lands(step, message):
    failure = await failure_of(FunctionAgent(step), state={"text": "a"})
    assert message in str(failure)
    assert failure.result.state == {"text": "a"}


async def test_an_input_that_cannot_be_copied_points_to_deps():
    assert "`deps`" in str(await failure_of(ParallelAgent([echo, echo]), threading.Lock()))


@pytest.mark.parametrize("state", [[1], {1: 2}, {"lock": threading.Lock()}])
async def test_a_bad_initial_state_is_refused(state):
    with pytest.raises(UsageError, match="state"):
        await FunctionAgent(echo).run(state=state)
