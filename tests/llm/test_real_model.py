"""The whole loop against the real local model, over both protocols."""

import json
import os
import subprocess
import sys

PROGRAM = '''
import json, sys
from loopwright import LlmAgent, tool

@tool(needs_approval=lambda city: city == "Tokyo")
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return {"Paris": "17 C", "Tokyo": "29 C"}[city]

agent = LlmAgent(tools=[get_weather], temperature=0, max_tokens=100)
if sys.argv[1:]:
    result = agent.resume_sync("r", store="runs.db", answers={sys.argv[1]: True})
else:
    result = agent.run_sync("Get the weather in Paris and Tokyo.", store="runs.db", run_id="r")
turns = [[observation.content for observation in turn.observations] for turn in result.turns]
print(json.dumps([result.status, result.output, [p.id for p in result.pending], turns, result.usage.model_calls]))
'''


def test_two_parallel_calls_an_approval_from_another_process_and_an_answer(local_model_url, protocol, tmp_path):
    urls = {"OPENAI_BASE_URL": local_model_url, "ANTHROPIC_BASE_URL": local_model_url.removesuffix("/v1")}
    env = {**os.environ, **urls, "LOOPWRIGHT_MODEL": f"{protocol}:smol"}

    def process(*arguments):
        return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], cwd=tmp_path, env=env))

    status, _, pending, _, _ = process()
    assert (status, len(pending)) == ("paused", 1)
    status, output, _, turns, model_calls = process(pending[0])
    assert (status, turns, model_calls) == ("completed", [["17 C", "29 C"], []], 2)
    assert "17" in output and "29" in output
