import contextlib
import random
import re

import pytest

from loopwright import FunctionAgent, RunFailed, UsageError, load, read_data
from loopwright.core.base.errors import ExpressionError
from tests.support.command import write

DOUBLING = "".join(f"  d{n + 1}: {{type: sequential, steps: [{{use: d{n}}}, {{use: d{n}}}]}}\n" for n in range(20))
NESTED = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(110))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("#" * 1_000_001, "1,000,000 bytes", id="size"),
        pytest.param("input: " + "[" * 9000, "100 levels", id="brackets"),
        pytest.param("input:\n" + "- " * 9000, "100 levels", id="blocks"),
        pytest.param(NESTED, "100 levels", id="nested aliases"),
        pytest.param(f"a: &a {'x' * 50_000}\nb: [{'*a,' * 1100}]", "50,000 values", id="long aliases"),
        pytest.param(f"use: d20\ndefinitions:\n  d0: {{type: llm}}\n{DOUBLING}", "limit of 10,000", id="uses"),
        pytest.param(f"type: llm\nprompt: ${{{'1+' * 6000}1}}", "10,000 characters", id="expression"),
        ("type: map\nbody: {include: w.yaml}", "include itself"),
        ("use: a\ndefinitions: {a: {use: a, name: b}}", "use or include itself"),
        ("type: map\nbody: {include: ../other.yaml}", "outside the workflow's folder"),
        ("type: llm\nprompt: {include: ../other.yaml}", "outside the workflow's folder"),
        ("type: llm\nimports: [wave]", "--allow-import wave"),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load(write(tmp_path, {"flow/w.yaml": text, "other.yaml": "type: llm"}))


def evaluate(source, input=None):
    return FunctionAgent(lambda value: value, inline=True, input_mapping=f"${{{source}}}").run_sync(input).output


@pytest.mark.parametrize(
    "source",
    [
        "9 ** 999999",
        "(9 ** 20000) * (9 ** 20000)",
        "[9 ** 20000 and 1 for a in range(99999)]",
        "round(1, -10 ** 9)",
        "[[0] * 10000] * 10000",
        "'%999999999d' % 1",
        "f'{1:999999999}'",
        "('a' * 99999).replace('a', 'b' * 99999)",
        "('a' * 99999).join('b' * 99999)",
        "sum([[0] * 20] * 20000, [])",
        "[0 for a in range(9999) for b in range(9999)]",
        "[a for a in ['x' * 999999] for b in range(9999)]",
        "[a.upper() == '' for a in ['x' * 999999] for b in range(9999)]",
        "enumerate(range(4000000))",
    ],
)
def test_a_costly_expression_is_refused(source):
    with pytest.raises(RunFailed, match="too large"):
        evaluate(source)


@pytest.mark.slow
def test_ordinary_work_on_large_data_is_not():
    rows = [{"id": n, "ok": n % 2 == 0} for n in range(80_000)]
    assert evaluate("sum(row.id for row in input if row.ok) + len(input)", rows) == 39_999 * 40_000 + 80_000
    with pytest.raises(RunFailed, match="too large"):
        evaluate("[row in input for row in input]", rows)
    assert evaluate("len((input + input).replace('a', 'b').upper())", "a" * 15_000_000) == 30_000_000


SOUND = """
imports: [steps.py]
type: sequential
model: {name: "ollama:small", price: {input: 1, output: 2}}
state: {tone: dry}
definitions:
  ask: &ask {type: llm, prompt: "${state.tone}", tools: [todos, steps.py:add], retry: {times: 2}}
steps:
  - {use: ask, output_type: {type: object, properties: {a: {type: integer}}, required: [a]}}
  - {<<: *ask, name: again, timeout: 30s, rate: 5/min, memory: state}
  - include: part.yaml
  - type: loop
    body: {type: branch, select: input > 1, cases: {true: steps.py:add}}
    until: [{type: not, condition: output < 3}, {type: plateau, metric: loss}]
    accumulator: {a: {type: statistical, track: [loss]}}
    guards: [{type: budget, usd: 1.5}]
"""
ODD = ["[]", "{}", "null", "true", "-1", "0", "1.5", ".nan", ".inf", "1e999", "&a ", "*ask", "<<", "''", "[[1]]", "\t"]
ODD += [
    "{a: {b: 1}}",
    "{use: ask}",
    "{include: w.yaml}",
    "'${env.X}'",
    '"\\0"',
    '"\\U99999999"',
    "!x ",
    "\n",
    ": ",
    "“",
]


@pytest.mark.slow
def test_fuzzed_files_load_or_raise_usage_errors(tmp_path):
    path = write(tmp_path, {"w.yaml": SOUND, "part.yaml": "type: llm", "steps.py": "def add(n): return n + 1"})
    assert len(load(path).steps) == 4
    chance, pieces, loaded = random.Random(0), re.findall(r'"[^"]*"|[\w./]+(?::\w+)?|\s+|.', SOUND), 0
    words = [index for index, piece in enumerate(pieces) if piece[0].isalnum() or piece[0] == '"']
    for _ in range(ROUNDS := 150):
        damaged = list(pieces)
        for index in chance.sample(words, chance.randint(1, 3)):
            damaged[index] = chance.choice([chance.choice(ODD), pieces[chance.choice(words)]])
        path.write_text("".join(damaged), encoding="utf-8")
        try:
            loaded += bool(load(path))
        except UsageError as error:
            assert re.match(r".*\.yaml:\d+:\d+: ", str(error))
    assert 0 < loaded < ROUNDS


def test_fuzzed_tables_are_read_or_raise_usage_errors(tmp_path):
    chance, pieces, read = random.Random(0), [*',,,;\t\n\n\n"# \0', "a", "b", "1", "1,5", "1.234", "9e+999", "sep=;"], 0
    for _ in range(400):
        (tmp_path / "t.csv").write_text("".join(chance.choices(pieces, k=chance.randint(0, 14))))
        with contextlib.suppress(UsageError):
            read += bool(read_data(tmp_path / "t.csv", by_line=chance.random() < 0.5))
    assert read > 10


def test_fuzzed_expressions_give_a_value_or_our_own_error():
    chance = random.Random(0)
    atoms = ["input", "state", "loop", "x", "0", "-3", "2.5", "10**6", "'a%s'", "b'a'", "null", "1j", "[]", "(", "}"]
    forms = [f"(@ {sign} @)" for sign in ("+", "*", "**", "%", "/", "<<", "<", "in", "and", "is", "|")]
    forms += [f"{name}(@)" for name in ("len", "sum", "range", "str", "int", "sorted", "from_json", "dict", "open")]
    forms += ["@[@]", "@[@:@]", "[@, @]", "{@: @}", "[@ for x in @]", "@.a", "@.join(@)", "@.replace(@, @)", "not @"]
    forms += ["round(@, @)", 'f"{@:9}"', "(@ if @ else @)", "[x for x, x.a in @]", "max(@, key=@)", "@.__class__"]

    def grown(depth):
        return re.sub("@", lambda _: grown(depth - 1), chance.choice(forms)) if depth else chance.choice(atoms)

    outcomes = set()
    for _ in range(300):
        try:
            evaluate(grown(chance.randint(1, 2)), {"a": [1, 2]})
            outcomes.add("value")
        except RunFailed as failure:
            outcomes.add(type(failure.__cause__))
        except ValueError as refusal:
            outcomes.add(type(refusal.errors()[0]["ctx"]["error"]))
    assert outcomes == {"value", ExpressionError}
