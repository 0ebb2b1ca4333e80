import anyio
import pytest

from loopwright import LlmAgent, LoopAgent, RunFailed, SequentialAgent
from tests.support.model_server import HANG, ModelServer, http_error, turn

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])]


async def test_a_hundred_calls_share_one_connection_that_ends_with_the_run():
    with ModelServer(["Hi", http_error(503)], default="Hi", keep_alive=True) as server:
        await LoopAgent(LlmAgent(server.model()), max_iterations=100).run("Hello")
        assert (len(server.requests), len(server.connections)) == (101, 1)
        assert server.connections[0].wait(60)


async def test_an_abandoned_reply_closes_its_connection_while_the_run_goes_on():
    async def after(text):
        return await anyio.to_thread.run_sync(server.abandoned.wait, 60)

    with ModelServer([turn("Half a", then=HANG), "Whole"], keep_alive=True) as server:
        result = await SequentialAgent([LlmAgent(server.model(idle_timeout=0.5)), after]).run("Hello")
        assert (result.output, len(server.connections)) == (True, 2)


async def test_a_failed_run_leaves_no_connection_open():
    with ModelServer([http_error(401)], keep_alive=True) as server:
        with pytest.raises(RunFailed):
            await LlmAgent(server.model()).run("Hello")
        assert server.connections[0].wait(60)
