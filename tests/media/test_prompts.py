"""Media on its way to a model."""

import dataclasses
import json

import pytest
from pydantic import BaseModel, ValidationError

from loopwright import FunctionAgent, LlmAgent, LoopAgent, Media, RunFailed, SequentialAgent, UsageError, load, tool
from loopwright.conditions import LlmJudge
from loopwright.core.base.messages import Message, Text
from loopwright.guards import Budget
from loopwright.llm import ToolCalled, needs_tools
from loopwright.testing import ScriptedModel, call
from loopwright.tools import Files
from tests.support.media import image, pdf, png

A, B = image(1), image(2)
LABEL = f"[image/png, {len(A.data)} bytes]"
YES = {"reason": "Fine.", "score": 90, "met": True}


@dataclasses.dataclass
class Pair:
    scan: Media


class Claim(BaseModel):
    scan: Media


def parts(message):
    return [part.text if isinstance(part, Text) else part for part in message.parts]


def asked(agent, value=None, **options):
    model = ScriptedModel(["ok"])
    assert agent.run_sync(value, model=model, **options).output == "ok"
    return parts(model.requests[0].messages[-1])


def told(function, **options):
    """The result of one call of `function`, as the model gets it."""
    model = ScriptedModel([call("look"), "ok"])
    looking = function if isinstance(function, FunctionAgent) else tool(function, name="look")
    LlmAgent(model, tools=[looking], **options).run_sync("Go")
    return model.requests[1].messages[-1].results[0]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (b"", "is empty"),
        (b"hello", "not a PNG"),
        ("missing.png", "Cannot read missing.png"),
        ("https://example.invalid/a.png", "not a URL"),
        (0, "not int"),
    ],
)
def test_a_bad_source_is_refused(source, problem):
    with pytest.raises(UsageError, match=problem):
        Media(source)


def test_the_size_limit():
    assert len(Media(png().ljust(20 * 2**20)).data) == 20 * 2**20
    with pytest.raises(UsageError, match="20 MiB"):
        Media(png().ljust(20 * 2**20 + 1))


@pytest.mark.parametrize(
    ("prompt", "value", "expected"),
    [
        ("${input}", A, [A]),
        ("${input}", ["Compare", "these", A, B], ["Compare\nthese", A, B]),
        ("Is ${input[0]} like ${input[1]}?", [A, B], ["Is ", A, " like ", B, "?"]),
        ("${input} ${input}", A, [A, A]),
        ("${input}", {"a": [1, A], "b": B}, ['{"a": [1, "', A, '"], "b": "', B, '"}']),
        ("See ${input}", Pair(A), ['See {"scan": "', A, '"}']),
        ("See ${input}", Claim(scan=A), ['See {"scan": "', A, '"}']),
        ("${input}", [{"role": "user", "content": ["Read", A]}], ["Read", A]),
    ],
)
def test_it_is_attached_in_its_place(prompt, value, expected):
    assert asked(LlmAgent(prompt=prompt), value) == expected


def test_a_mapping_that_builds_text_keeps_it():
    first = FunctionAgent(lambda scan: scan, output_mapping="Read ${output} aloud")
    assert asked(SequentialAgent([first, LlmAgent(prompt="${input}!")]), A) == ["Read ", A, " aloud!"]


def test_turning_it_into_text_is_warned_of(caplog):
    asked(LlmAgent(), f"Read {A}")
    told(lambda: f"Here is {A}")
    assert caplog.text.count("not through str() or an f-string") == 2


@pytest.mark.parametrize(
    ("agent", "problem"),
    [
        (LlmAgent(instructions="Match ${input}"), "`instructions` take only text"),
        (LlmAgent(history=[Message("assistant", (A,))]), "Media belongs in a user's message"),
    ],
)
def test_a_place_that_takes_only_text_refuses_it(agent, problem):
    with pytest.raises(RunFailed, match=problem):
        agent.run_sync(A, model=ScriptedModel([]))


@pytest.mark.parametrize(("instructions", "value"), [("Read.", A), ("Read ${state.scan}", "Go")])
def test_an_adk_agent_refuses_it(tmp_path, instructions, value):
    (tmp_path / "w.yaml").write_text(f"{{type: adk_llm, name: a, state: {{scan: 0}}, instructions: '{instructions}'}}")
    with pytest.raises(RunFailed, match="take only text"):
        load(tmp_path / "w.yaml").run_sync(value, state={"scan": A}, model=ScriptedModel([]))


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (lambda text: None, ["Ann: ", A, "?"]),
        (lambda text: text.replace("Ann", "X"), ["X: ", A, "?"]),
        (lambda text: "Other", ["Other", A]),
        (lambda text: ["Other", B], ["Other", B]),
    ],
)
def test_check_input_reads_text_and_loses_no_media(check, expected):
    assert asked(LlmAgent(check_input=check), ["Ann: ", A, "?"]) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"memory": "state"}, [A, B]), ({"max_history_tokens": 2500}, [A, B]), ({}, [A, B, B])],
)
def test_the_task_keeps_its_media_while_old_results_go(options, expected):
    model = ScriptedModel([call("look", n=1), call("look", n=2), "ok"])
    LlmAgent(model, tools=[tool(lambda n: B, name="look")], **options).run_sync(["Find", A])
    assert [media for message in model.requests[2].messages for media in message.media] == expected


def test_a_working_state_shows_its_media():
    shown = asked(LlmAgent(memory="state", working_state=Claim(scan=A)), "Go")
    assert shown == ['Working state:\n{"scan":"', A, '"}\n\nTask:\nGo']


def test_history_keeps_it():
    first = LlmAgent(ScriptedModel([call("look"), "ok"]), tools=[tool(lambda: B, name="look")]).run_sync(A)
    model = ScriptedModel(["ok"])
    LlmAgent(model, history=first.messages).run_sync("And?")
    assert [media for message in model.requests[0].messages for media in message.media] == [A, B]


@pytest.mark.parametrize(
    ("value", "content"), [(A, LABEL), (["Here: ", A], f"Here: {LABEL}"), ({"shot": A}, json.dumps({"shot": LABEL}))]
)
def test_a_tools_result(value, content):
    result = told(lambda: value)
    assert (result.content, result.media) == (content, (A,))


def test_an_agent_as_a_tool():
    model = ScriptedModel([call("look", input="x"), "ok"])
    LlmAgent(model, tools=[FunctionAgent(lambda text: {text: A}, name="look")]).run_sync("Go")
    assert model.requests[1].messages[-1].media == [A]


def test_cutting_or_rewriting_a_result_keeps_its_media_and_blocking_does_not():
    assert told(lambda: ["x" * 500, A, "y" * 500], max_result_chars=100).media == (A,)
    assert told(lambda: A, after_tool=lambda name, text: text.upper()).media == (A,)
    assert told(lambda: A, after_tool=lambda name, text: B).media == (B,)
    assert told(lambda: A, after_tool=lambda name, text: False).media == ()


def test_a_result_that_ends_the_loop_is_the_output():
    agent = LlmAgent(ScriptedModel([call("look")]), tools=[tool(lambda: A, name="look")], until=ToolCalled("look"))
    assert agent.run_sync("Go").output == [A]


@pytest.mark.parametrize(("seeds", "reason"), [(range(6), "answer"), ([0] * 6, "stuck")])
def test_only_the_same_picture_is_a_repeat(seeds, reason):
    shots = map(image, seeds)
    agent = LlmAgent(ScriptedModel([call("look")] * 6 + ["ok"]), tools=[tool(lambda: next(shots), name="look")])
    assert agent.run_sync("Go").stop_reason == reason


def test_the_cache_tells_contents_apart(store):
    agent = LlmAgent(ScriptedModel(["a", "b"]), cache=True)
    assert [agent.run_sync(image(seed), store=store).output for seed in (1, 2, 1)] == ["a", "b", "a"]


def test_a_budget_counts_pages_and_not_bytes():
    agent = LlmAgent(ScriptedModel(["ok"]), max_tokens=10, guards=[Budget(tokens=10_000)])
    assert agent.run_sync(Media(pdf(pages=50))).status == "stopped"
    assert agent.run_sync(image(side=1000)).output == "ok"


def test_the_complexity_gate_reads_the_text():
    assert (needs_tools(A), needs_tools(["Search the web for this logo", A])) == (False, True)


def test_a_judge_sees_the_work_and_the_question():
    model = ScriptedModel([YES])
    LoopAgent(lambda _: A, until=LlmJudge("Is it like ${loop.input}?")).run_sync(B, model=model)
    assert parts(model.requests[0].messages[0]) == ["Work:\n```\n", A, "\n```\n\nQuestion: Is it like ", B, "?"]


def test_a_typed_field_takes_only_media():
    def size(scan: Media) -> int:
        return len(scan.data)

    assert FunctionAgent(size).run_sync(A).output == len(A.data)
    with pytest.raises(ValidationError):
        Claim(scan=__file__)
    with pytest.raises(ValueError, match="only what JSON can carry"):
        tool(size)


@pytest.mark.parametrize(("name", "data"), [("a.png", png()), ("a.pdf", pdf()), ("no-suffix", png())])
def test_the_files_tool_reads_it(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    model = ScriptedModel([call("read_file", path=name), "ok"])
    LlmAgent(model, tools=[Files(tmp_path)]).run_sync("Go")
    [media] = model.requests[1].messages[-1].media
    assert (media.name, media.data) == (name, data)


@pytest.mark.parametrize("text", ["GIF89a is a signature", "A PDF starts with %PDF-1.4"])
def test_the_files_tool_reads_text_about_it_as_text(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    model = ScriptedModel([call("read_file", path="a.txt"), "ok"])
    assert LlmAgent(model, tools=[Files(tmp_path)]).run_sync("Go").turns[0].observations[0].content == text


def test_a_model_that_takes_none_is_told_of_a_tools_media(tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    model = ScriptedModel([call("read_file", path="a.png"), "ok"])
    model.media_types = ()
    assert LlmAgent(model, tools=[Files(tmp_path)]).run_sync("Go").output == "ok"
    [result] = model.requests[1].messages[-1].results
    assert result.media == ()
    assert "a.png" in result.content
    assert "not shown" in result.content.lower()
