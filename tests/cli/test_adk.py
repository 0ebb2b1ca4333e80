"""Google ADK's files, in the respects that need no ADK to compare with."""

import json

import jsonschema
import pytest
import yaml

from loopwright import RunFailed, SequentialAgent, UsageError, load
from loopwright.testing import ScriptedModel, call
from tests.support.adk_cases import CASES, Case, flow, llm, use, write_case
from tests.support.adk_model import CaseModel
from tests.support.command import write
from tests.support.model_server import ModelServer, http_error

AGENT = "name: a\ninstruction: Work.\n"


def refusal(folder, files, **options):
    with pytest.raises(UsageError) as raised:
        load(write(folder / "app", files), **options)
    return str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["refine", "nested_exit", "fan_out", "functions", "agents_as_tools", "delegation"])
def test_a_run_resumes_after_any_request_fails(folder, name):
    file, state = write_case(folder / "app", CASES[name]), CASES[name].state
    whole = CaseModel(file.parent)
    expected = load(file, override_model=whole).run_sync("Begin.", state=state)
    for number in range(len(whole.requests)):
        model, options = CaseModel(file.parent, fail_at=number), {"store": "runs.db", "run_id": f"r{number}"}
        with pytest.raises(RunFailed, match="the line dropped") as failure:
            load(file, override_model=model).run_sync("Begin.", state=state, **options)
        assert isinstance(failure.value.result.output, str | None)
        result = load(file, override_model=model).resume_sync(**options)
        assert (result.output, result.state) == (expected.output, expected.state)
        assert result.usage.tool_calls == expected.usage.tool_calls
        assert sorted(map(json.dumps, model.requests)) == sorted(map(json.dumps, whole.requests))


@pytest.mark.slow
def test_an_endless_loop_stops_at_adks_limit_and_goes_on_once_converted(folder, loopwright):
    replies = {"a": [*map(str, range(501)), use("exit_loop")]}
    file = write_case(
        folder / "app", Case(flow("Loop", "on", llm("a", tools=["exit_loop"], include_contents="none")), {})
    )
    model = ScriptedModel([*replies["a"][:-1], call("exit_loop")])
    stopped = load(file, override_model=model).run_sync("Begin.", store="runs.db")
    assert (stopped.status, stopped.stop_reason, stopped.output) == ("stopped", "budget", "499")
    raised = loopwright("convert", str(file)).out.replace("model_calls: 500", "model_calls: 600")
    ours = load(write(file.parent, {"ours.yaml": raised}), override_model=model)
    done = ours.resume_sync(stopped.run_id, store="runs.db")
    assert (done.status, done.stop_reason, done.iterations, done.output) == ("completed", "exit", 502, "500")


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("before_model_callbacks: [{name: app.x.y}]", "3:1", "'before_model_callbacks' cannot be carried over"),
        ("after_agent_callbacks: [{name: app.x.y}]", "3:1", "'after_agent_callbacks' cannot be carried over"),
        ("outputkey: x", "3:1", "Did you mean 'output_key'?"),
        ("planner: {name: x}", "3:1", "'planner' is unknown here, or cannot be carried over"),
        ("agent_class: Workflow", "3:14", "the class 'Workflow' cannot be carried over"),
        ("agent_class: LoopAgent", "2:1", "'instruction' is unknown here"),
        ("model: claude-x@2025", "3:8", "--override-model"),
        ("model_code: {name: app.x.y}", "3:1", "'model_code' cannot be carried over"),
        ("generate_content_config: {top_k: 3}", "3:27", "'top_k' cannot be carried over"),
        ("generate_content_config: {safetySettings: []}", "3:27", "'safetySettings' cannot be carried over"),
        ("generate_content_config: {candidate_count: 2}", "3:44", "candidate_count: this should be 1"),
        ("include_contents: all", "3:19", "'default' or 'none'"),
        ("tools: [{name: google_search}]", "3:16", "the tool 'google_search' cannot be carried over"),
        ("tools: [{name: google.adk.tools.McpToolset, args: {a: 1}}]", "3:16", "'McpToolset' cannot be carried over"),
        ("tools: [{name: app.code.work, args: {a: 1}}]", "3:16", "`args` of app.code.work cannot be carried over"),
        ("tools: [{name: app.code.wrok}]", "3:16", "Did you mean 'work'?"),
        ("tools: [{name: app.cod.work}]", "3:16", "Did you mean 'code.py'?"),
        ("tools: [{name: app.code.Thing}]", "3:16", "only functions are carried over"),
        ("tools: [{name: app.code.work}, {name: app.code.work}]", "1:1", "two tools or sub-agents are named 'work'"),
        ("tools: [{name: shutil.which}]", "3:16", "--allow-import shutil"),
        ("tools: [{name: AgentTool}]", "3:9", "needs the key 'agent'"),
        ("tools: [exit_loop]", "3:9", "this should be a mapping"),
        ("output_schema: {name: app.code.Thing}", "3:23", "not a type that JSON can carry"),
        ("sub_agents: [{code: app.code.agent}]", "3:15", "'code' cannot be carried over"),
        ("sub_agents: [{config_path: root_agent.yaml}]", "3:28", "would contain itself"),
        ("sub_agents: [{config_path: root_agnet.yaml}]", "3:28", "Did you mean 'root_agent.yaml'?"),
        ("sub_agents: [{config_path: ../count.yaml}]", "3:28", "outside this file's folder"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(folder, text, place, words):
    message = refusal(folder, {"root_agent.yaml": AGENT + text, "code.py": "def work(): ...\nclass Thing: ..."})
    assert f"root_agent.yaml:{place}: " in message
    assert words in message


def test_the_mistakes_of_all_files_are_reported_together(folder):
    files = {
        "root_agent.yaml": AGENT + "bogus: 1\nsub_agents: [{config_path: b.yaml}, {config_path: sub/c.yaml}]",
        "b.yaml": "name: b\ninstruction: Read {artifact.notes}.",
        "sub/c.yaml": "name: [",
    }
    message = refusal(folder, files)
    assert all(words in message for words in ("root_agent.yaml:3:1", "b.yaml:2:14: {artifact.notes}", "c.yaml:1:"))


@pytest.mark.slow
def test_files_that_multiply_are_refused(folder):
    text = "{{agent_class: LoopAgent, name: a, sub_agents: [{{config_path: {0}.yaml}}, {{config_path: {0}.yaml}}]}}"
    assert "1,000 agents" in refusal(folder, {f"{n}.yaml": text.format(n + 1) for n in range(25)})


def test_an_installed_tool_needs_allowing(folder):
    file = write(folder / "app", {"root_agent.yaml": AGENT + "tools: [{name: textwrap.dedent}]"})
    model = ScriptedModel([call("dedent", text="  x"), "Done."])
    load(file, allow_import=["textwrap"], override_model=model).run_sync("Go.")
    assert model.requests[1].messages[-1].results[0].content == '{"result": "x"}'


@pytest.mark.parametrize("line", ["tool_context.save_artifact('a')", "tool_context.actions.end_of_agent = True"])
def test_a_part_of_tool_context_that_is_missing_fails_by_name(folder, line):
    files = {"root_agent.yaml": AGENT + "tools: [{name: app.t.f}]", "t.py": f"def f(tool_context):\n    {line}"}
    with pytest.raises(RunFailed, match=r"save_artifact|end_of_agent"):
        load(write(folder / "app", files), override_model=ScriptedModel([call("f")])).run_sync("Go.")


def test_a_models_mistakes_go_back_to_it(folder):
    file = write_case(folder / "app", Case(llm("a", "Work.", llm("b"), tools=["count"]), {}))
    model = ScriptedModel([[call("cuont"), call("count"), call("transfer_to_agent", agent_name="c")], "Sorry."])
    assert load(file, override_model=model).run_sync("Go.").output == "Sorry."
    told = [json.loads(result.content)["error"] for result in model.requests[1].messages[-1].results]
    assert all(words in error for words, error in zip(["mean 'count'", "by: Field", "one of b"], told, strict=True))


def test_branches_that_write_one_key_fail_the_run(folder):
    file = write_case(
        folder / "app", Case(flow("Parallel", "p", llm("a", output_key="k"), llm("b", output_key="k")), {})
    )
    with pytest.raises(RunFailed, match=r"both wrote state\['k'\]"):
        load(file, override_model=ScriptedModel(["1", "2"])).run_sync("Go.")


def test_an_imported_workflow_is_a_step_like_any_other(folder):
    agent = load(write(folder / "app", {"root_agent.yaml": AGENT + "static_instruction: Be {brief} ${x}."}))
    model = ScriptedModel(["hello"])
    agent = SequentialAgent([str.strip, agent, str.upper])
    assert agent.run_sync(" hi ", model=model).output == "HELLO"
    assert model.requests[0].messages[0].text == "hi"
    assert model.requests[0].instructions.startswith("Be {brief} ${x}.\n\nWork.")


def test_a_converted_file_takes_our_options(folder, loopwright):
    file = write_case(folder / "app", Case(flow("Sequential", "s", llm("a", "A.", llm("b"), tools=["count"])), {}))
    data = yaml.safe_load(loopwright("convert", str(file)).out)
    (first,) = data["steps"]
    first["tools"][0]["needs_approval"], first["sub_agents"][0]["retry"] = True, 1
    hand = [call("transfer_to_agent", agent_name=name) for name in "ba"]
    model = ScriptedModel([call("count", by=1), hand[0], ConnectionError(), hand[1], "Done."])
    agent = load(write(file.parent, {"ours.yaml": json.dumps(data)}), override_model=model)
    paused = agent.run_sync("Go.", store="runs.db")
    done = agent.resume_sync(paused.run_id, store="runs.db", answers={paused.pending[0].id: {"by": 7}})
    assert (done.output, done.state) == ("Done.", {"count": 7})
    data["steps"].append({"type": "llm"})
    assert "only adk_* agents share a conversation" in refusal(folder, {"ours.yaml": json.dumps(data)})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("gemini-2.5-flash", "gemini:gemini-2.5-flash"),
        ("gpt-4o", "openai:gpt-4o"),
        ("ollama_chat/qwen3:4b", "ollama:qwen3:4b"),
        ("openrouter/a/b", "openrouter:a/b"),
    ],
)
def test_convert_names_models_our_way(folder, loopwright, theirs, ours):
    file = write(folder, {"root_agent.yaml": f"{AGENT}model: {theirs}\ndescription: '1e3'"})
    converted = loopwright("convert", str(file)).out
    assert yaml.safe_load(converted)["model"] == ours
    assert load(write(folder, {"ours.yaml": converted})).description == "1e3"


def test_convert_loses_nothing(folder, loopwright):
    file = str(write_case(folder / "app", CASES["functions"]))
    before = (folder / "app/root_agent.yaml").read_text()
    for arguments, words in [
        ([file, "-o", file], "cannot write"),
        ([file, "-o", "elsewhere.yaml"], "write it to that folder"),
        (["count.yaml"], "not one of ADK's files"),
    ]:
        outcome = loopwright("convert", *arguments)
        assert (outcome.code, words in outcome.err) == (2, True)
    assert (folder / "app/root_agent.yaml").read_text() == before
    assert not (folder / "elsewhere.yaml").exists()


OURS = (
    "{type: sequential, steps: [{type: llm, name: a, model: 'anthropic:x'}, {type: llm, name: b, model: 'openai:y'}]}"
)


@pytest.mark.slow
@pytest.mark.parametrize("is_ours", [False, True])
def test_override_model_replaces_every_model_and_is_remembered(folder, loopwright, monkeypatch, is_ours):
    root = flow("Sequential", "sequential", llm("a", model="anthropic/x"), llm("b", model="no-such-model"))
    file = write(folder, {"ours.yaml": OURS}) if is_ours else write_case(folder / "app", Case(root, {}))
    with ModelServer(["one", http_error(400), "two", "three"]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        failed = loopwright("run", str(file), "--input", "Go.", "--run-id", "r", "--override-model", "openai:mine")
        assert failed.code == 1
        assert loopwright("resume", "r")[:2] == (0, "two\n")
        assert loopwright("fork", "r", "--at", "sequential/b")[:2] == (0, "three\n")
    assert [request.body["model"] for request in server.requests] == ["mine"] * 4


@pytest.mark.parametrize("command", ["validate", "graph"])
def test_a_file_that_needs_override_model_can_be_checked_with_it(folder, loopwright, command):
    file = str(write_case(folder / "app", Case(llm("b", model="no-such-model"), {})))
    assert (loopwright(command, file).code, loopwright(command, file, "--override-model", "ollama:m").code) == (2, 0)
    assert "PROVIDER:NAME" in loopwright(command, file, "--override-model", "nowhere").err


def test_convert_with_override_model_names_only_that(folder, loopwright):
    file = write_case(folder / "app", CASES["delegation"])
    converted = loopwright("convert", str(file), "--override-model", "openrouter:a/b").out
    assert [line for line in converted.splitlines() if "model:" in line] == ["model: openrouter:a/b"]
    assert loopwright("convert", str(file), "--override-model", "nowhere").code == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["functions", "agents_as_tools", "delegation"])
def test_both_forms_validate_and_draw_without_running_code(folder, loopwright, name):
    theirs = write_case(folder / "app", CASES[name])
    ours = write(theirs.parent, {"ours.yaml": loopwright("convert", str(theirs)).out})
    jsonschema.validate(yaml.safe_load(ours.read_text()), loopwright("schema").json)
    write(theirs.parent, {"words.py": "raise SystemExit('it was imported')"})
    for file in (theirs, ours):
        assert loopwright("validate", str(file), "--no-code", "--state", "topic=x").code == 0
        assert "it was imported" in loopwright("validate", str(file)).err
    assert loopwright("graph", str(theirs), "--no-code").out == loopwright("graph", str(ours), "--no-code").out != ""


@pytest.mark.parametrize(
    "text",
    ["1e3", "no", "null", " a\n\tb \n\n", "\ta\nb", "a\r\nb\x85\u2028", "\u201cq\u201d", "${env.HOME} $${x} # y: z"],
)
def test_an_instruction_reaches_the_model_as_it_was_written(folder, text):
    file = write(folder, {"root_agent.yaml": json.dumps({"name": "a", "instruction": text})})
    model = ScriptedModel(["Read."])
    load(file, override_model=model).run_sync("Go.")
    assert model.requests[0].instructions == f"{text}\n\nYou are the agent called a."
