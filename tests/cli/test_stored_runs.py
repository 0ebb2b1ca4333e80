import os
import shlex
import signal
import subprocess

import pytest

from loopwright import FunctionAgent
from loopwright.store import SqliteStore
from tests.support.command import PATIENCE, wait_until, write

ALL = list("012345")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def held(folder, spawn):
    """Starts `count.yaml` in a child, and returns once it waits in its fourth iteration."""

    def start(*arguments):
        (folder / "hold").touch()
        child = spawn("run", "count.yaml", *arguments)
        wait_until(lambda: (folder / "waiting").exists() or child.poll() is not None)
        return child

    return start


@pytest.mark.slow
@posix
@pytest.mark.parametrize(("number", "run_id"), [(signal.SIGINT, "it's $HOME"), (signal.SIGTERM, "-x")])
def test_a_signal_saves_and_prints_a_command_that_resumes(held, folder, calls, number, run_id):
    child = held(f"--run-id={run_id}", "--store", "my runs/a&b.db", "--allow-import", "math")
    child.send_signal(number)
    out, err = child.communicate(timeout=PATIENCE)
    assert (child.returncode, out, "Traceback" in err) == (130, "3\n", False)
    (folder / "hold").unlink()
    command = err.splitlines()[-1]
    assert "--allow-import math" in command
    resumed = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=PATIENCE)
    assert (resumed.returncode, resumed.stdout, calls()) == (0, "6\n", ALL)


@pytest.mark.slow
@posix
def test_a_second_signal_ends_a_step_that_holds_the_event_loop(spawn, folder, loopwright):
    stuck = "import time\nasync def step(_):\n    open('waiting', 'w').close()\n    time.sleep(600)"
    write(folder, {"w.yaml": "{type: function, call: 'stuck.py:step'}", "stuck.py": stuck})
    child = spawn("run", "w.yaml")
    wait_until((folder / "waiting").exists)
    child.send_signal(signal.SIGINT)
    assert any("Ctrl-C again" in line for line in child.stderr)
    child.send_signal(signal.SIGINT)
    assert "Quit without waiting" in child.communicate(timeout=PATIENCE)[1]
    assert (child.returncode, loopwright("runs", "--json").json[0]["status"]) == (130, "crashed")
    assert "Its process ended before the run did" in loopwright("runs").out


@pytest.mark.slow
@posix
def test_a_sync_step_that_hangs_does_not_hold_up_the_exit(spawn, folder, loopwright):
    stuck = """
        import atexit, time
        atexit.register(print, "exit hook")
        def step(_):
            open("waiting", "w").close()
            time.sleep(600)
    """
    write(folder, {"w.yaml": "{type: function, call: 'stuck.py:step'}", "stuck.py": stuck})
    child = spawn("run", "w.yaml")
    wait_until((folder / "waiting").exists)
    child.send_signal(signal.SIGINT)
    assert "exit hook" in child.communicate(timeout=PATIENCE)[1]
    assert (child.returncode, loopwright("runs", "--json").json[0]["status"]) == (130, "cancelled")


@pytest.mark.slow
def test_cancel_reaches_another_process_which_alone_owns_the_run(held, loopwright, folder, calls):
    child = held("--run-id", "r")
    assert loopwright("runs", "--json").json[0]["status"] == "running"
    assert loopwright("resume", "r").code == 2
    assert loopwright("cancel", "r").code == 0
    child.communicate(timeout=PATIENCE)
    assert (child.returncode, loopwright("show", "r", "--json").json["status"]) == (130, "cancelled")
    (folder / "hold").unlink()
    assert (*loopwright("resume", "r")[:2], calls()) == (0, "6\n", ALL)
    ended = loopwright("cancel", "r")
    assert (ended.code, "already ended" in ended.err) == (2, True)


def test_a_run_remembers_its_file_and_can_follow_a_move(loopwright, folder, monkeypatch):
    limited = "{type: loop, input: 0, body: 'x.py:step', until: output > 4, guards: [{type: max_iterations, n: %d}]}"
    write(folder / "old", {"w.yaml": limited % 2, "x.py": "def step(n): return n + 1"})
    store = ["--store", str(folder / "runs.db")]
    assert loopwright("run", "old/w.yaml", "--run-id", "r", *store)[:2] == (3, "2\n")
    monkeypatch.chdir(folder / "old")
    write(folder / "old", {"w.yaml": limited % 3})
    assert loopwright("resume", "r", *store)[:2] == (3, "3\n")
    monkeypatch.chdir(folder)
    write((folder / "old").rename(folder / "new"), {"w.yaml": limited % 9})
    lost = loopwright("resume", "r", *store)
    assert (lost.code, "--file" in lost.err) == (2, True)
    assert loopwright("resume", "r", "--file", "new/w.yaml", *store)[:2] == (0, "5\n")


def test_bad_ids_are_refused(loopwright):
    FunctionAgent(abs).run_sync(1, store=".loopwright/runs.db", run_id="python")
    for arguments, message in [
        (["resume", "python"], "started from Python"),
        (["run", "count.yaml", "--run-id", "python"], "python"),
        *(([command, "absent"], "no run 'absent'") for command in ("resume", "show", "cancel")),
    ]:
        code, out, err = loopwright(*arguments)
        assert (code, out, message in err) == (2, "", True), arguments


def test_retry_failed_redoes_only_what_was_passed_over(loopwright, folder, calls):
    code = "from steps import note\ndef step(n):\n    note(n)\n    return 6 // %s"
    workflow = "{type: map, input: [3, 0, 2], concurrency: 1, body: 'x.py:step', continue_on_error: true}"
    write(folder, {"w.yaml": workflow, "x.py": code % "n"})
    first = loopwright("run", "w.yaml", "-q")
    assert (first.code, first.json) == (0, [2, None, 3])
    assert "ZeroDivisionError" in first.err
    write(folder, {"x.py": code % "(n or 1)"})
    words = shlex.split(first.err.splitlines()[-1])
    assert (loopwright(*words[words.index("resume") :]).json, calls()) == ([2, 6, 3], list("3020"))


def test_fork_starts_from_a_step_that_show_lists(loopwright, folder):
    write(folder, {"w.yaml": "{type: loop, input: 0, body: 'steps.py:add', max_iterations: 25}"})
    loopwright("run", "w.yaml", "--run-id", "old")
    assert "The last 20 of 25 steps" in loopwright("show", "old").out
    steps = loopwright("show", "old", "--all", "--json").json["steps"]
    forked = loopwright("fork", "old", "--at", steps[23]["path"], "--state", "step=100", "--run-id", "new")
    assert forked[:2] == (0, "223\n")
    assert f"old at {steps[23]['path']}" in loopwright("show", "new").out
    assert loopwright("show", "old", "--json").json["output"] == "25"
    assert loopwright("fork", "old", "--at", "loop/99").code == 2
    loopwright("run", "w.yaml", "--run-id", "small", "--compact")
    assert "whole history" in loopwright("fork", "small", "--at", "loop/1").err


def test_content_is_captured_unless_the_command_or_the_file_says_not(loopwright, folder):
    def holds_input(*options):
        run_id = loopwright("run", "w.yaml", "--input", "ab", "--json", *options).json["run_id"]
        with SqliteStore(folder / ".loopwright" / "runs.db") as store:
            return any("ABAB" in record.data for record in store.records(run_id))

    flow = "{type: function, call: 'own.py:size', input_mapping: '${input.upper() * 2}'"
    write(folder, {"own.py": "def size(text): return len(text)", "w.yaml": flow + "}"})
    assert holds_input()
    assert not holds_input("--no-capture-content")
    write(folder, {"w.yaml": flow + ", capture_content: false}"})
    assert not holds_input()
    write(folder, {"w.yaml": flow + ", capture_content: never}"})
    assert "true or false" in loopwright("run", "w.yaml").err


def test_runs_lists_and_prune_spares_what_is_recent_or_unfinished(loopwright, folder):
    assert loopwright("runs", "--json").json == []
    assert not (folder / ".loopwright").exists()
    write(folder, {"ask.yaml": "{type: human, question: 'Why?'}"})
    loopwright("run", "count.yaml", "--run-id", "done")
    loopwright("run", "ask.yaml", "--run-id", "[b]\x1b[2J")
    rows = [line.split()[:3] for line in loopwright("runs").out.splitlines()[1:]]
    assert rows == [["[b]\\x1b[2J", "human", "paused"], ["done", "counting", "completed"]]
    assert "Deleted 0 runs" in loopwright("prune").err
    assert "Deleted 1 run " in loopwright("prune", "--older-than", "0s").err
    assert [run["status"] for run in loopwright("runs", "--json").json] == ["paused"]
    assert loopwright("prune", "--status", "pased").code == 2
    assert "Deleted 1 run " in loopwright("prune", "--older-than", "0s", "--status", "paused").err


def test_a_file_that_is_no_store_is_left_alone(loopwright, folder):
    before = (folder / "steps.py").read_bytes()
    code, _, err = loopwright("run", "count.yaml", "--store", "steps.py")
    assert (code, "steps.py" in err, (folder / "steps.py").read_bytes()) == (1, True, before)
