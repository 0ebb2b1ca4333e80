"""A test that takes `serve` or `open_page` runs on both stores, whose path or URL is `location`."""

import asyncio
import contextlib

import pytest

from tests.support.views import TOKEN, World, chromium, served, watched_page


@pytest.fixture
def world():
    return World()


@pytest.fixture
def client(world, store):
    with served(world.workflows(), store) as client:
        yield client


@pytest.fixture
def serve(location, tmp_path, monkeypatch):
    """`serve(workflows, **options)` starts a server, and gives its client."""
    monkeypatch.chdir(tmp_path)  # where a PostgreSQL store's artifacts go
    with contextlib.ExitStack() as servers:
        yield lambda workflows, **options: servers.enter_context(served(workflows, location, **options))


@pytest.fixture(scope="session")
def shared_browser():
    """The browser, and the event loop that Playwright holds this thread in."""
    with chromium() as browser:
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield browser, loop
        asyncio._set_running_loop(loop)


@pytest.fixture
def browser(shared_browser):
    """Only a test that takes it is in Playwright's event loop. There, call `run_sync` through `in_thread`."""
    browser, loop = shared_browser
    asyncio._set_running_loop(loop)
    yield browser
    asyncio._set_running_loop(None)


@pytest.fixture
def open_page(browser, serve):
    """`open_page(client, "run=ID")` gives a `watched_page` at that fragment, with the token."""
    with contextlib.ExitStack() as pages:

        def open_page(client, place="", **options):
            page = pages.enter_context(watched_page(browser, client.home, **options))
            page.goto(f"{client.home}/#token={TOKEN}" + f"&{place}" * bool(place))
            return page

        yield open_page
