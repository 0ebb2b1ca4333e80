import math
import pickle
import random
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from loopwright import LoopAgent, RunFailed
from loopwright.conditions import Convergence, Fixed

METHODS = ["absolute", "relative", "moving_average", "statistical"]
every_method = pytest.mark.parametrize("method", METHODS)


async def same(value):
    return value


def watch(values, **options):
    return LoopAgent(same, over=list(values), until=Convergence(**options)).run_sync(None)


def noisy(curve, sigma, seed, length=2000):
    draw = random.Random(seed)
    return [curve(n) + draw.gauss(0, sigma) for n in range(1, length)]


@every_method
def test_newtons_method_finds_a_square_root(method):
    result = LoopAgent(lambda x: (x + 2 / x) / 2, until=Convergence(tolerance=1e-12, method=method)).run_sync(1.0)
    assert result.stop_reason == "convergence" and result.output == pytest.approx(math.sqrt(2), abs=1e-15)


def test_newtons_method_finds_a_complex_root():
    result = LoopAgent(lambda z: z - (z * z + 1) / (2 * z), until=Convergence()).run_sync(1 + 1j)
    assert result.output == pytest.approx(1j)


@every_method
def test_power_iteration_finds_the_leading_eigenvector(method):
    matrix = np.random.default_rng(1).random((8, 8))
    matrix += matrix.T

    def multiply_in_place(vector):
        vector[:] = matrix @ vector
        vector /= np.linalg.norm(vector)
        return vector

    result = LoopAgent(multiply_in_place, until=Convergence(tolerance=1e-10, method=method)).run_sync(np.ones(8))
    assert result.stop_reason == "convergence"
    assert result.output == pytest.approx(abs(np.linalg.eigh(matrix).eigenvectors[:, -1]), abs=1e-9)


@pytest.mark.parametrize(
    ("options", "stop"), [({}, 11), ({"window": 1}, 10), ({"window": 4}, 13), ({"min_iterations": 20}, 20)]
)
def test_where_a_halving_series_stops(options, stop):
    result = LoopAgent(lambda x: x / 2, until=Convergence(tolerance=1e-3, **options)).run_sync(1.0)
    assert result.iterations == stop
    assert f"{2**-stop:.3g}, within the tolerance of 0.001" in result.message


@pytest.mark.parametrize("metric", ["loss", "output.loss", "state.loss", lambda loop: loop.output["loss"]])
def test_ways_to_name_the_metric(metric):
    def halve(value, ctx):
        ctx.state["loss"] = value["loss"] / 2
        return {"loss": value["loss"] / 2}

    assert LoopAgent(halve, until=Convergence(metric, tolerance=1e-3)).run_sync({"loss": 1}).iterations == 11


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_the_change_in_a_vector_is_its_norm(kind):
    vectors = [kind([0, 0]), kind([3, 4])]
    assert watch(vectors, tolerance=5, window=1).stop_reason == "convergence"
    assert watch(vectors, tolerance=4.9, window=1).stop_reason == "exhausted"


@pytest.mark.parametrize("kind", [np.float32, np.int64, np.array, Decimal, lambda n: np.array([n], dtype=np.uint8)])
def test_other_kinds_of_number(kind):
    assert watch(map(kind, [90, 50, 10, 9, 9, 9]), tolerance=1).iterations == 5


def test_large_integers_keep_their_last_digits():
    assert watch(10**30 + n for n in range(20)).stop_reason == "exhausted"


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("kind", [float, lambda x: np.array([x, x])])
def test_relative_ignores_scale(scale, kind):
    values = [kind(scale * (1 + 0.5**n)) for n in range(1, 40)]
    assert watch(values, method="relative", tolerance=1e-3).iterations == 11


@pytest.mark.parametrize("zero", [0, 0.0, [0, 0]])
def test_relative_copes_with_zero(zero):
    assert watch([zero] * 9, method="relative").iterations == 3


def test_a_metric_that_leaves_zero_has_not_converged():
    assert watch([0, 1e-9, 0, 1e-9, 0], method="relative").stop_reason == "exhausted"


def test_a_flip_in_the_last_digits_is_converged():
    assert watch([1.0, 1 + 1e-12] * 20, min_iterations=10).iterations == 10


UNSETTLED = {
    "linear": lambda n: n,
    "far from zero": lambda n: 1e6 + n,
    "exponential": lambda n: 1.05**n,
    "exploding": lambda n: 10.0**n,
    "exploding both ways": lambda n: (-10.0) ** n,
    "growing swing": lambda n: (-1.02) ** n,
    "alternating": lambda n: (-1) ** n,
    "square wave": lambda n: n // 2 % 2,
    "sawtooth": lambda n: n % 5,
    "ten-step sine": lambda n: math.sin(n * math.pi / 5),
    "sine": lambda n: math.sin(n / 4),
    "slow sine": lambda n: math.sin(n / 10),
    "rotation": lambda n: [math.sin(n), math.cos(n)],
}


@every_method
@pytest.mark.parametrize("name", UNSETTLED)
def test_a_diverging_or_oscillating_series_has_not_converged(method, name):
    assert watch(map(UNSETTLED[name], range(1, 200)), method=method, tolerance=1e-3).stop_reason == "exhausted"


@every_method
def test_divergence_from_a_tiny_start_has_not_converged(method):
    assert watch((1e-12 * 1.3**n for n in range(150)), method=method).stop_reason == "exhausted"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{"method": "statistical"}, {"method": "moving_average", "tolerance": 0.02}])
def test_noise_around_a_limit_converges(options, seed):
    result = watch(noisy(lambda n: 0.9**n, 0.02, seed), **options)
    assert result.stop_reason == "convergence" and 0.02 > 0.9**result.iterations > 0.9**400


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_statistical_waits_for_a_trend_that_one_window_cannot_show(seed):
    result = watch(noisy(lambda n: 0.99**n, 0.02, seed), method="statistical")
    assert result.stop_reason == "convergence" and 0.99**result.iterations < 0.02


def test_statistical_sees_a_trend_in_one_coordinate_of_many():
    noise = np.random.default_rng(0).normal(size=(300, 200))
    assert watch(noise, method="statistical").stop_reason == "convergence"
    noise[:, 7] += np.arange(300) / 5
    assert watch(noise, method="statistical").stop_reason == "exhausted"


@every_method
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, math.nan], "output is NaN in iteration 2"),
        ([1.0, -math.inf], "output is infinite"),
        ([[1, 2], [1, math.nan]], "output is NaN"),
        ([np.array([1, math.inf])], "output is infinite"),
        ([10**400], "too large"),
        ([None], "output is None"),
        ([{"loss": 1}], "such as 'loss'"),
        ([[]], "needs a number"),
        ([["a"]], "needs a number"),
        ([[[1], [1, 2]]], "needs a number"),
        ([[1], [1, 1]], r"from an array of shape \(1,\) to an array of shape \(2,\)"),
        ([1, [1]], "from a number to an array"),
        ([1, "1"], "from a number to a text"),
    ],
)
def test_an_unusable_metric_fails_the_run(method, values, message):
    with pytest.raises(RunFailed, match=message):
        watch(values, method=method)


def test_a_missing_metric_fails_the_run():
    with pytest.raises(RunFailed, match=r"no 'los'\. Did you mean 'loss'"):
        watch([{"loss": 1}], metric="los")


@pytest.mark.parametrize(
    "options",
    [
        {"tolerance": -1},
        {"tolerance": math.nan},
        {"window": 0},
        {"method": "mean"},
        {"method": "statistical", "window": 3},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        Convergence(**options)


def document(seed, words=200):
    draw = random.Random(seed)
    return " ".join(f"w{draw.randrange(500)}" for _ in range(words))


@pytest.mark.parametrize("method", METHODS[:3])
def test_text_converges_when_the_edits_become_small(method):
    drafts = [document(1), document(2), document(3), *(f"{document(3)} ending{n}" for n in range(9))]
    assert watch(drafts, method=method, tolerance=0.05, window=3).iterations == 6
    assert watch(drafts, method=method, tolerance=0.001, window=3).stop_reason == "exhausted"


@pytest.mark.parametrize(
    "pair", [("dog bites man", "man bites dog"), ("", "word"), ("a  b", "a b"), ("猫が好き", "犬が好き")]
)
def test_texts_that_differ_have_a_change(pair):
    assert watch(pair, window=1).stop_reason == "exhausted"


@pytest.mark.slow
def test_long_documents_are_compared():
    text = document(0, words=100_000)
    assert watch([text, f"Preface. {text}"], tolerance=1e-3, window=1).stop_reason == "convergence"


def test_text_has_no_trend():
    with pytest.raises(RunFailed, match="use another `method`"):
        watch(["a", "b"], method="statistical")


def test_a_limit_says_how_far_off_it_was():
    result = LoopAgent(lambda x: x + 1, until=Convergence(), max_iterations=5).run_sync(0)
    assert "had not converged at 5 after 5 iterations: the change was 1, above the tolerance of 1e-06" in result.message


def test_it_works_under_while():
    assert LoopAgent(lambda x: x / 2, while_=~Convergence(tolerance=1e-3)).run_sync(1.0).iterations == 11


@pytest.mark.slow
@every_method
@pytest.mark.parametrize("kind", [float, lambda x: [x, x]])
def test_a_resumed_loop_stops_where_an_unbroken_one_does(method, kind, store):
    values, broken = [kind(1 / n) for n in range(1, 400)], [100]

    async def step(_, ctx):
        if ctx.loop.iteration in broken:
            raise OSError(broken.pop())
        return values[ctx.loop.iteration]

    tolerance = {"absolute": 5e-5, "relative": 7e-3, "moving_average": 5e-4, "statistical": 7e-3}[method]
    loop = LoopAgent(step, until=Convergence(method=method, tolerance=tolerance) | Fixed(399), checkpoint_interval=7)
    with pytest.raises(RunFailed):
        loop.run_sync(None, store=store, run_id="r")
    resumed = loop.resume_sync("r", store=store)
    assert resumed.stop_reason == "convergence" and resumed.message == loop.run_sync(None).message


@every_method
def test_memory_is_bounded(method):
    sizes = []

    class Weighed(Convergence):
        async def holds(self, memory, loop):
            sizes.append(len(pickle.dumps(memory)))
            return False

    LoopAgent(same, over=[n / 3 for n in range(600)], until=Weighed(method=method, window=8)).run_sync(None)
    assert max(sizes[300:]) < 1.1 * max(sizes[:100])


@pytest.mark.slow
def test_numbers_need_no_numpy():
    script = (
        "import sys; from loopwright import LoopAgent; from loopwright.conditions import Convergence;"
        "LoopAgent(lambda x: x / 2, until=Convergence()).run_sync(1.0); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("kind", [Decimal, Fraction])
@pytest.mark.parametrize("method", ["absolute", "relative"])
def test_exact_numbers_converge_beyond_the_digits_of_a_float(kind, method):
    result = LoopAgent(lambda x: x / 2 + 1, until=Convergence(tolerance=1e-24, method=method)).run_sync(kind(1))
    assert abs(result.output - 2) < 2e-24 and "converged at 2 " in result.message


@every_method
@pytest.mark.parametrize(("last", "fault"), [("NaN", "NaN"), ("Infinity", "infinite"), ("1e400", "too large")])
def test_decimals_settle_and_break_down_like_floats(method, last, fault):
    assert watch([Decimal("0.1")] * 99, method=method).stop_reason == "convergence"
    with pytest.raises(RunFailed, match=fault):
        watch([Decimal(1), Decimal(last)], method=method)
