import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from loopwright.testing import call
from tests.support.command import PATIENCE, OnTerminal, in_child
from tests.support.model_server import HANG, ModelServer, http_error, turn

needs_sandbox = pytest.mark.skipif(shutil.which("bwrap") is None, reason="needs bubblewrap")
AGENT = ("agent", "--model", "openai:scripted", "--no-web", "--run-id", "r")
TASK = "Create notes.txt"
WRITE = call("write_file", path="notes.txt", content="hello")
DIRECTLY = "Answered directly: nothing was read, run or changed"


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def offered(request):
    return {tool["function"]["name"] for tool in request.body.get("tools", ())}


def last_message(request):
    return request.body["messages"][-1]["content"]


def workflow_in(text):
    return Path(re.search(r"\S+workflow\.yaml", text)[0])


@pytest.mark.slow
@needs_sandbox
def test_works_in_its_root_with_state_for_memory(server, folder):
    (root := folder / "my ${work}: é").mkdir()
    task = TASK + " with ${state.x}"
    server.add([call("add_todo", text="write"), WRITE], call("run_command", command="wc -c notes.txt"), "5 bytes.")
    code, out, err = in_child(*AGENT, task, "--root", str(root), "--yes")
    assert (code, out, (root / "notes.txt").read_text()) == (0, "5 bytes.\n", "hello"), err
    assert "Tools on: files, shell, todos\n" in err and "browser is off: --no-web" in err
    assert re.search(r"run_command.* running.*wc -c", err) and DIRECTLY not in err
    _, state, _, result = [message["content"] for message in server.requests[-1].body["messages"]]
    assert '"files_touched":["notes.txt"]' in state and state.endswith(task)
    assert result == "Exit code 0.\n5 notes.txt"


@pytest.mark.slow
def test_a_simple_prompt_is_answered_directly_and_says_so_even_when_quiet(server):
    server.add("Paris.")
    code, out, err = in_child(*AGENT, "What is the capital of France?", "--quiet")
    assert (code, out, err.count("\n")) == (0, "Paris.\n", 1), err
    assert DIRECTLY in err and "--use-tools" in err
    assert [offered(request) for request in server.requests] == [set()]


@pytest.mark.slow
@pytest.mark.parametrize("reply", ["NEEDS_TOOLS", "Sure! I\u2019ve jotted it down.", "Done.", "It has been saved."])
def test_a_direct_reply_that_needs_tools_or_claims_work_goes_to_the_tool_loop(server, folder, loopwright, reply):
    server.add(reply, WRITE, "Noted.")
    code, out, err = loopwright(*AGENT, "Jot hello down for me", "--yes")
    assert (code, out, (folder / "notes.txt").read_text()) == (0, "Noted.\n", "hello"), err
    assert not offered(server.requests[0]) and DIRECTLY not in err
    assert last_message(server.requests[1]).endswith("Jot hello down for me")


def test_a_refused_claim_is_not_the_output_of_a_stopped_run(server, loopwright):
    server.add(turn("I have saved it.", usage=(5000, 5)))
    code, out, err = loopwright(*AGENT, "Jot hello down for me", "--budget-tokens", "4000")
    assert (code, "saved" in out, len(server.requests)) == (3, False, 1), err


@pytest.mark.slow
def test_use_tools_skips_the_gate(server):
    server.add("Paris.")
    code, out, err = in_child(*AGENT, "What is the capital of France?", "--use-tools")
    assert (code, out, DIRECTLY in err) == (0, "Paris.\n", False)
    assert "read_file" in offered(server.requests[0])


@pytest.mark.slow
def test_open_todos_are_reported_whatever_the_answer_claims(server):
    plan = [call("add_todo", text=text) for text in ("write", "check")]
    server.add(plan, WRITE, call("complete_todo", todo="write"), "All done.")
    code, out, err = in_child(*AGENT, TASK, "--quiet", "--yes")
    assert (code, out, err) == (0, "All done.\n", "Still open on the agent's to-do list: 'check'\n")


@pytest.mark.slow
@pytest.mark.parametrize("turns", [[], [call("note", finding="It is empty"), call("read_file", path="absent.txt")]])
def test_an_answer_that_no_tool_backs_says_so(server, turns):
    server.add(*turns, "The file is empty.")
    code, out, err = in_child(*AGENT, "What is in notes.txt?", "--quiet")
    assert (code, out) == (0, "The file is empty.\n")
    assert err.startswith("The answer rests on no file, command or page")


@pytest.mark.slow
def test_pauses_before_a_change_then_resumes_shows_and_forks(server, folder):
    server.add(WRITE, "Written.", "Forked.")
    code, out, err = in_child(
        "agent", TASK, "--no-web", "--store", "kept/a.db", env={"LOOPWRIGHT_MODEL": "openai:scripted"}
    )
    assert (code, out, (folder / "notes.txt").exists()) == (4, "", False), err
    resume = shlex.split(err.splitlines()[-1])[3:]
    code, out, err = in_child(*resume)
    assert (code, out, (folder / "notes.txt").read_text()) == (0, "Written.\n", "hello"), err
    shown = in_child("show", resume[1], "--store", "kept/a.db").out
    assert "write_file" in shown and workflow_in(shown).is_relative_to(folder / "kept")
    code, out, err = in_child("fork", resume[1], "--store", "kept/a.db", "--at", "agent/work/1")
    assert (code, out, len(server.requests)) == (0, "Forked.\n", 3), err


@pytest.mark.slow
@needs_sandbox
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_asks_in_place_on_a_terminal(server, folder):
    server.add(call("run_command", command="touch unwanted"), WRITE, "Written.")
    with OnTerminal(*AGENT, TASK) as terminal:
        for question, answer in [("Run run_command", "n"), ("Run write_file", "y")]:
            terminal.expect(rf"(?s){question}.*\[l\]ater: ")
            terminal.type(f"{answer}\n")
        code, out, _ = terminal.finish()
    assert (code, out) == (0, "Written.\n")
    assert (folder / "notes.txt").exists() and not (folder / "unwanted").exists()
    assert "denied" in last_message(server.requests[1])


@pytest.mark.slow
@pytest.mark.parametrize("flag, limit, key", [("--budget-tokens", 9000, "tokens"), ("--max-turns", 1, "max_turns")])
def test_stops_at_a_limit_and_resumes_once_it_is_raised(server, folder, flag, limit, key):
    server.add(turn(WRITE, usage=(8900, 5)), "Written.")
    code, out, err = in_child(*AGENT, TASK, "--yes", flag, str(limit))
    assert (code, out, len(server.requests)) == (3, "", 1), err
    file = workflow_in(err)
    file.write_text(file.read_text().replace(f"{key}: {limit}\n", f"{key}: 50000\n", 1))
    code, out, err = in_child("resume", "r")
    assert (code, out, len(server.requests)) == (0, "Written.\n", 2), err


def test_a_dollar_limit_refuses_a_model_with_no_price(server, loopwright):
    code, _, err = loopwright(*AGENT, "Hello", "--budget-usd", "0.5")
    assert (code, server.requests, "no known price" in err) == (1, [], True)


@pytest.mark.slow
def test_resumes_after_a_kill_without_repeating_a_step(server, spawn):
    server.add(WRITE, HANG, "Written.")
    child = spawn(*AGENT, TASK, "--yes")
    assert server.hanging.wait(PATIENCE)
    child.kill()
    assert re.search("write_file.* done", child.communicate()[1]), "progress was not streamed"
    code, out, err = in_child("resume", "r")
    assert (code, out) == (0, "Written.\n"), err
    assert last_message(server.requests[2]).startswith("Created notes.txt")


def test_a_failing_model_fails_the_run(server, loopwright):
    server.add(*[http_error(401, "bad key")] * 2)
    code, out, err = loopwright(*AGENT, "Hello")
    assert (code, out, "bad key" in err, DIRECTLY in err) == (1, "", True, False)


@needs_sandbox
def test_its_tools_do_not_see_its_own_workflow(server, loopwright):
    server.add(call("run_command", command="find . -name '*.yaml'"), call("list_files", glob="*.yaml"), "Listed.")
    assert loopwright(*AGENT, "List the YAML files", "--use-tools", "--yes").code == 0
    for request in server.requests[1:]:
        assert "count.yaml" in last_message(request) and "workflow.yaml" not in last_message(request)


@pytest.mark.slow
def test_says_why_a_tool_is_off(server, folder):
    server.add("Nothing to do.")
    code, _, err = in_child(
        "agent", TASK, "--model", "openai:m", env={"PATH": str(folder), "LOOPWRIGHT_CHROMIUM": "no"}
    )
    assert (code, "Tools on: files, todos\n" in err) == (0, True), err
    for reason in ("shell is off: .*bwrap.*--no-sandbox", "browser is off: .*Chromium", "search is off: .*BRAVE"):
        assert re.search(reason, err)
    assert not offered(server.requests[0]) & {"run_command", "browser_open", "web_search"}


@pytest.mark.slow
def test_offers_the_web_when_it_is_there(server):
    server.add("Nothing to do.")
    present = {"SEARXNG_BASE_URL": server.origin, "LOOPWRIGHT_CHROMIUM": sys.executable}  # neither is called
    code, _, err = in_child("agent", TASK, "--model", "openai:m", "--no-sandbox", env=present)
    assert (code, "is off" in err) == (0, False), err
    assert offered(server.requests[0]) >= {"run_command", "browser_open", "web_search"}


@pytest.mark.parametrize(
    "arguments, problem",
    [
        ([*AGENT, " "], "the task is empty"),
        ([*AGENT, TASK, "--root", "nowhere"], "not a folder"),
        ([*AGENT, TASK, "--budget-usd", "nan"], "--budget-usd"),
        ([*AGENT, TASK, "--max-turns", "0"], "--max-turns"),
        (["agent", TASK], "No model is chosen"),
    ],
)
def test_bad_usage_leaves_nothing_behind(loopwright, folder, arguments, problem):
    code, _, err = loopwright(*arguments)
    assert (code, problem in err, (folder / ".loopwright").exists()) == (2, True, False), err


def test_a_taken_run_id_saves_no_second_workflow(server, loopwright, folder):
    server.add("Hi.")
    assert [loopwright(*AGENT, "Hello").code for _ in range(2)] == [0, 2]
    assert len(list(folder.glob(".loopwright/agents/*"))) == 1
