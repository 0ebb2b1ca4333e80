import random
import re

import pytest

from loopwright import UsageError
from loopwright.declarative import load
from tests.support.command import write

MANY = """
    type: loop
    modle: x
    model: gpt
    state: [1]
    body:
      type: sequential
      steps:
        - steps.py:ad
        - step.py:add
        - steps:add
        - {type: LlmAgent}
        - {type: llm, promt: hi, instructions: "${stat.x}"}
        - {type: function, cal: steps.py:add}
        - {typ: function}
        - {call: steps.py:add}
        - {type: function, call: steps.py:add, retry: {time: 3}, timeout: -1}
        - !!python/object/apply:os.getcwd []
        - {type: branch, select: input, cases: {true: {type: map}}}
        - steps.py:needs_three
    until:
      - {type: llm, prompt: ok, instructions: x}
      - output <
    whlie: input
    accumulator:
      a: {type: best, mode: mx}
      b: last
    max_iterations: lots
    max_iterations: 3
"""
STEPS = "def add(n): return n + 1\ndef needs_three(a, b, c): pass"


def mistakes(path):
    with pytest.raises(UsageError) as refusal:
        load(path)
    return re.findall(rf"(?m)^{re.escape(str(path))}:(\d+:\d+): (.*)$", str(refusal.value))


def test_all_mistakes_are_reported_at_once_each_at_its_place(tmp_path):
    expected = {
        "2:1": "Did you mean 'model'?",
        "3:8": "is not a model",
        "4:8": "state: this should be a mapping",
        "8:7": "Did you mean 'add'?",
        "9:7": "Did you mean 'steps.py'?",
        "10:7": "Did you mean 'steps.py:add'?",
        "11:14": "Did you mean 'llm'?",
        "12:19": "Did you mean 'prompt'?",
        "12:44": "'stat' is not defined",
        "13:24": "Did you mean 'call'?",
        "14:8": "Did you mean 'type'?",
        "15:7": "needs a `type`",
        "16:52": "Did you mean 'times'?",
        "16:71": "timeout: this should be greater than 0",
        "17:7": "!!python/object/apply:os.getcwd is not allowed",
        "18:51": "`map` needs the key 'body'",
        "19:7": "nothing fills 'c'",
        "21:29": "unknown key 'instructions' in `llm`",
        "22:5": "not a valid expression",
        "23:1": "Did you mean 'while'?",
        "25:25": "Did you mean 'max'?",
        "26:6": "Did you mean {type: last}?",
        "27:17": "not 'lots'",
        "28:1": "also on line 27",
    }
    found = mistakes(write(tmp_path, {"w.yaml": MANY, "steps.py": STEPS}))
    assert [place for place, _ in found] == list(expected)
    for place, message in found:
        assert expected[place] in message


def test_a_misspelt_key_an_unknown_tool_and_a_bad_expression(tmp_path):
    text = "type: llm\ninstrucions: hi\ntools: [steps.py:ad, serch, {call: steps.py:add, nam: x}]\nprompt: ${1 +}"
    found = mistakes(write(tmp_path, {"w.yaml": text, "steps.py": STEPS}))
    assert [place for place, _ in found] == ["2:1", "3:9", "3:22", "3:50", "4:9"]
    assert "'serch'" in found[2][1]
    assert "Did you mean 'name'?" in found[3][1]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("", "1:1", "a mapping with a `type`"),
        ("- a", "1:1", "a mapping with a `type`"),
        ("type: llm\nprompt: Note: this", "2:13", "not valid YAML"),
        ("type: llm\n---\ntype: llm", "3:1", "single document"),
        ("type: llm\nprompt: a\x00", "2:10", "control character"),
        ("type: llm\nprompt: !include ../secret.txt", "2:9", "!include is not allowed"),
        ("type: llm\ninput: {[a]: 1}", "2:9", "a key cannot be"),
        ("type: llm\ninput: &a [*a]", "2:8", "alias of itself"),
        ("type: llm\n<<: 1", "2:5", "takes an alias"),
        ("type: llm\n3: x", "2:1", "unknown key '3'"),
        ("type: [llm]", "1:7", "unknown type"),
        ("type: map\nbody: {type: llm, input: 1}", "2:19", "top of the file"),
        pytest.param("[" * 2000, "1:101", "nested too deeply", id="deep"),
        pytest.param(BOMB, "", "repeat too much", id="aliases"),
    ],
)
def test_a_malformed_file(tmp_path, text, place, message):
    [found] = mistakes(write(tmp_path, {"w.yaml": text}))
    assert found[0].startswith(place)
    assert message in found[1]


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "w.yaml").write_bytes("type: llm\nprompt: café au lait".encode("latin-1"))
    with pytest.raises(UsageError, match=r"w\.yaml:2: .*Save it as UTF-8"):
        load(tmp_path / "w.yaml")


def test_damaged_files_raise_only_usage_errors(tmp_path):
    chance, pieces = random.Random(0), re.findall(r"[\w.]+|\s+|.", MANY)
    extras = ["[]", "{}", "null", "true", "1.5", ".nan", "&a ", "*a", "<<", "''", "[[1]]", "{a: {b: 1}}"]
    words = [index for index, piece in enumerate(pieces) if piece[0].isalnum()]
    for _ in range(50):
        damaged = list(pieces)
        for index in chance.sample(words, 4):
            damaged[index] = chance.choice([chance.choice(extras), pieces[chance.choice(words)]])
        assert mistakes(write(tmp_path, {"w.yaml": "".join(damaged), "steps.py": STEPS}))
