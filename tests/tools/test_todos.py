"""The to-do list."""

import pytest

from loopwright import ParallelAgent, load
from loopwright.testing import call
from loopwright.tools import Todos
from tests.support.tool_calls import Script, agent_with, told

pytestmark = pytest.mark.anyio
LIST = call("list_todos")


def add(text):
    return call("add_todo", text=text)


def complete(todo):
    return call("complete_todo", todo=todo)


def checklist(result):
    return [(item.text, item.done) for item in Todos().items(result.state)]


async def test_parallel_calls_lose_nothing():
    turns = [add("a"), add(" b\nb "), add("c")], [complete(1), add("d"), complete("b b"), complete("1")], LIST
    assert (await told(Todos(), *turns))[-1] == "2 of 4 done.\n1. [x] a\n2. [x] b b\n3. [ ] c\n4. [ ] d"


async def test_parallel_agents_complete_their_own_items():
    first = agent_with(Todos(), name="first", model=Script(add("a")))
    second = agent_with(Todos(), name="second", model=Script(add("b"), complete(1)))
    assert checklist(await ParallelAgent([first, second]).run("Go.")) == [("a", False), ("b", True)]


@pytest.mark.slow
async def test_resuming_loses_and_repeats_nothing(store):
    agent, script = agent_with(Todos(needs_approval=True)), Script([add("a"), add("b")], [complete(2), add("c")])
    result, pauses = await agent.run("Go.", model=script, store=store), 0
    while result.pending:
        pauses += 1
        result = await agent.resume(result.run_id, store=store, model=script, answers={result.pending[-1].id: True})
    assert pauses == 4 and checklist(result) == [("a", False), ("b", True), ("c", False)]


async def test_mistakes_are_explained():
    turns = add(" "), [add("a"), add("a")], complete(0), complete("a"), complete("a"), complete(2), LIST
    empty, _, _, unknown, _, _, again, listed = await told(Todos(), *turns)
    assert "is empty" in empty and "no item 0" in unknown and "1. [ ] a" in unknown
    assert again == "Already done: a" and listed.startswith("2 of 2 done.")
    assert "another `key`" in (await told(Todos(), LIST, state={"todos": ["mine"]}))[0]


async def test_yaml(tmp_path):
    (tmp_path / "w.yaml").write_text("{type: llm, tools: [todos]}")
    assert checklist(await load(tmp_path / "w.yaml").run("Go.", model=Script(add("a")))) == [("a", False)]
