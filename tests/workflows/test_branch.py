import enum

import numpy as np
import pytest

from loopwright import BranchAgent
from tests.support.steps import echo, failure_of

pytestmark = pytest.mark.anyio


class Kind(enum.StrEnum):
    BUG = "bug"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("bug", "bug"),
        ("bug", Kind.BUG),
        (None, None),
        (False, False),
        ((1, 2), (1, 2)),
        ("true", True),
        ("true", np.float64(2) > 1),
        ("3", 3),
        ("3", np.int64(3)),
        ("null", None),
    ],
)
@pytest.mark.parametrize("select", ["input", echo, lambda value: value], ids=["expression", "async", "sync"])
async def test_only_the_matching_case_runs(select, key, value):
    others = []
    agent = BranchAgent(select, cases={"other": others.append, key: lambda: "chosen"}, default=others.append)
    assert ((await agent.run(value)).output, others) == ("chosen", [])


async def test_with_no_match_the_default_runs_or_the_run_fails():
    assert (await BranchAgent("input", cases={"a": echo}, default=len).run(["b"])).output == 1
    failure = await failure_of(BranchAgent("input", cases={"a": echo}), "b")
    assert "`select` gave 'b', and the cases are ['a']" in str(failure)


async def test_select_cannot_change_the_input():
    assert (await BranchAgent(lambda items: items.pop(), cases={2: echo}).run([1, 2])).output == [1, 2]
