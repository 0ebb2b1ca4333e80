import cmath
import math

import numpy as np
import pytest

from loopwright import LoopAgent, RunFailed
from loopwright.conditions import Convergence


def solve(step, start, tolerance=1e-6, method="distance", metric="output", limit=3000, **options):
    async def body(value):
        return step(value)

    until = Convergence(metric, tolerance=tolerance, method=method)
    return LoopAgent(body, until=until, max_iterations=limit, **options).run_sync(start)


def follow(series, tolerance=1e-6):
    return solve(lambda value: value, None, tolerance, over=[series(n) for n in range(1, 2500)])


@pytest.mark.parametrize(
    ("series", "tolerance"),
    [
        (lambda n: 0.99**n, 1e-6),
        (lambda n: (-0.98) ** n, 1e-6),
        (lambda n: cmath.rect(0.98, 0.2) ** n, 1e-6),
        (lambda n: 0.97**n * math.cos(n / 5), 1e-6),
        (lambda n: 0.3**n + 1e-5 * 0.998**n, 1e-6),
        (lambda n: 0.9**n - 1e-5 * 0.998**n, 1e-6),
        (lambda n: np.array([0.5**n, 1e-5 * 0.998**n]), 1e-6),
        (lambda n: 1 / n, 1e-3),
        (lambda n: n**-0.5, 3e-2),
        (lambda n: (-1) ** n / n, 1e-3),
    ],
)
def test_it_stops_near_the_limit_and_not_long_after(series, tolerance):
    result = follow(lambda n: 1 + series(n), tolerance)
    needed = max(n for n in range(1, 2500) if np.linalg.norm(series(n)) > tolerance)
    assert result.stop_reason == "convergence" and result.evidence["distance"] <= tolerance
    assert np.linalg.norm(result.output - 1) <= 2 * tolerance and result.iterations < 2 * needed


@pytest.mark.parametrize(
    "series",
    [
        lambda n: 1 + 1e-9 * n,
        lambda n: 1 + 0.5**n + 1e-12 * n,
        lambda n: 1 + (-0.8) ** n + 1e-5 * 0.99999**n,
        lambda n: 1 + 0.9**n * math.cos(n) + 1e-4 * 0.9999**n,
        lambda n: 1e-7 * math.log(n),
        lambda n: n % 2,
        lambda n: math.sin(n / 300),
    ],
)
def test_a_drift_a_cycle_or_a_hidden_slow_mode_does_not_stop_it(series):
    assert follow(series).stop_reason == "exhausted"


@pytest.mark.slow
@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("start", [0.0, np.zeros(2, "float32")])
def test_it_says_when_rounding_hides_the_tolerance(start, accelerate):
    tolerance = 1e-15 if isinstance(start, float) else 1e-6
    result = solve(lambda x: 0.98 * x + 0.02, start, tolerance, accelerate=accelerate)
    assert result.stop_reason == "max_iterations" and "out of reach" in result.message
    assert result.evidence["floor"] > tolerance


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("step", [lambda x: 3, lambda x: max(x - 1, 3), lambda x: 3 + 1e-12 * math.sin(1e15 * x)])
def test_a_value_that_comes_to_rest_has_converged(step, accelerate):
    result = solve(step, 20, accelerate=accelerate)
    assert result.stop_reason == "convergence" and result.output == pytest.approx(3) and result.iterations < 40


@pytest.mark.parametrize(
    ("step", "complaint"),
    [(lambda x: "text", "is a text"), (lambda x: [math.nan], "is NaN"), (lambda x: [*x, 1.0], "changed its shape")],
)
def test_what_has_no_distance_is_refused(step, complaint):
    with pytest.raises(RunFailed, match=complaint):
        solve(step, [])


@pytest.mark.parametrize("method", ["absolute", "relative", "moving_average"])
def test_a_method_that_bounds_the_change_says_how_far_off_it_stopped(method):
    result = solve(lambda x: 0.99 * x + 1, 0.0, method=method)
    assert result.evidence == pytest.approx({"distance": 100 - result.output, "rate": 0.99}, rel=0.02)
    assert "from its limit" in result.message
    assert "from its limit" not in solve(lambda x: 0.2 * x + 1, 0.0, method=method).message


def test_that_estimate_allows_for_a_sublinear_approach():
    result = solve(lambda x: x - x * x, 0.5, method="absolute")
    assert result.evidence["distance"] == pytest.approx(result.output, rel=0.05)
