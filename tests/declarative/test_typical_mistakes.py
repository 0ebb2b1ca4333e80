import pytest

from loopwright import UsageError, load
from tests.support.command import write

STEPS = "def add(n): return n + 1\ndef three(a, b, c): pass\ndef nothing(): pass"
START = "name: flow\ntype: sequential\nsteps:\n  - type: llm\n    output_key: draft\n"
LOOP = "  - type: loop\n    body: steps.py:add\n"

TYPICAL = {  # the text after START, whose last line is the wrong one; the column; the hint
    "misspelt key": ("    promt: hi", 5, "Did you mean 'prompt'?"),
    "key in capitals": ("    PROMPT: hi", 5, "Did you mean 'prompt'?"),
    "misspelt type": ("  - type: paralel", 11, "Did you mean 'parallel'?"),
    "class name as type": ("  - type: LoopAgent", 11, "Did you mean 'loop'?"),
    "no type": ("  - prompt: hi", 5, "needs a `type`"),
    "missing key": ("  - type: function", 5, "needs the key 'call'"),
    "misspelt tool": ("    tools: [web_serch]", 13, "Did you mean 'web_search'?"),
    "tools not in a list": ("    tools: files", 12, "should be a list"),
    "misspelt function": ("  - steps.py:ad", 5, "Did you mean 'add'?"),
    "misspelt file": ("  - step.py:add", 5, "Did you mean 'steps.py'?"),
    "module for file": ("  - steps:add", 5, "Did you mean 'steps.py:add'?"),
    "duplicate key": ("    output_key: other", 5, "also on line 5"),
    "word for number": ("    max_tokens: lots", 17, "valid integer, not 'lots'"),
    "unknown unit": ("    timeout: 3 weeks", 14, "use ms, s, min, h or d"),
    "misspelt choice": ("    memory: stat", 13, "Did you mean 'state'?"),
    "model without provider": ("    model: gpt-5", 12, "provider:NAME"),
    "= for ==": (LOOP + "    until: output = 3", 12, "Did you mean `==`?"),
    "&& for and": (LOOP + "    until: output > 3 && input < 9", 12, "`and`"),
    "bare name": (LOOP + "    until: loss < 3", 12, "output.loss"),
    "list as body": ("  - type: loop\n    body: [steps.py:add]", 11, "type: sequential"),
    "step's signature": ("  - steps.py:three", 5, "nothing fills 'c'"),
    "condition's signature": (LOOP + "    until: steps.py:nothing", 12, "called as nothing(loop)"),
    "hook's signature": ("    before_tool: steps.py:add", 18, "called as add(name, arguments)"),
    "unwritten state": ("  - type: llm\n    prompt: Mend ${state.drafts}", 13, "Did you mean 'draft'?"),
    "tab": ("\tprompt: hi", 1, "Use spaces"),
    "special space": ("\u00a0\u00a0\u00a0\u00a0prompt: hi", 1, "Use plain spaces"),
    "template in braces": ("  - {type: llm, prompt: Mend ${input}}", 30, "put `${…}` in quotes"),
    "colon in prompt": ("    prompt: Answer this: ${input}", 24, "needs quotes"),
    "curly quotes in expression": (LOOP + "    until: output == “done”", 12, "straight"),
    "curly quotes around colon": ("    prompt: “Note: this”", 13, "straight"),
    "open quote": ('    prompt: "hi', 13, "never closed"),
    "text after quote": ('    prompt: "Hi" she said', 13, "quote the whole text"),
    "no space after colon": ("  - {type: llm, prompt:hi}", 17, "space after the colon"),
    "indentation": ("   prompt: hi", 4, "indented like its siblings"),
    "open template": ("    prompt: Mend ${input", 13, "never closed"),
    "secret in prompt": ("    prompt: Use ${env.KEY}", 13, "would be stored"),
    "misspelt schema keyword": ("    output_type: {type: object, requird: [a]}", 18, "Did you mean 'required'?"),
    "Python type in schema": ("    output_type: {type: str}", 18, "Did you mean 'string'?"),
    "decimal comma in braces": ("    settings: {top_p: 0,5}", 25, "as 0.5"),
    "comma in braces": ("  - {type: llm, prompt: Be brief, please}", 35, "has a comma"),
    "thousands point": ("    max_tokens: 2.000", 17, "digits alone"),
    "count as condition": (LOOP + "    until: 5", 12, "{type: fixed"),
    "empty item": ("  -", 4, "this item is empty"),
    "key that needs another": (LOOP + "    batch_size: 2", 5, "need `over`"),
    "keys that clash": (LOOP + "    until: output > 3\n    while: {type: convergence}", 5, "belongs under `until`"),
    "one name twice": ("  - {type: llm, name: a}\n  - {type: llm, name: a}", 5, "its own name"),
    "function as exception": ("    retry: {times: 1, on: steps.py:add}", 27, "exception classes"),
    "unknown definition": ("  - use: critic", 10, "under `definitions`"),
}


@pytest.mark.parametrize(("text", "column", "advice"), TYPICAL.values(), ids=TYPICAL)
def test_a_typical_mistake_gives_its_place_its_line_and_a_hint(tmp_path, text, column, advice):
    lines = (START + text).split("\n")
    path = write(tmp_path, {"w.yaml": START + text + "\n", "steps.py": STEPS})
    with pytest.raises(UsageError) as refusal:
        load(path)
    message, shown, caret = str(refusal.value).split("\n")
    assert message.startswith(f"{path}:{len(lines)}:{column}: ")
    assert advice in message
    assert (shown.strip(), caret) == (lines[-1].strip(), " " * (column + 3) + "^")


def test_a_mistake_inside_hides_none_around_it(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)2:14: unknown type.*3:1: `batch_size` and `prefetch` need `over`"):
        load(write(tmp_path, {"w.yaml": "type: loop\nbody: {type: lm}\nbatch_size: 2"}))


@pytest.mark.parametrize("read", ["state.x", "state['x']", "loop.state.x"])
def test_state_must_come_from_somewhere(tmp_path, read):
    text = f'type: llm\nprompt: "${{{read}}}"\n'
    path = write(tmp_path, {"w.yaml": text})
    with pytest.raises(UsageError, match=r"2:9: prompt: nothing writes state\.x"):
        load(path)
    assert load(path, state_keys=["x"]).type == load(path, state_keys=None).type == "llm"
    assert load(write(tmp_path, {"w.yaml": text + "state: {x: 1}"})).type == "llm"


@pytest.mark.parametrize(
    ("read", "warned"),
    [("state.x", True), ("state.seen", False), ("state.get('x')", False), ("'x' in state and state.x", False)],
)
def test_state_that_python_might_write_is_a_warning(tmp_path, caplog, read, warned):
    text = f'type: function\ncall: steps.py:step\noutput_mapping: "${{{read}}}"'
    load(write(tmp_path, {"w.yaml": text, "steps.py": "def step(_, ctx): ctx.state['seen'] = 1"}))
    assert ("3:17: warning: nothing writes state.x" in caplog.text, bool(caplog.text)) == (warned, warned)


def test_curly_quotes_around_a_text_are_a_warning(tmp_path, caplog):
    assert load(write(tmp_path, {"w.yaml": "type: llm\nprompt: “Hello”"})).prompt == "“Hello”"
    assert "2:9: warning: curly quotes" in caplog.text
