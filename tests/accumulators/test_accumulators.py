import math
import random
import statistics

import numpy as np
import pytest

from loopwright import LoopAgent, RunFailed, SequentialAgent
from loopwright.accumulators import Accumulator, Best, Collect, Last, LastN, Merge, Statistical
from loopwright.conditions import Fixed
from loopwright.guards import MaxIterations


async def same(value):
    return value


def fold(values, accumulator):
    return LoopAgent(same, over=values, accumulator=accumulator).run_sync("input").output


class Tally(Accumulator):
    def initialize(self):
        return {}

    def accumulate(self, total, output, loop):
        return {**total, output: total.get(output, 0) + 1}

    def finalize(self, total):
        return sorted(total.items())


@pytest.mark.parametrize(
    ("accumulator", "of_some", "of_none"),
    [
        (Last(), 2, "input"),
        (Collect(), [3, 1, 3, 2], []),
        (LastN(2), [3, 2], []),
        (LastN(9), [3, 1, 3, 2], []),
        (Best(), 3, None),
        (Best(mode="min"), 1, None),
        (Best(keep="loop.iteration"), 1, None),
        (Merge(lambda total, output: total * 10 + output), 3132, None),
        (Tally(), [(1, 1), (2, 1), (3, 2)], []),
        (
            {"last": Last(), "more": {"top": Best()}},
            {"last": 2, "more": {"top": 3}},
            {"last": "input", "more": {"top": None}},
        ),
    ],
)
def test_what_each_gives(accumulator, of_some, of_none):
    output = fold([3, 1, 3, 2], accumulator)
    assert output == of_some and type(output) is type(of_some)
    assert fold([], accumulator) == of_none


def test_none_is_an_output_like_any_other():
    assert fold([1, None], {"last": Last(), "all": Collect()}) == {"last": None, "all": [1, None]}


def test_merge_joins_nested_dicts_and_replaces_the_rest():
    outputs = [{"a": {"x": 1}, "b": [1]}, {"a": {"y": 2}, "b": [2]}]
    assert fold(outputs, Merge()) == {"a": {"x": 1, "y": 2}, "b": [2]}


def test_merge_keeps_apart_keys_that_shared_a_dict():
    shared = {"n": 0}
    assert fold([{"a": shared, "b": shared}, {"a": {"n": 1}}], Merge()) == {"a": {"n": 1}, "b": {"n": 0}}


def test_statistics_by_tracked_name():
    rows = [{"loss": loss, "size": 1} for loss in (2, 4, 9)]
    figures = fold(rows, Statistical(["loss", "output.size * 2"]))
    expected = {"count": 3, "sum": 15, "mean": 5, "min": 2, "max": 9, "variance": 13, "stdev": math.sqrt(13)}
    assert figures["loss"] == pytest.approx(expected) and figures["output.size * 2"]["sum"] == 6
    assert fold(rows, Statistical({"half": lambda loop: loop.output["loss"] / 2}))["half"]["max"] == 4.5


def test_figures_that_need_more_values_are_none():
    assert fold([], Statistical())["output"]["mean"] is None
    assert fold([5], Statistical())["output"]["variance"] is None


@pytest.mark.parametrize("offset", [0, 1e9, -1e14])
def test_variance_survives_a_large_offset(offset):
    draw = random.Random(0)
    values = [offset + draw.gauss(0, 1) for _ in range(1000)]
    figures = fold(values, Statistical())["output"]
    assert figures["variance"] == pytest.approx(statistics.variance(values), rel=1e-12)
    assert figures["mean"] == pytest.approx(statistics.fmean(values), rel=1e-14)


def test_a_sum_keeps_small_terms_and_whole_numbers():
    assert fold([1.0, 1e100, 1.0, -1e100], Statistical())["output"]["sum"] == 2
    assert fold([10**20, 1], Statistical())["output"]["sum"] == 10**20 + 1
    assert fold([np.int64(2**60), np.int64(1)], Statistical())["output"]["sum"] == 2**60 + 1


@pytest.mark.parametrize(
    ("values", "accumulator", "message"),
    [
        ([1, math.nan], Statistical(), "NaN"),
        ([1, math.inf], Statistical(), "infinite"),
        ([1e308, 1e308], Statistical(), "too large"),
        ([1, math.nan], Best(), "NaN"),
        ([np.complex128(1j)], Best(), "not a number"),
        (["7"], Best(), "not a number"),
        ([{"score": 1}], Best("scor"), "Did you mean 'score'"),
        ([1], Merge(), "merges dicts"),
        ([[1], [2]], Merge(list.extend), "returned None"),
    ],
)
def test_an_unusable_value_fails_the_run(values, accumulator, message):
    with pytest.raises(RunFailed, match=message):
        fold(values, accumulator)


def test_tracked_names_must_differ():
    with pytest.raises(ValueError, match="own name"):
        Statistical([lambda loop: 1, lambda loop: 2])


def test_a_step_that_changes_one_object_in_place_changes_nothing_kept():
    def count(box):
        box["n"][0] += 1
        return box

    class Greedy(Accumulator):
        def accumulate(self, total, output, loop):
            return output["n"].pop()

    accumulators = {
        "greedy": Greedy(),
        "all": Collect(),
        "two": LastN(2),
        "least": Best("output.n[0]", keep="n", mode="min"),
        "joined": Merge(lambda total, output: {"n": total["n"] + output["n"]}),
    }
    assert LoopAgent(count, until=Fixed(3), accumulator=accumulators).run_sync({"n": [0]}).output == {
        "greedy": 3,
        "all": [{"n": [1]}, {"n": [2]}, {"n": [3]}],
        "two": [{"n": [2]}, {"n": [3]}],
        "least": [1],
        "joined": {"n": [1, 2, 3]},
    }


def test_the_next_step_may_change_one_member_without_changing_another():
    def spoil(results):
        results["last"].append("spoilt")
        return results

    loop = LoopAgent(same, over=[[1], [2]], accumulator={"last": Last(), "all": Collect()}, name="loop")
    result = SequentialAgent([loop, spoil], name="flow").run_sync(None)
    assert result.output["all"] == [[1], [2]]
    assert result.loops["flow/loop"].accumulated["last"] == [2]


def test_best_keeps_its_own_copy_of_state():
    def note(n, ctx):
        ctx.state.append("seen", n)
        return n

    loop = LoopAgent(note, over=[1, 9, 2], accumulator=Best(keep="state.seen"))
    assert loop.run_sync(None, state={"seen": []}).output == [1, 9]


def test_a_condition_reads_the_result_so_far():
    loop = LoopAgent(lambda n: n + 1, until="loop.accumulated.output.sum >= 10", accumulator=Statistical())
    assert loop.run_sync(0).iterations == 4


class Spread(Accumulator):
    """Has no result before its second output."""

    def initialize(self):
        return []

    def accumulate(self, total, output, loop):
        return [*total, output]

    def finalize(self, total):
        return statistics.stdev(total)


@pytest.mark.parametrize("values", [["x"], ["1", "x"]])
def test_an_early_finalize_does_not_hide_a_failure(values):
    with pytest.raises(RunFailed, match="invalid literal"):
        LoopAgent(int, over=values, accumulator=Spread()).run_sync(None)


@pytest.mark.parametrize("limit", [0, 1])
@pytest.mark.parametrize(("action", "status"), [("stop", "stopped"), ("ask", "paused")])
def test_an_early_finalize_does_not_fail_an_interrupted_run(limit, action, status, tmp_path):
    def loop(n):
        return LoopAgent(same, over=[1, 2, 3], accumulator=Spread(), guards=[MaxIterations(n, action=action)])

    result = loop(limit).run_sync(None, store=tmp_path / "runs.db")
    assert (result.status, result.output) == (status, None)
    assert loop(3).resume_sync(result.run_id, store=tmp_path / "runs.db").output == 1


def test_an_error_in_the_last_finalize_fails_the_run():
    with pytest.raises(RunFailed, match="at least two") as raised:
        fold([7], Spread())
    assert raised.value.result.loops["loop"].last == 7


def test_an_accumulator_that_forgets_to_return_fails_the_run():
    class Forgetful(Spread):
        def accumulate(self, total, output, loop):
            total.append(output)

    with pytest.raises(RunFailed, match="must return the total"):
        fold([1], Forgetful())


def test_a_method_of_the_output_is_not_a_key():
    with pytest.raises(RunFailed, match="a str, has no 'title'"):
        fold(["a", "bb"], Best("len(output)", keep="title"))
