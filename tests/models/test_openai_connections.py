import gc
import socket
import ssl

import anyio
import pytest
import trustme

from loopwright import LlmAgent, LoopAgent, RunFailed, SequentialAgent
from loopwright.models import connections
from tests.support.model_server import HANG, ModelServer, http_error, turn

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])]


@pytest.mark.slow
async def test_a_hundred_calls_share_one_connection():
    with ModelServer(["Hi", http_error(503)], default="Hi", keep_alive=True) as server:
        await LoopAgent(LlmAgent(server.model()), max_iterations=100).run("Hello")
        assert (len(server.requests), len(server.connections)) == (101, 1)


@pytest.mark.slow
async def test_an_abandoned_reply_closes_its_connection_while_the_run_goes_on():
    async def after(text):
        return await anyio.to_thread.run_sync(server.abandoned.wait, 60)

    with ModelServer([turn("Half a", then=HANG), "Whole"], keep_alive=True) as server:
        result = await SequentialAgent([LlmAgent(server.model(idle_timeout=0.5)), after]).run("Hello")
        assert (result.output, len(server.connections)) == (True, 2)


async def test_a_connection_serves_other_runs_threads_and_event_loops(anyio_backend):
    with ModelServer([http_error(401)], default="Hi", keep_alive=True) as server:
        agent = LlmAgent(server.model())
        with pytest.raises(RunFailed):
            await agent.run("Hello")
        for _ in range(2):
            await anyio.to_thread.run_sync(lambda: anyio.run(agent.run, "Hello", backend=anyio_backend))
        assert (len(server.requests), len(server.connections)) == (3, 1)


async def test_a_connection_that_the_server_closed_or_that_is_old_is_not_used(monkeypatch):
    with ModelServer(default="Hi", keep_alive=True) as server:
        agent = LlmAgent(server.model(retries=0))
        await agent.run("Hello")
        server.hang_up()
        assert server.connections[0].wait(60)
        await agent.run("Hello")
        monkeypatch.setattr(connections, "_KEEP_ALIVE", -1)
        await agent.run("Hello")
        gc.collect()
        assert len(server.connections) == 3
        assert server.connections[1].wait(60)


async def test_behind_a_proxy_a_runs_connection_ends_with_it(monkeypatch):
    with ModelServer(default="Hi", keep_alive=True) as proxy, ModelServer() as server:
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "")
        await LoopAgent(LlmAgent(server.model()), max_iterations=3).run("Hello")
        assert [request.path for request in proxy.requests] == [f"{server.url}/chat/completions"] * 3
        (closed,) = proxy.connections
        assert closed.wait(60)


async def test_an_address_that_refuses_is_passed_over(monkeypatch):
    with ModelServer(default="Hi") as server, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        addresses = unheard.getsockname(), ("127.0.0.1", int(server.origin.rpartition(":")[2]))
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", address) for address in addresses]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
        assert (await LlmAgent(server.model(base_url="http://localhost:1/v1", retries=0)).run("Hello")).output == "Hi"


async def test_tls_carries_large_bodies_and_refuses_a_certificate_for_another_name_or_of_a_stranger(monkeypatch):
    def serving(authority, name):
        authority.issue_cert(name).configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        return ModelServer(default=lambda request: request.body["messages"][0]["content"], keep_alive=True, tls=context)

    ours = trustme.CA()
    trusting = ssl.create_default_context(cadata=ours.cert_pem.bytes().decode())
    connections.shared_client()  # made before the patch, since it lasts
    monkeypatch.setattr(connections, "ssl_context", lambda: trusting)
    with serving(ours, "127.0.0.1") as server:
        for text in ("Hi", "x" * 5_000_000):
            assert (await LlmAgent(server.model(retries=0)).run(text)).output == text
        assert len(server.connections) == 1
    for server in (serving(ours, "localhost"), serving(trustme.CA(), "127.0.0.1")):
        with server, pytest.raises(RunFailed, match="certificate that is not trusted"):
            await LlmAgent(server.model()).run("Hi")
        assert server.requests == []
