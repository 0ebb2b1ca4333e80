import pytest

from tests.support.command import write

GATED = {"w.yaml": "{type: function, call: 'steps.py:noted', input: 5, needs_approval: true}"}


def paused(loopwright):
    outcome = loopwright("run", "w.yaml", "--json", "--run-id", "r")
    assert outcome.code == 4
    return [pending["id"] for pending in outcome.json["pending"]]


def test_a_pause_shows_the_question_and_how_to_answer(loopwright, folder, calls):
    write(folder, GATED)
    code, out, err = loopwright("run", "w.yaml", "--run-id", "r")
    assert (code, out, calls()) == (4, "", [])
    identity = loopwright("show", "r", "--json").json["pending"][0]["id"]
    for text in (err, loopwright("show", "r").out):
        assert f"{identity} at noted\n    Run noted?\n    Input: 5\n" in text
        assert f"resume r --answer {identity}=yes\n" in text


@pytest.mark.parametrize(
    ("answer", "code", "ran"),
    [("yes", 0, ["5"]), ("True", 0, ["5"]), ("NO", 3, []), ("false", 3, []), ("7", 0, ["7"]), ("sure", 2, [])],
)
def test_answers_to_an_approval(loopwright, folder, calls, answer, code, ran):
    write(folder, GATED)
    [identity] = paused(loopwright)
    assert (loopwright("resume", "r", "--answer", f"{identity}={answer}").code, calls()) == (code, ran)


@pytest.mark.parametrize(
    ("output_type", "answer", "expected"),
    [
        ("null", "42", "42"),
        ("null", "no", "no"),
        ("str", '"a=b"', '"a=b"'),
        ("int", "42", 42),
        ("bool", "no", False),
        ("list", "[1, 2]", [1, 2]),
        ("'forms.py:Form'", '{"age": 3}', {"age": 3}),
    ],
)
def test_a_persons_answer_follows_the_output_type(loopwright, folder, output_type, answer, expected):
    form = "import dataclasses\n@dataclasses.dataclass\nclass Form:\n    age: int"
    write(folder, {"w.yaml": f"{{type: human, question: 'Well?', output_type: {output_type}}}", "forms.py": form})
    [identity] = paused(loopwright)
    output = loopwright("resume", "r", "--json", "--answer", f"{identity}={answer}").json["output"]
    assert (output, type(output)) == (expected, type(expected))


def test_questions_are_answered_one_at_a_time_and_survive_a_bad_answer(loopwright, folder):
    ask = "{name: %s, type: human, question: 'How many?', output_type: int}"
    write(folder, {"w.yaml": f"{{type: parallel, agents: [{ask % 'a'}, {ask % 'b'}]}}"})
    a, b = paused(loopwright)
    unknown = loopwright("resume", "r", "--answer", f"{a[:-1]}=1")
    assert (unknown.code, f"Did you mean '{a}'" in unknown.err) == (2, True)
    half = loopwright("resume", "r", "--json", "--answer", f"{a}=many", "--answer", f"{b}=2")
    assert (half.code, [pending["id"] for pending in half.json["pending"]]) == (2, [a])
    assert loopwright("resume", "r", "--answer", f"{a}=1").json == {"a": 1, "b": 2}
