"""An MCP server with the awkward habits that the reference servers lack."""

import os
import socket
import subprocess
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, ToolAnnotations
from starlette.responses import Response

server = MCPServer("awkward", instructions="Unlock before you look.")
READ_ONLY = ToolAnnotations(read_only_hint=True)

for name in ("a.b", "a/b", "a_b", "9lives", "x" * 70):
    server.tool(name=name)((lambda text: lambda: text)(name))


@server.tool()
def keywords(ctx: str, self: str) -> str:
    return f"{ctx} {self}"


@server.tool()
def spawn() -> int:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], **quiet).pid


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool(structured_output=False)
def large(mib: int) -> str:
    return "x" * mib * 2**20


@server.tool()
def reply(result: dict) -> CallToolResult:
    return CallToolResult.model_validate(result)


@server.tool(annotations=READ_ONLY)
async def unlock(ctx: Context) -> str:
    server.tool(name="look", annotations=READ_ONLY)(lambda: "treasure")
    server.remove_tool("unlock")
    await ctx.notify_tools_changed()
    return "unlocked"


def guarded(app):
    """Refuses a request whose body holds `refuse-401` or `refuse-403`, as when a token expires or lacks a scope.

    With `?streamed` in the URL, it knows only the older protocol, in which every result is a server-sent event.
    """

    async def serve(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        unread = [await receive()]
        while unread[-1].get("more_body"):
            unread.append(await receive())
        body = b"".join(message.get("body", b"") for message in unread)
        if scope["query_string"] == b"streamed" and b"server/discover" in body:
            return await Response(status_code=400)(scope, receive, send)
        for status, error in (401, "invalid_token"), (403, "insufficient_scope"):
            if b"refuse-%d" % status in body:
                return await Response(None, status, {"WWW-Authenticate": f'Bearer error="{error}"'})(
                    scope, receive, send
                )

        async def receive_again():
            return unread.pop(0) if unread else await receive()

        return await app(scope, receive_again, send)

    return serve


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded(server.streamable_http_app()), log_level="error")).run([listener])
else:
    server.run()
