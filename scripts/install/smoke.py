"""Use an installed Loopwright, in the current folder. With the name of an extra, use what that extra adds."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy

import loopwright
from loopwright import FunctionAgent, LlmAgent, LoopAgent, RunFailed
from loopwright.conditions import Convergence, Fixed
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call

WORD = "żółw 🐢"
STEPS = "def double(text):\n    return text * 2\n"
WORKFLOW = f"""
type: sequential
input: {WORD}
steps:
  - {{type: loop, body: {{type: function, call: steps.py:double}}, until: len(output) > 20}}
  - {{type: function, call: steps.py:double, needs_approval: true}}
"""
MCP_SERVER = """
from mcp.server import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("smoke")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def triple(number: int) -> int:
    return 3 * number

server.run()
"""


def command(*arguments, exits=0, **variables):
    program = shutil.which("loopwright", path=sysconfig.get_path("scripts"))
    done = subprocess.run([program, *arguments], capture_output=True, encoding="utf-8", env=os.environ | variables)
    assert done.returncode == exits, done.stderr
    return done


def python_api():
    assert Path(loopwright.__file__).is_relative_to(sys.prefix), loopwright.__file__
    root = LoopAgent(lambda x: (x + 2 / x) / 2, until=Convergence(tolerance=1e-9)).run_sync(1.0)
    assert abs(root.output**2 - 2) < 1e-12

    def square(number: int) -> int:
        """Square a number."""
        return number**2

    model = ScriptedModel([call("square", number=12), WORD])
    assert LlmAgent(tools=[square], model=model).run_sync("Square 12.").output == WORD
    assert "144" in repr(model.requests[-1].messages[-1])


def store_and_resume():
    calls = []

    def add(array):
        calls.append(int(array[0]))
        if len(calls) == 3:
            raise OSError("once")
        return array + 1

    agent = LoopAgent(add, until=Fixed(4))
    try:
        agent.run_sync(numpy.zeros(2), store="runs.db", run_id="api")
    except RunFailed:
        assert agent.resume_sync("api", store="runs.db").output.tolist() == [4, 4]
    assert calls == [0, 1, 2, 2, 3]


def yaml_and_report():
    Path("steps.py").write_text(STEPS, encoding="utf-8")
    Path("flow.yaml").write_text(WORKFLOW, encoding="utf-8")
    (question,) = json.loads(command("run", "flow.yaml", "--run-id", "cli", "--json", exits=4).stdout)["pending"]
    assert command("resume", "cli", "--answer", f"{question['id']}=yes").stdout == WORD * 8 + "\n"
    assert "completed" in command("show", "cli").stdout
    command("report", "cli")
    page = Path("cli.html").read_text(encoding="utf-8")
    assert "completed" in page and "plotly.js" in page
    assert "resume" in command("--help").stdout and "--store" in command("run", "--help").stdout


def anthropic():
    from loopwright.models import AnthropicModel

    AnthropicModel("claude-haiku-4-5", api_key="unused")
    importlib.import_module("pydantic_ai.models.anthropic")  # which the adapter leaves until its first call


def browser():
    from loopwright.tools import Browser

    model = ScriptedModel(["Done."])  # the program is started only by a call
    LlmAgent(tools=[Browser(executable=sys.executable)], model=model).run_sync("Hello.")
    assert model.requests[0].tools


def mcp():
    from loopwright.tools import Mcp

    model = ScriptedModel([call("triple", number=111), "Done."])
    LlmAgent(tools=[Mcp([sys.executable, "-c", MCP_SERVER])], model=model).run_sync("Triple 111.")
    assert "333" in repr(model.requests[-1].messages[-1])


def otlp():
    received = set()

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            received.add(self.path)
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{collector.server_port}"
        done = command("run", "flow.yaml", exits=4, OTEL_EXPORTER_OTLP_ENDPOINT=url, NO_PROXY="127.0.0.1")
        collector.shutdown()
    assert "/v1/traces" in received, done.stderr


def server():
    from loopwright.server import create_app

    with SqliteStore("runs.db") as store:
        app = create_app(
            [FunctionAgent(lambda text: text, name="echo")], store=store, token="sixteen-letters!", ag_ui=True
        )
        assert "/api/runs" in app.openapi()["paths"]


def postgres():
    import socket

    from loopwright import StoreError
    from loopwright.store import PostgresStore

    with socket.socket() as closed:  # bound and not listening, so libpq loads and is refused
        closed.bind(("127.0.0.1", 0))
        try:
            PostgresStore(f"postgresql://127.0.0.1:{closed.getsockname()[1]}/runs")
        except StoreError as error:
            assert "cannot be reached" in str(error), error
        else:
            raise AssertionError("a store opened with no server")


def temporal():
    from loopwright.temporal import Host

    assert Host(FunctionAgent(lambda text: text, name="echo")).activities


if __name__ == "__main__":
    extras = {use.__name__: use for use in (anthropic, browser, mcp, otlp, postgres, server, temporal)}
    for use in [extras[name] for name in sys.argv[1:]] or [python_api, store_and_resume, yaml_and_report]:
        use()
