"""`as_agent` with the real google-adk. One process runs every scenario of tests/support/adk_scenarios.py."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = re.findall(r"^@program\ndef (\w+)", (ROOT / "tests/support/adk_programs.py").read_text("utf-8"), re.M)
FILE_IN_DOCS = re.compile(r"<!-- file: (\S+\.py) -->\n```python\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def saw(tmp_path_factory):
    if not (python := os.environ.get("LOOPWRIGHT_TEST_ADK_PYTHON")):
        pytest.skip("set LOOPWRIGHT_TEST_ADK_PYTHON to a Python that has google-adk and our dependencies")
    folder = tmp_path_factory.mktemp("adk")
    for name, code in FILE_IN_DOCS.findall((ROOT / "docs/frameworks.md").read_text("utf-8")):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(code, "utf-8")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "GOOGLE_"))}
    environment |= {"PYTHONPATH": str(ROOT), "GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:9"}
    command = [python, "-m", "tests.support.adk_scenarios"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads((folder / "outcomes.json").read_text("utf-8"))

    def saw(name):
        assert "error" not in outcomes[name], outcomes[name]["error"]
        return outcomes[name]["saw"]

    return saw


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_asks_the_same_and_ends_the_same(saw, name):
    runs = saw(name)
    assert runs["plain"] == runs["adk"]
    assert runs["stored"] == runs["adk"]
    assert runs["model_calls"] == sum(map(len, runs["adk"]["requests"].values())) > 0


def test_a_killed_run_repeats_no_finished_sub_agent(saw):
    status, resumed, whole = saw("killed").values()
    assert status == -signal.SIGKILL
    assert resumed["askers"] == ["critic", "writer", "critic", "editor"]
    assert resumed["requests"] == {
        name: whole["requests"][name][-len(own) :] for name, own in resumed["requests"].items()
    }
    assert resumed["state"] == whole["state"]
    assert resumed["calls"] == sum(map(len, whole["requests"].values()))


def test_a_root_loop_takes_our_conditions_and_accumulators(saw):
    run = saw("our_condition_on_the_root")
    assert (run["ended"], run["iterations"]) == (["completed", "plateau", '{"score": 7}'], 4)
    assert run["keys"] == ["draft", "grade"]


def test_an_inner_loop_takes_our_guards(saw):
    run = saw("our_guard_on_an_inner_loop")
    assert (run["askers"], run["loop"], run["ended"][2]) == (["writer", "writer", "editor"], "budget", "final")


@pytest.mark.parametrize(("limit", "calls"), [("model_calls", 3), ("tokens", 4), ("tool_calls", 3), ("usd", 4)])
def test_a_budget_stops_an_agent_inside_an_agent_tool(saw, limit, calls):
    run = saw("budgets")[limit]
    assert run["ended"][:2] == ["stopped", "budget"]
    assert (len(run["askers"]), run["calls"], run["tokens"]) == (calls, calls, calls * 110)


def test_a_stopped_run_goes_on_with_a_larger_budget(saw):
    run = saw("stopped_and_resumed")
    assert (run["first"], run["ended"][0], run["askers"], run["calls"]) == ("stopped", "completed", ["writer"] * 4, 4)
    assert run["history"] == sorted(set(run["history"]))  # it grows across the checkpoint too


def test_text_is_streamed_unless_a_callback_would_see_the_fragments(saw):
    assert saw("streamed") == [["steps/plain", "one"], ["steps/plain", "two"], ["steps/watched", "three four"]]


def test_a_timeout_cancels_the_model_and_toolsets_close_once(saw):
    assert saw("cancelled") == ["gave up", "model cancelled", "toolset closed"]


def test_invocations_at_once_keep_their_histories_apart(saw):
    assert saw("many_at_once") == {"heard": [["x", 2], ["y", 2]], "output": ["B", "B"], "state": {}}


def test_adks_spans_nest_in_ours(saw):
    chain = saw("spans")
    assert chain[0] == "invoke_workflow refine"
    assert chain.index("iteration refine") < chain.index("invoke_agent writer")


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("plugins", "`plugins` cannot be carried across"),
        ("unknown name", "Did you mean 'refine'"),
        ("not a loop", "until"),
        ("over", "cannot take `over`"),
        ("confirmation", "waits for an answer to adk_request_confirmation"),
        ("unseen", "include_plugins=False"),
        ("blocked", "b ended with SAFETY"),
        ("clash", "reducers"),
        ("artifacts", "Artifact service is not initialized"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(saw, case, words):
    message = saw("refusals")[case]
    assert words in message
    assert not message.startswith("no error")


def test_the_command_runs_the_files_in_the_docs(saw):
    plain, tuned = saw("from_the_docs").values()
    assert plain == [0, ["writer", "grader"] * 5 + ["editor"]]
    assert tuned == [0, ["writer", "grader"] * 2 + ["editor"]]


def test_usage_that_comes_in_a_second_response_replaces_the_estimate(saw):
    run = saw("usage_in_a_second_response")
    assert (run["calls"], run["tokens"]) == (1, 110)


def test_a_growing_history_does_not_hide_that_a_loop_is_stuck(saw):
    assert saw("stuck")["ended"][:2] == ["stopped", "stuck"]


def test_an_inner_agent_can_wait_for_approval(saw):
    run = saw("approval")
    assert (run["first"], run["ended"][2], run["askers"]) == ("paused", "published", ["critic", "critic", "publisher"])
    assert "an edit would not reach" in run["edit"]


def test_escalating_ends_our_loop_unless_it_ended_one_of_adks(saw):
    assert saw("inside_our_loop") == [[2, "exit", {}], [4, "max_iterations", {}]]
