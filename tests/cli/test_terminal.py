import os
import signal

import pytest

from tests.support.command import OnTerminal, write

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")]

INTERVIEW = """
    type: sequential
    input: draft
    steps:
      - {name: send, type: function, call: "steps.py:noted", needs_approval: true}
      - {name: age, type: human, question: "[red]Age\\e]0;title\\a?", output_type: int}
      - {name: word, type: human, question: "A word?", output_mapping: ["${input}", "${output}"]}
"""


def test_the_bar_shows_the_count_metric_eta_and_stage(folder):
    (folder / "hold").touch()
    with OnTerminal("run", "count.yaml") as terminal:
        terminal.expect(r"counting +━.* 3/6  metric 0.25  ETA \S+  \[bold\]warming")
        (folder / "hold").unlink()
        code, out, err = terminal.finish()
    assert (code, out) == (0, "6\n")
    assert "Completed (fixed)" in err
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l"), "the cursor is left hidden"


def test_questions_are_asked_in_place(folder, calls):
    write(folder, {"w.yaml": INTERVIEW})
    with OnTerminal("run", "w.yaml", "--no-store") as terminal:
        for prompt, reply in [
            (r"(?s)Run send\?.*Input: draft.*\[l\]ater: ", "nope"),
            (r"\[l\]ater: ", "e"),
            ("New input: ", "better"),
            (r"(?s)\[red\]Age\\x1b\]0;title\\x07\?.*later\): ", "old"),
            (r"(?s)refused.*later\): ", "42"),
            (r"(?s)A word\?.*later\): ", "no"),
        ]:
            terminal.expect(prompt)
            terminal.type(f"{reply}\n")
        outcome = terminal.finish()
    assert (outcome.code, outcome.json, calls()) == (0, [42, "no"], ["better"])
    assert b"\x1b]" not in terminal.raw


def test_a_question_can_be_left_for_later_or_interrupted(folder, calls):
    write(folder, {"w.yaml": INTERVIEW})
    with OnTerminal("run", "w.yaml", "--run-id", "r") as terminal:
        terminal.expect(r"\[l\]ater: ")
        terminal.process.send_signal(signal.SIGINT)
        code, _, err = terminal.finish()
    assert (code, calls(), err.rstrip().endswith("resume r")) == (130, [], True)
    with OnTerminal("resume", "r") as terminal:
        terminal.expect(r"\[l\]ater: ")
        terminal.type("y\n")
        terminal.expect(r"later\): ")
        terminal.type("\x04")
        code, _, err = terminal.finish()
    assert (code, calls(), "resume r --answer" in err) == (4, ["draft"], True)


def test_escapes_in_the_output_reach_a_pipe_but_never_a_terminal(folder, loopwright):
    write(folder, {"w.yaml": "{type: function, call: 'steps.py:same'}"})
    text = "[blink]a\x1b]0;title\x07\rb"
    assert loopwright("run", "w.yaml", "--input", text).out == f"{text}\n"
    with OnTerminal("run", "w.yaml", "-v", "--input", text, pipe=False) as terminal:
        assert "\n[blink]a\\x1b]0;title\\x07\\rb" in terminal.finish().err
    assert b"\x1b]" not in terminal.raw
