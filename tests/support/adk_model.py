"""The model of a case from `adk_cases`, which notes its requests in the form that `adk_runner` does."""

import json
import re

from loopwright.testing import FunctionModel, call

QUOTE = re.compile(r"^(\w+) (said|called|got)(?: from)? ?(\w+)?: <quote>(.*?)</quote>$", re.DOTALL | re.MULTILINE)


def seen(message):
    if message.role == "user" and (quotes := QUOTE.findall(message.text)):
        return [[who, deed, tool or None, json.loads(text) if tool else text] for who, deed, tool, text in quotes]
    if message.role == "user":
        return [] if message.text.startswith("Go on,") else [["user", "said", None, message.text]]
    return [
        *([["me", "said", None, message.text]] if message.text else []),
        *(["me", "called", each.name, json.loads(each.arguments)] for each in message.calls),
        *(["me", "got", each.name, json.loads(each.content)] for each in message.results),
    ]


class CaseModel(FunctionModel):
    """`fail_at` is the number of a request that fails, once."""

    def __init__(self, folder, fail_at=None):
        super().__init__(self.reply)
        self.script = json.loads((folder / "script.json").read_text(encoding="utf-8"))
        self.requests = []
        self.fail_at = fail_at

    def reply(self, request):
        if len(self.requests) == self.fail_at:
            self.fail_at = None
            return ConnectionError("the line dropped")
        instruction, _, rest = request.instructions.partition("You are the agent called ")
        agent = rest.partition(".")[0]
        self.requests.append(
            {
                "agent": agent,
                "instruction": instruction.removesuffix("\n\n"),
                "seen": [item for message in request.messages for item in seen(message)],
                "tools": {tool.name: sorted(tool.parameters.get("properties", ())) for tool in request.tools},
                "targets": re.findall(r"^- (\w+):", rest, re.MULTILINE),
                "typed": request.output_schema is not None,
                "settings": [request.temperature, request.max_tokens, *map(request.settings.get, ("top_p", "stop"))],
            }
        )
        parts = self.script["replies"][agent].pop(0)
        return [part if isinstance(part, str) else call(part["name"], **part["args"]) for part in parts]
