import cmath
import math

import numpy as np
import pytest

from loopwright import FunctionAgent, LoopAgent, RunFailed
from loopwright.accumulators import Collect
from loopwright.conditions import Convergence
from tests.support.tape import TapedStore, run_in_virtual_time

NEAR = Convergence(method="distance")


def accelerated(step, until=NEAR, **options):
    async def body(value):
        return step(value)

    return LoopAgent(body, **{"until": until, "accelerate": True, "max_iterations": 300, **options})


def slow(x):
    return 0.999 * x + 0.001


def overshot(x):
    """Its slope far from 1 points to a fixed point below 0."""
    return x - 0.05 * math.log(x)


@pytest.mark.parametrize("method", ["distance", "absolute", "relative"])
@pytest.mark.parametrize("start", [0, 2j, np.zeros((2, 3))])
def test_it_reaches_the_limit_in_a_few_calls(start, method):
    result = accelerated(slow, Convergence(method=method)).run_sync(start)
    assert result.stop_reason == "convergence" and result.iterations < 15
    assert np.linalg.norm(result.output - 1) < 1e-6 and result.evidence["rate"] == pytest.approx(0.999)


@pytest.mark.parametrize("metric", ["output", "b"])
def test_a_dict_keeps_its_form_and_every_output_is_the_bodys(metric):
    given = []

    def step(model):
        assert type(model["size"]) is int and type(model["a"]) is tuple
        model.update(b=slow(model["b"]), a=(model["a"][0] / 2, 0.99 * model["a"][1]))
        given.append(dict(model))
        return model

    until = Convergence(metric, method="distance")
    result = accelerated(step, until, accumulator=Collect()).run_sync({"b": 0, "a": (1.0, 1.0), "size": 2})
    assert all(output in given for output in result.output)
    assert result.iterations < 30 and result.output[-1]["b"] == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("outside", [math.log, lambda x: math.nan, lambda x: 1e9, lambda x: None])
def test_a_bad_guess_leaves_no_trace_but_its_count(outside):
    inputs = []

    async def step(x, ctx):
        inputs.append(x)
        ctx.state["inputs"] = [*ctx.state["inputs"], x]
        return overshot(x) if x > 0 else outside(x)

    result = LoopAgent(step, until=NEAR, accelerate=True).run_sync(30.0, state={"inputs": []})
    assert min(inputs) < 0 < min(result.state["inputs"]) and not result.errors
    assert result.output == pytest.approx(1, abs=1e-6) and result.iterations == len(inputs) < 60


def test_a_plain_step_that_fails_still_fails_the_run():
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        accelerated(lambda x: slow(x) if x < 0.01 else 1 / 0).run_sync(0.0)


@pytest.mark.parametrize("method", ["distance", "absolute"])
@pytest.mark.parametrize(
    ("step", "start"),
    [
        (lambda x: 1.01 * x - 0.01, 2.0),
        (lambda x: 3.2 * x * (1 - x), 0.3),
        (lambda x: 3.9 * x * (1 - x), 0.7),
        (lambda x: np.array([0.5, 1.02]) * x, np.ones(2)),
        (lambda x: np.array([2.1 * x[0] * (1 - x[1]), x[0]]), np.array([0.5, 0.5])),
        (lambda x: np.array([1 - 1.4 * x[0] ** 2 + x[1], 0.3 * x[0]]), np.zeros(2)),
        (lambda z: z * cmath.rect(1, 0.3), 1j),
        (lambda z: 1 + (z - 1) * cmath.rect(1, 0.01), 2 + 0.3j),
        (lambda x: -x, 1.0),
        (lambda x: x + 1e-3, 1.0),
    ],
)
def test_it_does_not_settle_where_plain_steps_would_not(step, start, method):
    assert accelerated(step, Convergence(method=method)).run_sync(start).stop_reason == "max_iterations"


def test_it_leaves_a_repelling_point_for_the_attracting_one():
    assert accelerated(lambda x: x + 0.01 * x * (1 - x * x)).run_sync(0.5).output == pytest.approx(1, abs=1e-6)


def test_a_drift_under_a_fast_mode_is_not_convergence():
    result = accelerated(lambda x: x * [0.5, 1] + [1, 1e-12]).run_sync(np.ones(2))
    assert result.stop_reason == "max_iterations"


def test_while_is_tested_on_outputs_and_not_on_guesses():
    assert accelerated(overshot, None, while_="input > 1.001").run_sync(30.0).output <= 1.001


def test_it_is_refused_where_it_has_no_meaning():
    for options in ({"over": [1]}, {"adapt": lambda loop: {}}):
        with pytest.raises(ValueError, match="`accelerate` looks for the fixed point"):
            accelerated(slow, **options)
    with pytest.raises(RunFailed, match="`accelerate` needs an output of numbers"):
        accelerated(str.upper, Convergence()).run_sync("text")


def test_a_subclass_keeps_its_own_accelerate():
    class WithField(LoopAgent):
        accelerate: bool = True

    class WithMethod(LoopAgent):
        def accelerate(self):
            return self.max_iterations

    class Derived(WithMethod):
        pass

    class WithProperty(LoopAgent):
        @property
        def accelerate(self):
            return True

    for kind in (WithField, WithMethod, Derived, WithProperty):
        assert kind(lambda x: x / 2, max_iterations=5).run_sync(32.0).output == 1
    assert Derived(slow, max_iterations=5).accelerate() == 5 and WithProperty(slow).accelerate


@pytest.mark.slow
@pytest.mark.parametrize("interval", [None, 2])
@pytest.mark.parametrize("accelerate", [True, False])
def test_a_crash_after_any_record_resumes_to_the_same_result(tmp_path, accelerate, interval):
    calls = []

    async def step(x):
        calls.append(x)
        return overshot(x) if accelerate else x / 3

    agent = LoopAgent(
        FunctionAgent(step), until=NEAR, accelerate=accelerate, checkpoint_interval=interval, accumulator=Collect()
    )

    async def check(store):
        whole = await agent.run(30.0, store=store, run_id="run")
        tape, inputs = list(store.tape), list(calls)
        assert (min(inputs) < 0) == accelerate
        for cut in range(1, len(tape)):
            await store.crash_after("run", tape[:cut])
            calls.clear()
            again = await agent.resume("run", store=store)
            assert (again.output, again.message, again.evidence) == (whole.output, whole.message, whole.evidence)
            assert not again.errors and calls == inputs[len(inputs) - len(calls) :]

    with TapedStore(tmp_path / "runs.db") as store:
        run_in_virtual_time(check, store)
