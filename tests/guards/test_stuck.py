import math
from dataclasses import dataclass

import numpy as np
import pytest

from loopwright import LoopAgent
from loopwright.conditions import Fixed
from loopwright.guards import Stuck


class Plain:
    def __init__(self, n):
        self.n = n


@dataclass(slots=True)
class Slotted:
    n: int


def buried_in_an_array(n):
    array = np.zeros(5000)  # too long for its repr to show the middle
    array[2500] = n
    return array


def watch(values, guard):
    return LoopAgent(lambda value: value, over=list(values), guards=[guard]).run_sync(None)


@pytest.mark.parametrize("kind", [int, str, Plain, Slotted, buried_in_an_array, lambda n: {"a": [{n}, math.nan]}])
def test_it_goes_by_content(kind):
    result = watch(map(kind, [1, 2] + [3] * 9), Stuck())
    assert (result.status, result.iterations) == ("stopped", 7)
    assert watch(map(kind, range(12)), Stuck()).status == "completed"


@pytest.mark.parametrize(("period", "stop"), [(2, 5), (3, 6), (10, 20)])
def test_it_sees_a_cycle(period, stop):
    result = watch((n % period for n in range(40)), Stuck())
    assert result.iterations == stop and f"cycle of {period} outputs" in result.message


def test_a_longer_cycle_needs_max_period():
    values = [n % 12 for n in range(40)]
    assert watch(values, Stuck()).status == "completed"
    assert watch(values, Stuck(max_period=12)).iterations == 24


@pytest.mark.parametrize(
    "values", [[0, 0, 0, 0, 1, 0, 0, 0, 0, 2], [0, 1, 0, 2, 0, 3, 0, 4], [1, 1.0, True, "1", [1], (1,)]]
)
def test_near_repeats_are_not_stuck(values):
    assert watch(values, Stuck()).status == "completed"


@pytest.mark.parametrize(("top", "status"), [(99, "completed"), (3, "stopped")])
def test_a_step_that_changes_one_object_in_place(top, status):
    def bump(thing):
        thing.n = min(thing.n + 1, top)
        return thing

    assert LoopAgent(bump, until=Fixed(20), guards=[Stuck()]).run_sync(Plain(0)).status == status


def test_by_watches_something_else():
    rows = [{"time": n, "page": "same"} for n in range(9)]
    result = watch(rows, Stuck(by="page"))
    assert result.iterations == 5 and "the same page" in result.message


def test_a_condition_that_holds_wins():
    assert LoopAgent(lambda n: n, until=Fixed(5), guards=[Stuck(5)]).run_sync(0).status == "completed"
