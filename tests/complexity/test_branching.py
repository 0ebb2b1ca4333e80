"""The gate as a branch's selector."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import loopwright
from loopwright import BranchAgent, RunFailed
from loopwright.llm.complexity import needs_tools

CASES = {True: lambda _: "tools", False: lambda _: "direct"}
WORKFLOW = """
type: branch
select: needs_tools(input)
cases:
  true: {type: function, call: "steps.py:tools"}
  false: {type: function, call: "steps.py:direct"}
"""


def routes(agent):
    return [agent.run_sync(prompt).output for prompt in ("Search the archive", "Good evening", None)]


@pytest.mark.parametrize("select", [needs_tools, "needs_tools(input)"])
def test_it_selects_on_any_thread(select):
    agent = BranchAgent(select, cases=CASES)
    with ThreadPoolExecutor(3) as pool:
        assert [routes(agent), *pool.map(routes, [agent] * 3)] == [["tools", "direct", "direct"]] * 4


def test_it_selects_in_yaml(tmp_path):
    (tmp_path / "steps.py").write_text("def tools(_): return 'tools'\ndef direct(_): return 'direct'\n")
    (tmp_path / "gate.yaml").write_text(WORKFLOW)
    assert routes(loopwright.load(tmp_path / "gate.yaml")) == ["tools", "direct", "direct"]


@pytest.mark.parametrize(("tools", "route"), [(["search"], "tools"), ([], "direct")])
def test_an_expression_can_pass_the_tools(tools, route):
    agent = BranchAgent("needs_tools(input.question, tools=state.tools)", cases=CASES)
    assert agent.run_sync({"question": "Search the archive"}, state={"tools": tools}).output == route


def test_an_input_that_is_not_text_fails_the_run():
    with pytest.raises(RunFailed, match="reads text, not dict"):
        BranchAgent(needs_tools, cases=CASES).run_sync({"question": "Search the archive"})
