import os

import pytest

from tests.support.model_server import ModelServer

_PROVIDER_VARIABLES = ("OPENAI_", "ANTHROPIC_", "OPENROUTER_", "GEMINI_", "OLLAMA_", "LOOPWRIGHT_MODEL")


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(_PROVIDER_VARIABLES):
            monkeypatch.delenv(name)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(params=["openai", "anthropic"])
def protocol(request):
    return request.param
