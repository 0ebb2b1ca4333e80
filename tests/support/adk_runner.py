"""Runs agent folders with the real google-adk, in its own interpreter: `python -P adk_runner.py ROOT`.

Each folder beneath ROOT has `root_agent.yaml` and `script.json`, and gets `adk.json`, which says what happened.
Every model name leads to the scripted model, so no client for a real one is ever built.
"""

import ast
import asyncio
import json
import re
import sys
from pathlib import Path

from google.adk.agents.config_agent_utils import from_config
from google.adk.models import BaseLlm, LlmResponse
from google.adk.models.registry import LLMRegistry
from google.adk.runners import InMemoryRunner
from google.genai import types

QUOTE = re.compile(
    r"\[(\w+)\] (?:said|called tool `(\w+)` with parameters|`(\w+)` tool returned result):\n<<<\w+>>>\n(.*)\n<<<\w+>>>",
    re.DOTALL,
)
replies, requests = {}, []


def seen(role, part):
    """A part of a request as `[who, deed, tool, content]`, without ADK's wording around it."""
    if part.function_call:
        return ["me", "called", part.function_call.name, part.function_call.args]
    if part.function_response:
        return ["me", "got", part.function_response.name, part.function_response.response]
    if quote := QUOTE.fullmatch(part.text):
        who, called, got, text = quote.groups()
        if called or got:
            return [who, "called" if called else "got", called or got, ast.literal_eval(text)]
        return [who, "said", None, text]
    return (
        None if part.text.startswith("For context:") else ["me" if role == "model" else "user", "said", None, part.text]
    )


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        config = llm_request.config
        instruction, _, rest = config.system_instruction.partition('You are an agent. Your internal name is "')
        agent = rest.partition('"')[0]
        functions = [function for tool in config.tools or () for function in tool.function_declarations]
        requests.append(
            {
                "agent": agent,
                "model": self.model,
                "instruction": instruction.removesuffix("\n\n"),
                "seen": list(filter(None, (seen(c.role, part) for c in llm_request.contents for part in c.parts))),
                "tools": {f.name: sorted((f.parameters_json_schema or {}).get("properties", ())) for f in functions},
                "targets": re.findall(r"^Agent name: (\w+)", rest, re.MULTILINE),
                "typed": config.response_schema is not None,
                "settings": [config.temperature, config.max_output_tokens, config.top_p, config.stop_sequences],
            }
        )
        parts = [
            types.Part(text=part) if isinstance(part, str) else types.Part.from_function_call(**part)
            for part in replies[agent].pop(0)
        ]
        yield LlmResponse(content=types.Content(role="model", parts=parts))


async def run(folder):
    script = json.loads((folder / "script.json").read_text(encoding="utf-8"))
    replies.clear()
    replies.update(script["replies"])
    requests.clear()
    runner = InMemoryRunner(from_config(str(folder / "root_agent.yaml")), app_name="test")
    session = await runner.session_service.create_session(app_name="test", user_id="u", state=script["state"])
    message = types.Content(role="user", parts=[types.Part(text=script["input"])])
    output = None
    try:
        async for event in runner.run_async(user_id="u", session_id=session.id, new_message=message):
            output = "".join(part.text or "" for part in (event.content and event.content.parts) or ()) or output
    except Exception as error:
        return {"requests": requests, "error": repr(error)}
    session = await runner.session_service.get_session(app_name="test", user_id="u", session_id=session.id)
    return {"requests": requests, "state": session.state, "output": output}


if __name__ == "__main__":
    LLMRegistry.resolve = staticmethod(lambda name: Scripted)
    LLMRegistry.new_llm = staticmethod(lambda name: Scripted(model=name))
    sys.path.insert(0, sys.argv[1])
    for folder in sorted(Path(sys.argv[1]).iterdir()):
        (folder / "adk.json").write_text(json.dumps(asyncio.run(run(folder))), encoding="utf-8")
