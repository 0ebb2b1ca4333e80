import re
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from loopwright import read_data
from tests.support.command import write

ROOT = Path(__file__).parents[2]
FLOW = """
    name: flow
    type: sequential
    imports: [noisy.py]
    steps:
      - noisy.py:step
      - {type: own, size: 2}
      - type: loop
        body: {type: llm, name: 'say "hi"', tools: [todos, noisy.py:step], output_type: noisy.py:Shape}
        until: [output == 1, noisy.py:step]
        accumulator: noisy.py:last
      - {type: branch, select: input, cases: {a: noisy.py:step}, default: {type: human, question: Why}}
"""
NOISY = """
    from loopwright import BaseAgent, register
    from loopwright.accumulators import Last
    open("imported", "w").close()
    Shape, last = int, Last()
    def step(value): return value
    @register
    class Own(BaseAgent):
        size: int
        async def execute(self, input, ctx): return input
"""


def test_the_starter_is_valid_runs_and_is_never_written_over(loopwright, folder):
    assert loopwright("init", "new").code == 0
    assert loopwright("validate", "new/workflow.yaml") == (0, "new/workflow.yaml is valid.\n", "")
    assert loopwright("run", "new/workflow.yaml", "--state", "of=9", "--no-store").out == "3.0\n"
    Draft7Validator(read_data("new/workflow.schema.json")).validate(read_data("new/workflow.yaml"))
    code, _, err = loopwright("init")
    assert (code, "steps.py exists" in err, (folder / "workflow.yaml").exists()) == (2, True, False)


def test_no_code_imports_nothing_and_still_finds_mistakes(loopwright, folder):
    write(folder, {"w.yaml": FLOW, "bad.yaml": FLOW.replace(":last", ":lst") + "    retri: 1", "noisy.py": NOISY})
    write(folder, {"installed.yaml": "{type: function, call: 'tabnanny:check'}"})
    code, out, err = loopwright("validate", "w.yaml", "--no-code")
    assert (code, "1 warning" in out, "'own' is not checked" in err) == (0, True, True)
    code, _, err = loopwright("validate", "bad.yaml", "--no-code")
    assert (code, "Did you mean 'last'" in err, "Did you mean 'retry'" in err) == (2, True, True)
    assert loopwright("validate", "installed.yaml", "--no-code").code == 2
    assert loopwright("validate", "installed.yaml", "--no-code", "--allow-import", "tabnanny").code == 0
    assert not (folder / "imported").exists() and "tabnanny" not in sys.modules
    assert loopwright("validate", "w.yaml") == (0, "w.yaml is valid.\n", "")
    assert (folder / "imported").exists()


def test_validate_needs_no_secret_and_run_does(loopwright, folder):
    write(folder, {"w.yaml": "type: llm\nmodel: {name: 'ollama:a', api_key: '${env.ABSENT_KEY}'}"})
    code, _, err = loopwright("validate", "w.yaml")
    assert (code, "warning: the environment variable ABSENT_KEY" in err) == (0, True)
    assert loopwright("run", "w.yaml").code == 2


def test_state_given_on_the_command_line_counts_as_written(loopwright, folder):
    write(folder, {"w.yaml": "type: human\nquestion: ${state.who}?"})
    assert [loopwright(command, "w.yaml").code for command in ("validate", "run")] == [2, 2]
    assert loopwright("validate", "w.yaml", "--state", "who=Ada").code == 0
    assert loopwright("run", "w.yaml", "--state", "who=Ada", "--run-id", "r").code == 4
    assert loopwright("resume", "r").code == 4


def test_graph_draws_a_tree_and_mermaid(loopwright, folder):
    write(folder, {"w.yaml": FLOW, "noisy.py": NOISY})
    assert loopwright("graph", "w.yaml").out.splitlines() == [
        "flow (sequential)",
        "├── step (function)",
        "├── own (own)",
        "├── loop (loop; until: any(output == 1, step))",
        '│   └── say "hi" (llm)',
        "│       ├── tool: todos (toolset)",
        "│       └── tool: step (tool)",
        "└── branch (branch; select: input)",
        "    ├── a: step (function)",
        "    └── default: human (human)",
    ]
    chart = loopwright("graph", "w.yaml", "--format", "mermaid").out
    assert chart.startswith("flowchart TD\n") and 'n4["say #34;hi#34; (llm)"]' in chart
    assert re.findall(r"(n\d+) --> (n\d+)", chart) == [("n1", "n2"), ("n2", "n3"), ("n3", "n7")]
    assert chart.count("subgraph") == len(re.findall(r"(?m)^ *end$", chart)) == 4


@pytest.fixture
def schema(loopwright):
    return Draft7Validator(loopwright("schema").json)


@pytest.mark.slow
def test_every_example_fits_the_printed_schema(schema):
    Draft7Validator.check_schema(schema.schema)
    examples = [yaml.safe_load(file.read_text("utf-8")) for file in ROOT.glob("examples/*/workflow.yaml")]
    assert len(examples) >= 3
    blocks = re.findall(r"(?s)<!-- file: \w+\.yaml -->\n```yaml\n(.*?)```", (ROOT / "docs/yaml.md").read_text("utf-8"))
    for example in [*examples, *(yaml.safe_load(block) for block in blocks if "imports:" not in block)]:
        schema.validate(example)


def test_the_schema_refuses_mistakes_at_any_depth(schema):
    for wrong in (
        "{type: lop}",
        "{type: loop}",
        "{type: map, body: {type: llm, promt: x}}",
        "{type: map, body: {type: llm, input: x}}",
        "{type: loop, body: a, until: [{type: fixed, iterations: many}]}",
        "{type: loop, body: a, accumulator: {a: {type: best, by: x, mode: most}}}",
        "{type: llm, tools: [{type: files, rot: x}]}",
        "{type: llm, model: {name: a, price: {input: 1}}}",
    ):
        assert not schema.is_valid(yaml.safe_load(wrong)), wrong


def test_the_schema_takes_in_registered_types(loopwright, folder, schema):
    write(folder, {"w.yaml": FLOW, "noisy.py": NOISY})
    assert Draft7Validator(loopwright("schema", "--import", "noisy.py").json).is_valid(read_data("w.yaml"))
    assert not schema.is_valid(read_data("w.yaml"))


def test_a_table_as_the_input(loopwright, folder):
    write(folder, {"w.yaml": "{type: function, call: 'same.py:same'}", "same.py": "def same(x): return x"})
    write(folder, {"t.csv": "a;b\nx;1,234\n"})
    assert loopwright("run", "w.yaml", "--input-file", "t.csv").code == 2
    assert loopwright("run", "w.yaml", "--input-file", "t.csv", "--decimal", ",").json == [{"a": "x", "b": 1.234}]
