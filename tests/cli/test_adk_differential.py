"""The same files and the same replies, through the real google-adk and through Loopwright."""

import itertools
import json
import os
import subprocess

import pytest
import yaml

from loopwright import RunFailed, load
from tests.support import adk_cases
from tests.support.adk_cases import CASES, write_case
from tests.support.adk_model import CaseModel


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """A folder for each case, after ADK has run them all in one process."""
    if not (python := os.environ.get("LOOPWRIGHT_TEST_ADK_PYTHON")):
        pytest.skip("set LOOPWRIGHT_TEST_ADK_PYTHON to a Python that has google-adk")
    root = tmp_path_factory.mktemp("adk")
    for name, case in CASES.items():
        write_case(root / name, case)
    runner = os.path.join(os.path.dirname(adk_cases.__file__), "adk_runner.py")
    environment = os.environ | {"OTEL_SDK_DISABLED": "true", "PYTHONPATH": ""}
    done = subprocess.run([python, "-P", runner, root], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return root


def models_in(agent, default):
    """Each LLM agent's model in a converted file."""
    inside = [*(member for key in ("steps", "agents", "sub_agents") for member in agent.get(key, ()))]
    inside += [tool["agent"] for tool in agent.get("tools", ()) if "agent" in tool]
    below = {name: model for member in inside for name, model in models_in(member, default).items()}
    return {agent["name"]: agent.get("model", default), **below}


def settled(requests, racing):
    """`requests`, with those of parallel branches by name, since neither side promises which asks first."""
    stretches = itertools.groupby(requests, lambda request: request["agent"] in racing)
    return [r for race, each in stretches for r in (sorted(each, key=lambda r: r["agent"]) if race else each)]


@pytest.mark.parametrize("converted", [False, True], ids=["direct", "converted"])
@pytest.mark.parametrize("name", CASES)
def test_both_ask_the_same_and_end_the_same(cases, loopwright, name, converted):
    file, theirs = cases / name / "root_agent.yaml", json.loads((cases / name / "adk.json").read_text())
    their_models = {request["agent"]: f"gemini:{request.pop('model')}" for request in theirs["requests"]}
    if converted:
        original, file = file, file.with_name("ours.yaml")
        assert loopwright("convert", str(original), "-o", str(file)).code == 0
        data = yaml.safe_load(file.read_text(encoding="utf-8"))
        assert their_models.items() <= models_in(data, data["model"]).items()
    model = CaseModel(file.parent)
    agent = load(file, override_model=model, state_keys=None)
    if cause := CASES[name].fails:
        assert cause in theirs["error"]
        with pytest.raises(RunFailed, match=cause):
            agent.run_sync(CASES[name].input, state=CASES[name].state)
        assert model.requests == theirs["requests"]
        return
    assert "error" not in theirs, theirs["error"]
    result = agent.run_sync(CASES[name].input, state=CASES[name].state)
    asked, expected = (settled(requests, CASES[name].racing) for requests in (model.requests, theirs["requests"]))
    assert [request["agent"] for request in asked] == [request["agent"] for request in expected]
    assert asked == expected
    assert (result.status, result.state, result.output) == ("completed", theirs["state"], theirs["output"])
