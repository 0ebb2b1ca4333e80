"""A loopback web server, and ways to drive a toolset through an agent."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import psutil

from loopwright import LlmAgent
from loopwright.testing import ScriptedModel


class Visit(NamedTuple):
    method: str
    path: str
    fields: dict
    headers: dict


class Site(ThreadingHTTPServer):
    """`pages` maps a path to a body, to (status, headers, body), or to a function of the visit that gives either."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        self.pages, self.visits, self.connections = {}, [], 0

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def handle_error(self, request, address):
        pass  # a client may hang up at any time

    def visits_to(self, path):
        return [visit for visit in self.visits if visit.path == path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        fields = self.rfile.read(int(self.headers.get("content-length", 0))).decode() or url.query
        visit = Visit(self.command, url.path, dict(parse_qsl(fields)), {k.lower(): v for k, v in self.headers.items()})
        self.server.visits.append(visit)
        page = self.server.pages.get(url.path, (404, {}, "Nothing here"))
        page = page(visit) if callable(page) else page
        status, headers, body = page if isinstance(page, tuple) else (200, {}, page)
        self.send_response(status)
        for name, value in {"Content-Type": "text/html; charset=utf-8", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


class Script(ScriptedModel):
    """Makes one turn of calls for each step, then answers. A step may be a function of all the results so far."""

    def __init__(self, *steps):
        super().__init__([*steps, "done"])
        self.results = []

    def _next_reply(self, request):
        self.results = [result.content for message in request.messages for result in message.results]
        step = super()._next_reply(request)
        return step(self.results) if callable(step) else step


def agent_with(*tools, **options):
    return LlmAgent(name="agent", tools=tools, max_failed_turns=None, max_repeats=None, max_turns=50, **options)


async def results_of(toolset, *steps, **options):
    """What the model is told for each call."""
    model = Script(*steps)
    result = await agent_with(toolset).run("go", model=model, **options)
    assert result.status == "completed", result.message
    return model.results


def descendants():
    return set(psutil.Process().children(recursive=True))


def still_running(processes):
    """Those of `processes` that do not end soon."""

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    for _ in range(100):
        if not (running := list(filter(is_running, processes))):
            break
        threading.Event().wait(0.05)
    return running
