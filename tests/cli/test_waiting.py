"""`signal`, `answer` and `resume --due`, and what the other commands say of a run that waits."""

import os
import shlex
import signal

import pytest

from loopwright import WaitAgent
from loopwright.store.locations import without_password
from tests.support.command import OnTerminal, wait_until, write

FLOW = """
    type: sequential
    steps:
      - {name: pay, type: wait, signal: paid, duration: 3d, output_type: int}
      - {type: function, call: "steps.py:count"}
"""


@pytest.fixture
def stored(loopwright, location):
    return lambda *words: loopwright(*words, "--store", location)


def test_the_printed_commands_take_a_run_past_its_wait(folder, loopwright, stored, location):
    write(folder, {"w.yaml": FLOW})
    code, _, err = stored("run", "w.yaml", "--run-id", "r")
    assert (code, "--answer" in err) == (4, False)
    for text in (err, stored("runs").out, stored("show", "r").out):
        assert "the signal 'paid' until 20" in text
    printed = err.replace(without_password(location), location)
    sending, waking = (shlex.split(line)[3:] for line in printed.splitlines() if " -m loopwright " in line)
    assert loopwright(*waking) == (0, "", "")
    assert "it waits for 'paid', not 'payed'" in stored("signal", "r", "payed").err
    sending[sending.index("VALUE")] = "7"
    assert "Sent" in loopwright(*sending, "--key", "k").err
    assert "Not sent again" in loopwright(*sending, "--key", "k").err
    assert [(each["run_id"], each["output"]) for each in loopwright(*waking, "--json").json] == [("r", 8)]
    assert stored("show", "r", "--json").json["steps"][0]["detail"] == "got the signal 'paid'"
    assert (loopwright(*sending).code, stored("signal", "none", "paid").code) == (2, 2)


def test_a_pass_wakes_what_it_can_and_reports_the_rest(folder, stored, location):
    write(folder, {"good.yaml": FLOW, "gone.yaml": FLOW, "bad.yaml": FLOW.replace("int}", "str}")})
    WaitAgent(signal="paid", name="sequential").run_sync(store=location, run_id="python")
    for name, value in (("good", "1"), ("gone", "1"), ("bad", "text")):
        stored("run", f"{name}.yaml", "--run-id", name)
        stored("signal", name, "paid", value)
    stored("signal", "python", "paid")
    (folder / "gone.yaml").unlink()
    assert stored("resume", "--due", "good.yaml")[:2] == (0, "good  completed  Completed.\n")
    failures = stored("resume", "--due", "--json")
    messages = {each["run_id"]: each["message"] for each in failures.json}
    assert (failures.code, sorted(messages)) == (1, ["bad", "gone"])
    assert ("TypeError" in messages["bad"], "--file" in messages["gone"]) == (True, True)


def test_a_named_workflow_keeps_its_runs_when_it_moves(folder, loopwright):
    write(folder, dict.fromkeys(["old.yaml", "new.yaml"], FLOW + "    name: order"))
    loopwright("run", "old.yaml", "--run-id", "r")
    loopwright("signal", "r", "paid", "1")
    assert loopwright("resume", "--due", "new.yaml", "--json").json[0]["output"] == 2


def test_an_answer_needs_no_workflow_and_a_refusal_is_shown(folder, stored):
    even = "from typing import Annotated\nfrom pydantic import AfterValidator\n"
    even += (
        "def check(n):\n    assert n % 2 == 0, 'it is odd'\n    return n\nEven = Annotated[int, AfterValidator(check)]"
    )
    write(folder, {"w.yaml": "{type: human, question: Number, output_type: 'kinds.py:Even', expires: 1d}"})
    write(folder, {"kinds.py": even})
    identity = stored("run", "w.yaml", "--run-id", "r", "--json").json["pending"][0]["id"]
    assert [stored("answer", "r", identity, text).code for text in ("many", "3", "4")] == [2, 0, 2]
    stored("resume", "--due")
    shown = stored("show", "r").out
    assert ("    Expires: 20" in shown, "    Refused: " in shown, "it is odd" in shown) == (True, True, True)
    stored("answer", "r", identity, "4")
    assert stored("resume", "--due", "--json").json[0]["output"] == 4


@pytest.mark.parametrize("words", [[], ["a", "b"], ["--due", "--retry-failed"], ["--due", "r"]])
def test_resume_takes_one_run_or_due(loopwright, words):
    loopwright("run", "count.yaml", "--run-id", "r")
    assert loopwright("resume", *words).code == 2


@pytest.mark.slow
def test_a_pass_that_is_interrupted_leaves_its_runs_due(folder, loopwright, spawn):
    write(folder, {"w.yaml": FLOW, "hold": ""})
    loopwright("run", "w.yaml", "--run-id", "r")
    loopwright("signal", "r", "paid", "3")
    child = spawn("resume", "--due")
    wait_until((folder / "waiting").exists)
    child.send_signal(signal.SIGTERM)
    assert ("still due" in child.communicate()[1], child.returncode) == (True, 130)
    (folder / "hold").unlink()
    assert loopwright("resume", "--due", "--json").json[0]["output"] == 4


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_prompt_gives_way_at_expiry_and_a_late_yes_approves_nothing_else(folder, calls):
    first = "{type: human, question: Sure, expires: 1, default: unsure}"
    second = "{type: function, call: 'steps.py:noted', needs_approval: true}"
    write(folder, {"w.yaml": f"{{type: sequential, steps: [{first}, {second}]}}"})
    with OnTerminal("run", "w.yaml") as terminal:
        terminal.expect(r"(?s)Expires: .*The question expired.*Press Enter")
        terminal.type("y\n")
        terminal.expect(r"(?s)Input: unsure.*\[l\]ater: ")
        terminal.type("n\n")
        assert (terminal.finish().code, calls()) == (3, [])


def test_a_timeout_around_a_question_is_warned_of_at_its_line(folder, loopwright):
    text = "type: sequential\ntimeout: 5\nsteps: [{type: human, question: Sure}]"
    write(folder, {"w.yaml": text, "accepted.yaml": text.replace("Sure", "Sure, expires: null")})
    code, out, err = loopwright("validate", "w.yaml")
    assert (code, "1 warning" in out, "w.yaml:2:10: warning: the timeout" in err) == (0, True, True)
    assert loopwright("validate", "accepted.yaml").err == ""


def test_graph_draws_a_wait_and_an_approval(folder, loopwright):
    gate = "needs_approval: {when: input > 5, expires: 90, on_denied: 'steps.py:same'}"
    write(folder, {"w.yaml": FLOW.replace('count"', f'count", {gate}')})
    assert loopwright("graph", "w.yaml").out.splitlines()[1:] == [
        "├── pay (wait; signal: paid; duration: 3d)",
        "└── count (function; needs_approval: input > 5, expires in 1m 30s)",
        "    └── on_denied: same (function)",
    ]
