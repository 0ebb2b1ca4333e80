"""A real browser and a real server, and the workflows that they are shown."""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import anyio
import httpx2
import pytest

from loopwright import HumanAgent, LlmAgent, LoopAgent
from loopwright.conditions import Fixed
from loopwright.core.base.errors import UsageError
from loopwright.core.base.messages import Thinking
from loopwright.guards import Budget
from loopwright.llm import tool
from loopwright.models.prices import Price
from loopwright.server import create_app, serving
from loopwright.store import open_store
from loopwright.testing import FunctionModel, call
from loopwright.tools.browser.chromium import find_chromium

TOKEN = "a-token-for-the-tests"
MARKUP = '</script><img src="/markup" onerror="window.injected=1"><a href="/markup">'
PATIENCE = 60


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    try:
        program = find_chromium(None)
    except UsageError as error:
        pytest.skip(str(error))
    expect.set_options(timeout=PATIENCE * 1000)
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextlib.contextmanager
def watched_page(browser, home, refused=(), **options):
    """A page that must log no error, ask for nothing outside `home`, and take no text for markup.

    `refused` are the HTTP statuses that the test expects, which the browser logs as errors.
    """
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith((home, "data:", "blob:")) or faults.append(sent.url))
        yield page
        assert [fault for fault in faults if not any(f"status of {status}" in fault for status in refused)] == []
        assert page.locator("#alert .error").all_inner_texts() == []
        assert page.locator("img, a[*|href='/markup']").count() == 0


def in_thread(function, *arguments, **options):
    """Call what needs a thread with no event loop, as `run_sync` does. Playwright holds the test's own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).press("Enter")


def eventually(look):
    deadline = time.monotonic() + PATIENCE
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return seen


@dataclass
class World:
    """What the workflows act on. Until `go` is set, the model stalls in mid-sentence."""

    sent: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    go: threading.Event = field(default_factory=threading.Event)

    async def wait(self):
        while not self.go.is_set():
            await anyio.sleep(0.02)

    def workflows(self):
        world = self

        @tool(needs_approval=True)
        def send(to: str) -> str:
            """Send the notice."""
            world.sent.append(to)
            return f"Sent to {to}."

        def reply(request):
            world.requests.append(list(request.messages))
            if request.messages[-1].role == "tool":
                return f"Finished. {MARKUP}"
            return [Thinking("It must be sent."), "I will send the notice.", call("send", to="staff")]

        class Stalling(FunctionModel):
            async def respond(self, request, on_delta):
                async def relay(delta):
                    await on_delta(delta)
                    if delta.text == "will ":
                        await world.wait()

                return await super().respond(request, relay)

        async def tick(number):
            await (world.wait() if number == 3 else anyio.sleep(0))
            return number + 1

        model = Stalling(reply, price=Price(input=100, output=100))
        return [
            LlmAgent(model, name="assistant", tools=[send], guards=[Budget(model_calls=2)]),
            LoopAgent(tick, name="count", until=Fixed(6)),
            HumanAgent("How many?", name="ask", output_type=int),
        ]


class Client(httpx2.Client):
    def __init__(self, url, token=TOKEN):
        super().__init__(base_url=url, headers={"authorization": f"Bearer {token}"}, timeout=PATIENCE, trust_env=False)
        self.home = url

    def begin(self, path="runs", **body):
        response = self.post(f"/api/{path}", json=body)
        assert response.is_success, response.text
        return response.json()["run_id"]

    def run(self, run_id):
        return self.get(f"/api/runs/{run_id}").json()

    def ended(self, run_id):
        return eventually(lambda: (run := self.run(run_id))["status"] != "running" and run)

    def question(self, run_id):
        return eventually(lambda: self.run(run_id)["pending"])[0]

    def events(self, run_id, after=0):
        text = self.get(f"/api/runs/{run_id}/events", headers={"last-event-id": str(after)}).text
        frames = [frame.split("\n") for frame in text.split("\n\n") if frame.startswith("id: ")]
        return [{"event_id": int(first[4:]), **json.loads(second[6:])} for first, second in frames]


@contextlib.contextmanager
def served(workflows, path, **options):
    """A client of uvicorn, which runs in a thread."""
    with open_store(path) as store, serving.listen("127.0.0.1", 0) as listener:
        server = serving.Server(create_app(workflows, store=store, token=TOKEN, **options))
        thread = threading.Thread(target=server.run, args=([listener],))
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            thread.start()
            try:
                eventually(lambda: server.started)
                yield client
            finally:
                server.stop()
                thread.join()
