import io

import pytest

from loopwright.store import open_store
from loopwright.testing import call
from tests.support.command import OnTerminal, write
from tests.support.model_server import ModelServer, http_error

TEAM = """
    type: llm
    name: triage
    model: openai:scripted
    handoffs:
      - {type: llm, name: billing, tools: [{call: 'steps.py:noted', needs_approval: true}], handoffs: [triage]}
"""


@pytest.fixture
def models(folder, monkeypatch):
    write(folder, {"team.yaml": TEAM})
    with ModelServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.slow
def test_piped_messages_go_on_after_a_failure_and_in_a_copy_of_the_store(loopwright, models, location, monkeypatch):
    def chat(text, *flags):
        monkeypatch.setattr("sys.stdin", io.StringIO(text))
        return loopwright("chat", "team.yaml", "--session", "ann", *flags)

    models.add("one", http_error(400, "no good"), call("transfer_to_billing"), "three", "four")
    done = chat("1\n\n2\n3")
    assert (done.code, done.out, "no good" in done.err) == (1, "one\nthree\n", True)
    assert "3 of 3 runs and 1 of 1 session" in loopwright("copy", "--to", location).err
    assert (chat("4\n", "--store", location).out, loopwright("sessions", "--store", location).out) == (
        "four\n",
        "ann\n",
    )
    with open_store(location) as store:
        said = [message.text for message in store.session("ann").messages if message.text]
        assert (said, store.session("ann").agent) == (["1", "one", "3", "three", "4", "four"], "billing")
    assert "Did you mean 'ann'" in loopwright("sessions", "--delete", "anne").err
    assert (loopwright("sessions", "--delete", "ann").code, loopwright("sessions").out) == (0, "")


@pytest.mark.slow
def test_on_a_terminal_replies_stream_and_a_question_left_for_later_is_asked_again(models, calls):
    models.add(call("transfer_to_billing"), call("noted", value="A1"), "It is done.")
    with OnTerminal("chat", "team.yaml", "--session", "ann", pipe=False) as terminal:
        terminal.expect("> ")
        terminal.type("Refund A1.\n")
        terminal.expect(r"\[l\]ater")
        terminal.type("l\n")
        assert terminal.finish().code == 4
    with OnTerminal("chat", "team.yaml", "--session", "ann", pipe=False) as terminal:
        terminal.expect(r"\[l\]ater")
        terminal.type("y\n")
        terminal.expect(r"billing says: It is done\.\s+> ")
        terminal.type("\x04")
        assert (terminal.finish().code, calls()) == (0, ["A1"])


def test_a_workflow_that_cannot_chat_is_refused_at_once(loopwright):
    done = loopwright("chat", "count.yaml")
    assert (done.code, "cannot go on from a session" in done.err) == (2, True)
