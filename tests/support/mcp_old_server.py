"""An MCP server of the 2025 protocol, which announces a change to its tools though it never said that it would."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


tool = "unlock"
for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "old", "version": "1"}}
        send(id=request["id"], result={**about, "capabilities": {"tools": {}}})
    elif request["method"] == "tools/list" and tool:
        send(id=request["id"], result={"tools": [{"name": tool, "inputSchema": {"type": "object"}}]})
    elif request["method"] == "tools/call":
        tool = "look" if tool == "unlock" else None
        send(method="notifications/tools/list_changed")
        send(id=request["id"], result={"content": []})
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Not available"})
