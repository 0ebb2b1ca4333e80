"""An MCP server with the awkward habits that the reference servers lack."""

import os
import subprocess
import sys

from mcp.server import MCPServer

server = MCPServer("awkward")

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


server.run()
