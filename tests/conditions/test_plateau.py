import math

import pytest

from loopwright import LoopAgent, RunFailed
from loopwright.accumulators import Best
from loopwright.conditions import Plateau


def watch(values, until, **options):
    return LoopAgent(lambda value: value, over=values, until=until, **options).run_sync(None)


def test_patience_starts_again_at_each_new_best():
    losses = [{"loss": loss} for loss in (5, 4, 6, 6, 3, 3, 9, 4, 1)]
    result = watch(losses, Plateau("loss", patience=3), accumulator=Best("loss", mode="min"))
    assert (result.iterations, result.stop_reason, result.output) == (8, "plateau", {"loss": 3})
    assert "loss has not fallen since it reached 3 in iteration 5" in result.message


def test_higher_can_be_better():
    assert watch([1, 2, 3, 2, 1, 0], Plateau(patience=2, mode="max")).iterations == 5


def test_gains_within_min_delta_count_only_once_they_add_up():
    assert watch([10, 9.9, 9.8, 9.7], Plateau(patience=2, min_delta=1)).iterations == 3
    assert watch([10, 9.4, 8.8, 8.2, 7.6], Plateau(patience=2, min_delta=1)).stop_reason == "exhausted"


@pytest.mark.parametrize(
    ("value", "message"), [(math.nan, "NaN"), (math.inf, "infinite"), (None, "None"), ("1", "a str")]
)
def test_an_unusable_metric_fails_the_run(value, message):
    with pytest.raises(RunFailed, match=f"output is {message}"):
        watch([1, value], Plateau())
