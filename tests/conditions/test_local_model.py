"""The judge and an agent against a real model. `scripts/local-model/serve` starts one."""

from typing import Literal

import pytest
from pydantic import BaseModel

from loopwright import LlmAgent, LoopAgent
from loopwright.accumulators import Best
from loopwright.conditions import Fixed, LlmJudge, Verdict
from loopwright.models import OpenAIModel

pytestmark = pytest.mark.slow


@pytest.fixture
def model(local_model_url):
    return OpenAIModel("smol", base_url=local_model_url)


@pytest.mark.parametrize("criteria", [[], ["It names a city"]])
def test_the_judge_gives_a_valid_verdict(model, criteria):
    judge = LlmJudge("Does the text name the capital of France?", criteria=criteria, temperature=0, max_tokens=200)
    keep_verdict = Best("loop.verdict.score", keep="loop.verdict")
    loop = LoopAgent(lambda text: text, until=judge | Fixed(1), accumulator=keep_verdict)
    result = loop.run_sync("The capital of France is Paris.", model=model)
    verdict = result.output
    assert isinstance(verdict, Verdict) and verdict.reason and list(verdict.criteria) == criteria
    assert result.stop_reason == ("llm" if verdict.met else "fixed")
    assert result.usage.model_calls == 1 and result.usage.input_tokens > 50


def test_an_agent_gives_text(model):
    result = LlmAgent(temperature=0, max_tokens=60).run_sync("What is the capital of France?", model=model)
    assert "Paris" in result.output and result.usage.output_tokens > 0


def test_an_agent_gives_its_output_type(model):
    class Capital(BaseModel):
        city: Literal["Lima", "Paris", "Tokyo"]

    agent = LlmAgent(prompt="Name the capital of ${input}.", output_type=Capital, temperature=0, max_tokens=60)
    assert agent.run_sync("France", model=model).output == Capital(city="Paris")
