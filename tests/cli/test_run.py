import json
import re
from importlib.metadata import version

import pytest

from loopwright.accumulators import Collect
from tests.support.command import in_child, write

SAME = {"same.yaml": "{type: function, call: 'steps.py:same', input: default}"}


def test_the_output_goes_to_stdout_and_the_reason_to_stderr(loopwright):
    code, out, err = loopwright("run", "count.yaml", "--run-id", "first")
    assert (code, out) == (0, "6\n")
    assert "Completed (fixed): Ran 6 of 6 iterations." in err
    assert "Run first: 6 iterations" in err
    assert re.search(r"counting: 3/6  metric 0.25  ETA \S+  \[bold\]warming", err)
    assert "\x1b" not in err


def test_quiet_says_nothing_of_a_completed_run(loopwright):
    assert loopwright("run", "count.yaml", "-q") == (0, "6\n", "")


@pytest.mark.parametrize(
    ("text", "is_hinted"), [("3", True), ("[1]", True), ("{}", True), ("x", False), ("true", False)]
)
def test_a_failure_on_text_that_looks_like_json_hints_at_input_json(loopwright, text, is_hinted):
    code, _, err = loopwright("run", "count.yaml", "--input", text)
    assert (code, "--input-json" in err) == (1, is_hinted)


@pytest.mark.parametrize(("default", "is_warned"), [("1", True), ("one", False)])
def test_text_in_place_of_the_files_number_is_a_warning(loopwright, folder, default, is_warned):
    write(folder, {"w.yaml": f"type: function\ncall: steps.py:same\ninput: {default}"})
    code, out, err = loopwright("run", "w.yaml", "--input", "3", "-q")
    assert (code, out, "--input-json" in err) == (0, "3\n", is_warned)


def test_version(loopwright):
    assert loopwright("--version") == (0, f"loopwright {version('loopwright')}\n", "")


@pytest.mark.slow
def test_nothing_that_a_step_prints_reaches_stdout(folder):
    noisy = """
        import atexit, os, subprocess, sys
        print("on import")
        atexit.register(print, "on exit")
        def step(text):
            print("by print")
            os.write(1, b"by descriptor\\n")
            subprocess.run([sys.executable, "-c", "print('by child')"])
            return text
    """
    write(folder, {"w.yaml": "{type: function, call: 'noisy.py:step'}", "noisy.py": noisy})
    code, out, err = in_child("run", "w.yaml", "--input-file", "-", input="naïve 🙂", env={"PYTHONIOENCODING": "ascii"})
    assert (code, out) == (0, "naïve 🙂\n")
    assert all(text in err for text in ("on import", "by print", "by descriptor", "by child", "on exit"))


@pytest.mark.parametrize(
    ("arguments", "content", "expected"),
    [
        ([], "", "default"),
        (["--input", "42"], "", "42"),
        (["--input", ""], "", ""),
        (["--input-json", '{"a": [1]}'], "", {"a": [1]}),
        (["--input-json", "null"], "", None),
        (["--input-file", "in.txt"], "1\r\n2", "1\n2"),
        (["--input-file", "in.JSON"], "[1, 2]", [1, 2]),
        (["--input-file", "in.jsonl"], '{"a": 1}\n\n"b\u2028"\n', [{"a": 1}, "b\u2028"]),
        (["--input-file", "in.yaml"], "no: 1e-3", {"no": 0.001}),
    ],
)
def test_ways_to_give_the_input(loopwright, folder, arguments, content, expected):
    write(folder, SAME)
    if content:
        (folder / arguments[-1]).write_bytes(content.encode("utf-8-sig"))
    assert loopwright("run", "same.yaml", "--json", "--no-store", *arguments).json["output"] == expected
    assert not (folder / ".loopwright").exists()


def test_state_is_json_or_else_text_and_overrides_the_file(loopwright, folder):
    write(folder, {"w.yaml": "{type: function, call: 'steps.py:add', input: 1, state: {step: 2, kept: 1}}"})
    pairs = ["step=10", "url=a=b", "code=007", 'text="5"', "word=NaN", "id=1e999", "empty="]
    result = loopwright("run", "w.yaml", "--json", *(f"--state={pair}" for pair in pairs)).json
    assert result["output"] == 11
    texts = {"url": "a=b", "code": "007", "text": "5", "word": "NaN", "id": "1e999", "empty": ""}
    assert result["state"] == {"step": 10, "kept": 1, **texts}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.yaml"], "cannot read absent.yaml"),
        (["run", "."], "cannot read ."),
        (["run", "steps.py"], "steps.py:"),
        (["run", "count.yaml", "--input", "1", "--input-json", "1"], "only one of"),
        (["run", "count.yaml", "--input-json", "{a: 1}"], "--input-json:1:2: this is not valid JSON"),
        (["run", "count.yaml", "--input-file", "absent.txt"], "cannot read absent.txt"),
        (["run", "count.yaml", "--state", "step"], "KEY=VALUE"),
        (["run", "count.yaml", "--state", "a=1", "--state", "a=2"], "twice"),
        (["run", "count.yaml", "--model", "gpt"], "provider:NAME"),
        (["run", "count.yaml", "--no-store", "--store", "x.db"], "cannot go with"),
        (["run", "count.yaml", "--stat", "a=1"], "--state"),
        (["resume", "x"], "there is no store"),
        (["runs", "--store", "x.db"], "there is no store"),
        (["prune", "--older-than", "7"], "a number and a unit"),
        (["bench", "--iterations", "1"], "100"),
    ],
)
def test_a_mistake_exits_2_with_a_message_before_any_step(loopwright, calls, arguments, message):
    code, out, err = loopwright(*arguments)
    assert (code, out, calls()) == (2, "", [])
    assert message in err
    assert "Traceback" not in err


def test_an_installed_module_needs_allow_import(loopwright, folder):
    write(folder, {"w.yaml": "{type: function, call: 'math:sqrt', input: 9}"})
    refused = loopwright("run", "w.yaml")
    assert (refused.code, "w.yaml:1:24" in refused.err, "--allow-import math" in refused.err) == (2, True, True)
    assert loopwright("run", "w.yaml", "--allow-import", "math")[:2] == (0, "3.0\n")


def test_an_error_shows_only_the_users_frames(loopwright, folder):
    failing = """
        import json
        def parse(text):
            return json.loads(text)
        def step(text):
            try:
                parse(text)
            except ValueError as error:
                raise KeyError("[red]bad") from error
    """
    write(folder, {"w.yaml": "{name: top, type: map, input: [x], body: 'bad.py:step'}", "bad.py": failing})
    code, out, err = loopwright("run", "w.yaml")
    assert (code, out) == (1, "")
    frames = re.findall(r'File "(.*)", line (\d+)', err)
    assert frames == [(str(folder / "bad.py"), line) for line in "638"]
    assert "Failed at top/0/step: KeyError: '[red]bad'" in err
    failed = loopwright("run", "w.yaml", "--json")
    assert (failed.code, failed.json["status"]) == (1, "failed")


def test_a_failure_outside_the_users_code_has_no_traceback(loopwright, folder):
    write(folder, {"w.yaml": "{type: llm, prompt: hello}"})
    code, _, err = loopwright("run", "w.yaml")
    assert (code, "No model is chosen" in err, "Traceback" in err) == (1, True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "workflow", ["type: parallel, agents: [x.py:bye]", "type: loop, body: steps.py:same, until: x.py:bye"]
)
def test_code_that_exits_with_0_is_no_success(folder, workflow):
    write(folder, {"w.yaml": f"{{{workflow}}}", "x.py": "def bye(_): raise SystemExit(0)"})
    code, out, err = in_child("run", "w.yaml")
    assert (code, out) == (1, "")
    assert "exit" in err.lower()
    assert "asyncio" not in err


@pytest.mark.slow
def test_a_run_outlives_the_reader_of_its_progress(spawn):
    child = spawn("run", "count.yaml")
    child.stderr.close()
    with child.stdout:
        assert (child.stdout.read(), child.wait()) == ("6\n", 0)


def test_a_guard_exits_3_with_the_work_so_far_and_is_reported_once(loopwright, folder):
    write(folder, {"w.yaml": "{type: loop, input: 0, body: 'steps.py:add', guards: [{type: max_iterations, n: 4}]}"})
    code, out, err = loopwright("run", "w.yaml", "--run-id", "r")
    assert (code, out) == (3, "4\n")
    assert "Stopped (max_iterations): " in err
    assert "warning" not in err
    assert "Raise the limit in w.yaml" in err
    assert "resume r\n" in err


def test_a_limit_that_cuts_a_condition_short_warns_even_when_quiet(loopwright, folder):
    write(folder, {"w.yaml": "{type: loop, input: 0, body: 'steps.py:add', until: output < 0, max_iterations: 2}"})
    code, out, err = loopwright("run", "w.yaml", "-q")
    assert (code, out, err.count("warning: loop: ")) == (0, "2\n", 1)


def test_plain_progress_is_a_few_lines_however_long_and_nested_the_run(loopwright, folder):
    inner = "{name: inner, type: loop, body: 'steps.py:add', max_iterations: 50}"
    write(folder, {"w.yaml": f"{{name: outer, type: loop, input: 0, max_iterations: 200, body: {inner}}}"})
    code, out, err = loopwright("run", "w.yaml", "--no-store")
    assert (code, out) == (0, "10000\n")
    assert "outer: 100/200" in err
    assert len(err.splitlines()) <= 30


def test_json_is_valid_whatever_the_output_holds(loopwright, folder):
    odd = """
        import dataclasses, datetime, decimal, enum, numpy, pydantic
        @dataclasses.dataclass
        class Point:
            x: float
        class Model(pydantic.BaseModel):
            y: set[int]
        class Colour(enum.Enum):
            RED = "red"
        class Broken:
            def __str__(self):
                raise RuntimeError
        def step(_):
            circle = []
            circle.append(circle)
            return [
                Point(float("nan")), Model(y={10, 9}), Colour.RED, numpy.array([[1.5, -numpy.inf]]), numpy.int8(3),
                {1: "a", "1": "b", (1, 2): None}, b"\\xff", datetime.date(2020, 1, 2), decimal.Decimal("0.10"), 1j,
                circle, Broken(), "\\ud800\\x1b\\x9b", 16**5000,
            ]
    """
    write(folder, {"w.yaml": "{type: function, call: 'odd.py:step'}", "odd.py": odd})
    outcome = loopwright("run", "w.yaml", "--json", "--no-store")
    assert outcome.json["output"] == [
        *({"x": "NaN"}, {"y": [9, 10]}, "red", [[1.5, "-Infinity"]], 3),
        *({"1": "a", "1_": "b", "[1, 2]": None}, "/w==", "2020-01-02", "0.10", "1j"),
        *(["<circular>"], "<Broken>", "\ud800\x1b\x9b", hex(16**5000)),
    ]
    assert {"run_id", "status", "message", "stop_reason", "state", "usage", "errors", "loops"} <= set(outcome.json)
    assert (outcome.code, "<circular> in place of data" in outcome.err) == (1, True)
    assert json.loads(loopwright("run", "w.yaml", "--no-store").out) == outcome.json["output"]
    stored = loopwright("run", "w.yaml")
    assert (stored.code, "--no-store" in stored.err) == (1, True)


@pytest.mark.slow
def test_bench_measures_every_scenario():
    outcome = in_child("bench", "--iterations", "200", "--json")
    rows = {row["scenario"]: row for row in outcome.json}
    accumulators = {f"accumulator {name}" for name in ("last", "list", "last_n", "statistical", "merge", "best")}
    others = {"plain", "traced", "nested", "large state", "slow convergence", "failing iterations"}
    assert (outcome.code, set(rows)) == (0, accumulators | others)
    assert all(row["microseconds"] > 0 and row["growth_bytes"] >= 0 for row in rows.values())


@pytest.mark.slow
def test_bench_fails_on_a_wrong_result(loopwright, monkeypatch):
    monkeypatch.setattr(Collect, "accumulate", lambda self, total, output, loop: [output])
    code, _, err = loopwright("bench", "--iterations", "100")
    assert (code, "'accumulator list' ended completed with [100], not [1, 2" in err) == (1, True)


def test_a_step_that_refuses_its_input_shows_a_traceback_only_when_verbose(folder, loopwright):
    refuse = "from loopwright import read_data\ndef read(path): return read_data(path)"
    write(folder, {"w.yaml": "{type: function, call: 'refuse.py:read', input: gone.csv}", "refuse.py": refuse})
    code, _, err = loopwright("run", "w.yaml")
    assert (code, "cannot read gone.csv" in err, "Traceback" in err) == (1, True, False)
    assert "Traceback" in loopwright("run", "w.yaml", "-v").err


@pytest.mark.slow
def test_a_plain_run_imports_nothing_that_it_does_not_use():
    code, out, err = in_child("run", "count.yaml", "-q", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = [f"{line.rpartition('|')[2].strip()}." for line in err.splitlines()]
    ours = ("declarative.adk.", "debugger.", "server.", "temporal.", "tools.")
    heavy = ("numpy.", "openai.", "anthropic.", "opentelemetry.sdk.", *(f"loopwright.{name}" for name in ours))
    assert (code, out, "yaml." in imported) == (0, "6\n", True)
    assert not [name for name in imported if name.startswith(heavy)]
