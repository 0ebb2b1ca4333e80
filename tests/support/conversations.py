"""Helpers for looking at what a tool loop sent and recorded."""

import json


def told(result):
    """What the model was told of each call, in order."""
    return [part.content for message in result.messages for part in message.results]


def assert_one_result_each(request):
    """Be as strict as a provider: every call of an HTTP request has valid arguments and exactly one result."""
    calls, results = [], []
    for message in request.body["messages"]:
        for call in message.get("tool_calls") or ():
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            calls.append(call["id"])
        if message["role"] == "tool":
            results.append(message["tool_call_id"])
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            if block["type"] == "tool_use":
                calls.append(block["id"])
            elif block["type"] == "tool_result":
                results.append(block["tool_use_id"])
    assert calls and len(set(calls)) == len(calls)
    assert results == calls
