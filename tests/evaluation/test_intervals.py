"""Quick versions of the simulations in benchmarks/intervals.py."""

import numpy
import pytest
from scipy import stats

from benchmarks import intervals
from loopwright.evaluation.intervals import mean_difference, mean_score


@pytest.mark.parametrize("count", [30, 47, 100, 500])
def test_exact_coverage_of_passes_and_failures(count):
    passes, rates = numpy.arange(count + 1), numpy.linspace(0.001, 0.999, 999)[:, None]
    low, high = numpy.array([mean_score(numpy.arange(count) < each).interval for each in passes]).T
    covered = (stats.binom.pmf(passes, count, rates) * ((low <= rates) & (rates <= high))).sum(axis=1)
    assert 0.93 <= covered.mean() <= 0.97 and covered.min() >= 0.92


@pytest.mark.parametrize("kind", list(intervals.SCORES)[1:])
def test_coverage_with_repeats_and_graded_scores(kind):
    assert intervals.coverage(kind, 30, 600, rates=(0.01, 0.2, 0.5, 0.9, 0.99)).min() >= 0.92
    assert 0.93 <= intervals.coverage(kind, 200, 600, rates=(0.1, 0.3, 0.5, 0.8)).mean() <= 0.97


@pytest.mark.parametrize("kind", ["Pass or fail", "Graded, widely spread"])
def test_equal_systems_seldom_have_a_winner(kind):
    assert intervals.false_winners(kind, 50, 1500, rates=(0.04, 0.5)).max() <= 0.06


def test_a_real_difference_is_found():
    assert min(intervals.power(1000)) >= 0.75


@pytest.mark.parametrize("count", [2, 3, 4, 6, 30])
def test_the_quantile_is_students(count):
    differences = numpy.resize([0.001, -0.001], count)
    error = ((differences.var() * count + 2e-6) / (count - 1) / count) ** 0.5
    found = mean_difference(differences)
    assert (found.interval[1] - found.mean) / error == pytest.approx(stats.t.ppf(0.975, count - 1), abs=0.01)
