import codecs
import math

import pytest

from loopwright import RunFailed, SequentialAgent
from loopwright.declarative import load
from loopwright.testing import ScriptedModel
from tests.support.command import write

STEPS = """
    from loopwright.conditions import Fixed
    from loopwright.testing import ScriptedModel

    own = ScriptedModel(["from the file"])
    thrice = Fixed(3)

    def same(value): return value
    def add(number): return number + 1
    def halve(point): return {"loss": point["loss"] / 2}
    def big(loop): return loop.output > 4
    def boom(_): raise ValueError("boom")
    def never(_): open(__file__ + ".ran", "w").close()
"""


@pytest.fixture
def workflow(tmp_path):
    return lambda text: load(write(tmp_path, {"w.yaml": text, "steps.py": STEPS}))


def test_a_loop_with_conditions_accumulators_and_guards(workflow):
    result = workflow("""
        name: fit
        type: loop
        input: {loss: 1}
        body: {type: function, call: steps.py:halve}
        until:
          - {type: convergence, metric: loss, tolerance: 1e-3, min_iterations: 10}
          - {type: all, conditions: [{type: plateau, metric: loss}, {type: not, condition: output.loss > 9}]}
          - output.loss < 0.01
        max_iterations: 10000
        guards:
          - {type: duration, seconds: 5min}
          - {type: stuck}
          - {type: failures}
          - {type: budget, tokens: 50_000}
          - {type: resources, memory_mb: 1e6}
        accumulator:
          model: {type: last}
          tail: {type: last_n, n: 2}
          all: {type: list}
          merged: {type: merge}
          best: {type: best, by: loss, mode: min}
          stats: {type: statistical, track: [loss]}
    """).run_sync()
    losses = [{"loss": 2**-n} for n in range(1, 8)]
    assert (result.stop_reason, result.output.pop("stats")["loss"]["count"]) == ("conditional", 7)
    assert result.output == {"all": losses, "tail": losses[-2:]} | dict.fromkeys(
        ["model", "merged", "best"], losses[-1]
    )


def test_every_container_and_bare_references(workflow):
    agent = workflow("""
        type: sequential
        steps:
          - {type: loop, body: steps.py:add, until: steps.py:big}
          - {type: loop, body: steps.py:add, until: steps.py:thrice}
          - {type: loop, body: steps.py:add, while: input < 10}
          - {type: parallel, agents: [steps.py:add, steps.py:same]}
          - type: map
            over: "[input.add, input.same]"
            body: {type: branch, select: input > 10, cases: {true: steps.py:add}, default: steps.py:same}
    """)
    assert agent.run_sync(0).output == [12, 10]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(word, word) for word in ("no", "on", "Yes", "2024-01-02", "1:30", "1_0", "=", "<<", "0b1", "nan")],
        *[("1e-3", 0.001), ("-.5E2", -50.0), ("-.inf", -math.inf), ("!!float 1", 1.0), ("010", 10), ("0o10", 8)],
        *[("0x1F", 31), ("10_000", 10000), ("TRUE", True), ("~", None), ("", None), ("'1'", "1"), ("!!str 1", "1")],
        ("{a: &a {x: 1, y: 2}, b: {y: 3, <<: [*a, {x: 4, z: 5}]}}", {"a": {"x": 1, "y": 2}, "b": dict(x=1, y=3, z=5)}),  # noqa: C408
        ("${input} steps.py:same", "${input} steps.py:same"),
        ("os:system", "os:system"),
    ],
)
def test_scalars_are_yaml_1_2_and_data_stays_data(workflow, text, value):
    output = workflow(f"type: function\ncall: steps.py:same\ninput: {text}").run_sync().output
    assert (output, type(output)) == (value, type(value))


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
def test_files_as_windows_saves_them(tmp_path, mark, encoding):
    path = write(tmp_path, {"w.yaml": "", "steps.py": STEPS})
    path.write_bytes(
        mark + "---\r\ntype: function\r\ncall: steps.py:same\r\ninput: |\r\n  é\r\n  🙂\r\n".encode(encoding)
    )
    assert load(path).run_sync().output == "é\n🙂\n"


def test_a_run_overrides_the_files_defaults(workflow):
    agent = workflow("""
        type: llm
        model: steps.py:own
        input: cats
        state: {tone: dry, length: 3}
        prompt: '${input} ${state.tone} ${state.length} as {"a": {"b": 1}} or {{c}}'
    """)
    assert agent.run_sync().output == "from the file"
    other = ScriptedModel(["from the run"])
    assert agent.run_sync("dogs", state={"length": 9}, model=other).output == "from the run"
    assert other.requests[0].messages[0].text == 'dogs dry 9 as {"a": {"b": 1}} or {{c}}'


def test_a_steps_own_model_beats_the_runs(workflow):
    agent = workflow("{type: sequential, steps: [{type: llm, model: 'steps.py:own'}]}")
    assert agent.run_sync("hi", model=ScriptedModel([])).output == "from the file"


def test_a_loaded_workflow_nests_in_code(workflow):
    assert SequentialAgent([workflow("{type: function, call: 'steps.py:add'}"), str]).run_sync(1).output == "2"


@pytest.mark.parametrize(
    ("container", "path"),
    [
        ("type: sequential, steps: [steps.py:same, steps.py:boom, steps.py:never]", "box/boom"),
        ("type: parallel, agents: [steps.py:same, steps.py:boom]", "box/boom"),
        ("type: map, body: steps.py:boom", "box/0/boom"),
        ("type: branch, select: len(input), cases: {1: steps.py:boom}", "box/boom"),
        ("type: loop, body: steps.py:boom, max_iterations: 3", "box/0/boom"),
        ("type: loop, body: steps.py:same, until: steps.py:boom", "box"),
        ("type: loop, body: steps.py:same, while: steps.py:boom", "box"),
        ("type: function, call: steps.py:boom, retry: 1, fallback: steps.py:boom", "box/boom"),
    ],
)
def test_a_failure_in_each_container_fails_the_run(workflow, tmp_path, container, path):
    agent = workflow(f"{{name: top, type: sequential, steps: [{{name: box, {container}}}, steps.py:never]}}")
    with pytest.raises(RunFailed) as failure:
        agent.run_sync([1])
    assert failure.value.path.startswith(f"top/{path}")
    assert (failure.value.result.status, repr(failure.value.__cause__)) == ("failed", "ValueError('boom')")
    assert not (tmp_path / "steps.py.ran").exists()
