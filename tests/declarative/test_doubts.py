import pytest

from loopwright import load, read_data
from tests.support.command import write

LLM, LOOP = "type: llm\n", "type: loop\nbody: {type: llm}\n"
DOUBTFUL = {  # the file, whose last line is the doubtful one; the advice
    "hash in a prompt": (LLM + "prompt: Mend bug #12", "starts a comment"),
    "template after a hash": (LLM + "prompt: Mend # ${input}", "starts a comment"),
    "braces without a dollar": (LLM + "prompt: Mend {input}", "Write ${input}"),
    "double braces": (LLM + "prompt: Mend {{ input.text }}", "Write ${input.text}"),
    "dollar without braces": (LLM + "prompt: Mend $input", "Write ${input}"),
    "bare reference": (LLM + "prompt: input.body", "write ${input.body}"),
    "template in a history": (LLM + "history: [{role: user, content: '${input}'}]", "not filled in"),
    "file as a prompt": (LLM + "instructions: ask.md", "{include: ask.md}"),
    "include in data": (LLM + "state: {style: {include: ask.md}}", "reads no file"),
    "template in data": (LOOP + "params: {of: '${input}'}", "not filled in"),
    "variable in data": (LLM + "input: ${env.HOME}", "not filled in"),
    "variable without env": (LLM + "model: {name: 'ollama:m', api_key: '${KEY}'}", "write ${env.KEY}"),
    "quoted parameter": (LOOP + "params: {rate: '0.1'}", "Drop them for a number"),
    "leading zero": (LLM + "input: {zip: 01234}", "is the number 1234"),
    "misspelt exception": (LLM + "retry: {times: 1, on: [TimeOutError]}", "Write TimeoutError"),
    "yes for true": ("type: branch\nselect: input > 3\ncases: {yes: {type: llm}}", "`true` and `false`"),
}
PLAIN = [
    LLM + "prompt: Mend it  # the first step",
    LLM + "prompt: 'Mend bug #12'",
    LLM + "prompt: |\n  Mend bug #12\n  - briefly",
    LLM + "prompt: !!str Write {input} and $input",
    LLM + "prompt: 'Reply as {\"input\": {x}}, for $5'",
    LLM + "prompt: Put ${input} in place of {input}",
    LLM + "instructions: other.md",
    LLM + "input: {zip: !!str 01234, n: 0, script: '$${x}'}",
    LLM + "retry: {times: 1, on: [TimeoutError, ReadTimeout, ConnectError, ModelError]}",
    "type: branch\nselect: input\ncases: {yes: {type: llm}}",
    "type: branch\nselect: input > 3\ncases: {true: {type: llm}}",
]


@pytest.mark.parametrize(("text", "advice"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_what_is_valid_but_seldom_meant_gets_one_warning(tmp_path, caplog, text, advice):
    path, last_line = write(tmp_path, {"w.yaml": text, "ask.md": "Be brief."}), text.count("\n") + 1
    load(path)
    [message] = caplog.messages
    assert message.startswith(f"{path}:{last_line}:") and advice in message


@pytest.mark.parametrize("text", PLAIN)
def test_what_is_plainly_meant_gets_none(tmp_path, caplog, text):
    load(write(tmp_path, {"w.yaml": text}))
    assert not caplog.messages


def test_an_item_that_is_indented_into_the_one_above(tmp_path, caplog):
    load(write(tmp_path, {"w.yaml": LOOP + "until:\n  - output > 5\n    - output > 2"}))
    assert "4:5: warning: the `- ` line below is joined" in caplog.text


@pytest.mark.parametrize("suffix", ["json", "jsonl", "yaml"])
@pytest.mark.parametrize(("text", "warned"), [('{"a": ["3"], "b": "x"}', True), ('{"zip": "90210", "n": 3}', False)])
def test_data_whose_numbers_are_all_quoted(tmp_path, caplog, suffix, text, warned):
    read_data(write(tmp_path, {f"data.{suffix}": text}))
    assert ('every number, such as "3", is in quotes' in caplog.text, bool(caplog.text)) == (warned, warned)


def test_yaml_data_that_loses_what_was_typed(tmp_path, caplog):
    assert read_data(write(tmp_path, {"data.yaml": "zip: 01234\nnote: see #12"})) == {"zip": 1234, "note": "see"}
    assert len(caplog.messages) == 2


@pytest.mark.parametrize(("key", "warned"), [("tones", True), ("tone", False), ("toner", False), ("size", False)])
def test_a_given_key_that_is_nearly_one_of_the_files(tmp_path, caplog, key, warned):
    text = LLM + "state: {tone: plain}\nprompt: ${state.tone} ${state.get('toner')}"
    load(write(tmp_path, {"w.yaml": text}), state_keys=[key])
    assert ("Did you mean 'tone'?" in caplog.text, bool(caplog.text)) == (warned, warned)
