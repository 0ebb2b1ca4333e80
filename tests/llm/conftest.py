import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(params=["openai", "anthropic"])
def protocol(request):
    return request.param


@pytest.fixture
def model(server, protocol):
    """A real SDK, talking to the scripted server."""
    return server.model(protocol)
