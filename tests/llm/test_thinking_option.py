import pytest

from loopwright import LlmAgent, LoopAgent, load
from loopwright.conditions import LlmJudge
from loopwright.testing import ScriptedModel, call

YES = {"reason": "Fine.", "score": 90, "met": True}


def levels(agent, replies):
    model = ScriptedModel(replies)
    agent.run_sync("Go", model=model)
    return [request.thinking for request in model.requests]


@pytest.mark.parametrize("level", [None, False, "low", "medium", "high"])
def test_it_reaches_every_request(level):
    agent = LoopAgent(LlmAgent(tools=["stop"], thinking=level), until=LlmJudge("Good?", thinking=level))
    assert levels(agent, [call("stop"), call("stop", answer="ok"), YES]) == [level] * 3


def test_in_yaml(tmp_path):
    text = "{type: loop, body: {type: llm, thinking: high}, until: {type: llm, prompt: Good, thinking: false}}"
    (tmp_path / "w.yaml").write_text(text)
    assert levels(load(tmp_path / "w.yaml"), ["ok", YES]) == ["high", False]


@pytest.mark.parametrize("level", [True, "max"])
def test_another_value_is_refused(level):
    with pytest.raises(ValueError, match="thinking"):
        LlmAgent(thinking=level)


def test_a_subclass_keeps_its_own_field_of_that_name():
    class Mine(LlmAgent):
        thinking: int = 2048

    assert levels(Mine(), ["ok"]) == [None]
