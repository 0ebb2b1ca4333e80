import re
import shlex
import signal

import pytest

from tests.project.test_docs import BLOCK, ROOT
from tests.support.command import OnTerminal, wait_until, write

FILES = {
    "grow.yaml": "{type: loop, name: grow, body: 'parts.py:grow', max_iterations: 6}",
    "cases.csv": "input,expected\n" + "".join(f"{number},{'3' if number < 9 else 'none'}\n" for number in range(10)),
    "parts.py": """
        from dataclasses import dataclass
        from loopwright import Usage

        @dataclass
        class Box:
            value: int

        def grow(number, ctx):
            ctx.add_usage(Usage(output_tokens=10))
            return min(number + 1, 3)

        def boxed(number):
            return Box(1 // (number != 4))

        def is_box(output):
            return isinstance(output, Box)

        def broken(output):
            return 7
    """,
}
EVAL = ("eval", "grow.yaml", "--cases", "cases.csv")


@pytest.fixture(autouse=True)
def files(folder):
    write(folder, FILES)


def test_eval_prints_the_misses_the_curve_and_the_score(loopwright):
    done = loopwright(*EVAL, "--min-score", "0.9")
    assert done.code == 0 and "eval: 10/10" in done.err and "loopwright tune" in done.err
    assert re.search(r"^9 +completed +0 +none +3$", done.out, re.M)
    assert re.search(r"^2 +0.800 \(.*\) +20 ", done.out, re.M) and "match: 0.900 (" in done.out
    low = loopwright(*EVAL, "--min-score", "0.95", "--json", "-q")
    assert (low.code, low.err) == (1, "match scored 0.9, below --min-score 0.95.\n")
    assert (low.json["scores"]["match"]["mean"], len(low.json["cases"]), len(low.json["by_iteration"])) == (0.9, 10, 6)


def test_an_evaluation_out_of_budget_fails_any_min_score_and_resumes(loopwright):
    short = loopwright(*EVAL, "--run-id", "first", "--budget", "tokens=400", "--min-score", "0", "--concurrency", "1")
    assert short.code == 3 and "cut short" in short.out and "--run-id first" in short.err
    assert "not complete" in loopwright("tune", "first").err
    for refused in loopwright("resume", "first"), loopwright("fork", "first", "--at", "eval/0"):
        assert refused.code == 2 and "repeat `loopwright eval` with --run-id first" in refused.err
    assert loopwright(*EVAL, "--run-id", "first", "--json").json["usage"]["output_tokens"] == 600


@pytest.mark.slow
def test_a_killed_evaluation_repeats_no_finished_step(loopwright, spawn, folder, calls):
    write(folder, {"from.jsonl": '{"input": 10, "expected": 16}\n{"input": 0, "expected": 6}', "hold": ""})
    command = ("eval", "count.yaml", "--cases", "from.jsonl", "--run-id", "first", "--concurrency", "1", "--json")
    child = spawn(*command)
    wait_until((folder / "waiting").exists)
    child.send_signal(signal.SIGKILL)
    child.communicate()
    assert loopwright("report", "first").code == 0
    (folder / "hold").unlink()
    done = loopwright(*command)
    assert [point["scores"]["match"]["mean"] for point in done.json["by_iteration"]] == [0, 0, 0, 0, 0, 1]
    assert calls() == list(map(str, [*range(10, 16), *range(6)]))


def test_a_scorer_knows_the_workflows_classes_and_failures_are_listed(loopwright, folder):
    write(folder, {"box.yaml": "{type: function, call: 'parts.py:boxed'}"})
    done = loopwright("eval", "box.yaml", "--cases", "cases.csv", "--scorer", "parts.py:is_box")
    assert done.code == 0 and "is_box: 0.900" in done.out and re.search(r"^4 +failed .*ZeroDivision", done.out, re.M)
    broken = loopwright(*EVAL, "--scorer", "parts.py:broken")
    assert broken.code == 1 and "it gave 7, not true, false or a number from 0 to 1" in broken.out


def test_against_compares_and_is_checked_before_anything_runs(loopwright, folder, calls):
    write(folder, {"same.yaml": "{type: function, call: 'steps.py:noted'}", "one.csv": "input,expected\n1,3"})
    loopwright(*EVAL, "--run-id", "first")
    refused = loopwright("eval", "same.yaml", "--cases", "one.csv", "--against", "first")
    assert (refused.code, calls()) == (2, []) and "same cases" in refused.err
    assert "match: worse, by -0.800" in loopwright("eval", "same.yaml", *EVAL[2:], "--against", "first").out


def test_tune_needs_only_the_store_unless_conditions_are_listed(loopwright, folder):
    loopwright(*EVAL, "--run-id", "first")
    listed = loopwright("tune", "first", "--until", "output == 3", "--until", "{type: plateau, mode: max}", "--json")
    assert listed.json["rule"]["yaml"] == "until: {type: conditional, test: output == 3}\nmax_iterations: 6"
    assert listed.json["saving"] == pytest.approx(1 - 13 / 60)
    (folder / "parts.py").unlink()
    done = loopwright("tune", "first", "--max-loss", "0")
    assert re.search(r"^advised +0.9000 +30.0 +max_iterations=3$", done.out, re.M) and "Too few cases" in done.out


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ((*EVAL, "--temporal", "127.0.0.1:1"), "does not run on Temporal"),
        ((*EVAL, "--scorer", "parts.py:is_bx"), "Did you mean 'is_box'"),
        ((*EVAL, "--scorer", "is_box"), "steps.py:is_box"),
        ((*EVAL, "--budget", "dollars=1"), "--budget: dollars"),
        (("eval", "grow.yaml", "--cases", "parts.py"), "holds no cases"),
        (("tune", "plain"), "not an evaluation"),
        (("report", "plain", "--case", "0"), "not an evaluation"),
    ],
)
def test_mistakes_are_named(loopwright, arguments, problem):
    loopwright("run", "count.yaml", "--run-id", "plain")
    done = loopwright(*arguments)
    assert done.code == 2 and problem in done.err


@pytest.mark.slow
def test_a_terminal_shows_a_bar_and_is_asked_nothing(folder):
    write(folder, {"ask.yaml": "{type: function, call: 'steps.py:same', needs_approval: true}"})
    with OnTerminal("eval", "ask.yaml", "--cases", "cases.csv") as terminal:
        done = terminal.finish()
    assert done.code == 1 and "10 paused" in done.out and re.search(r"eval +━+ +10/10", done.err)


@pytest.mark.slow
def test_the_tutorials_commands_work_with_no_key(loopwright, folder, monkeypatch):
    blocks = list(BLOCK.finditer((ROOT / "docs/tutorial.md").read_text(encoding="utf-8")))
    write(folder, {block["note"]: block["code"] for block in blocks if block["mark"] == "file"})
    lines = [line for block in blocks if block["language"] == "sh" for line in block["code"].splitlines()]
    for line in lines:
        monkeypatch.setenv("RECORD", "1" * line.startswith("RECORD=1"))
        done = loopwright(*shlex.split(line.partition("loopwright ")[2]))
        assert done.code == 0, done
    assert "--min-score" in line and (folder / "first.html").exists()
    (folder / "polish.yaml").write_text((folder / "polish.yaml").read_text().replace("Shorten", "Trim"))
    changed = loopwright(*shlex.split(line)[1:])
    assert changed.code == 1 and "has no reply to this request" in changed.out
