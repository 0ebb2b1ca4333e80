import subprocess
import sys

import pytest

from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import Usage
from loopwright.models import AnthropicModel, OpenAIModel, Price, resolve_model
from tests.support.asking import ask, failure
from tests.support.model_server import http_error

pytestmark = pytest.mark.anyio
PROVIDERS = ["openai", "anthropic", "openrouter", "gemini", "ollama"]


@pytest.fixture
def credentials(monkeypatch):
    for provider in PROVIDERS:
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", f"secret-of-{provider}")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, f"secret-of-{name.partition('_')[0].lower()}")
    for sdk in ("openai", "anthropic"):
        monkeypatch.setenv(f"{sdk.upper()}_CUSTOM_HEADERS", f"X-Gate: secret-of-{sdk}\nAuthorization: secret-of-{sdk}")


def secrets_sent(server):
    return {value.removeprefix("Bearer ") for value in server.requests[-1].headers.values() if "secret" in value}


def test_names(monkeypatch):
    model = resolve_model("ollama:qwen3:8b")
    assert (model.provider, model.name) == ("ollama", "qwen3:8b")
    assert resolve_model(model) is model
    with pytest.raises(UsageError, match="LOOPWRIGHT_MODEL"):
        resolve_model(None)
    monkeypatch.setenv("LOOPWRIGHT_MODEL", "ollama:qwen3:8b")
    assert resolve_model(None).identity == model.identity


@pytest.mark.parametrize("name", ["gpt-5", "opnai:gpt-5", "openai:", "", 7])
def test_a_bad_name_lists_the_providers(name):
    with pytest.raises(UsageError, match=", ".join(PROVIDERS)):
        resolve_model(name)


@pytest.mark.parametrize("provider", PROVIDERS[:-1])
def test_a_missing_key_names_its_variable(provider, credentials, monkeypatch):
    monkeypatch.delenv(f"{provider.upper()}_API_KEY")
    with pytest.raises(UsageError, match=f"{provider.upper()}_API_KEY"):
        resolve_model(f"{provider}:name")


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_preset_sends_its_own_credentials_only(server, provider, credentials, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.origin)
    server.add(http_error(401))
    assert f"{provider.upper()}_API_KEY" in str(await failure(resolve_model(f"{provider}:name")))
    assert secrets_sent(server) == {f"secret-of-{provider}"}


async def test_another_host_gets_only_what_it_is_given(server, protocol, credentials):
    server.add("ok", "ok")
    await ask(server.model(protocol))
    assert not secrets_sent(server) and "authorization" not in server.requests[0].headers
    await ask(server.model(protocol, api_key="secret-given\n", headers={"X-Gate": "secret-header"}))
    assert secrets_sent(server) == {"secret-given", "secret-header"}


async def test_a_server_of_your_own_needs_no_key(server, protocol, monkeypatch):
    for name, url in server.env.items():
        monkeypatch.setenv(name, url)
    server.add("Hi")
    assert (await ask(resolve_model(f"{protocol}:name"))).message.text == "Hi"
    assert server.requests[0].path == {"openai": "/v1/chat/completions", "anthropic": "/v1/messages"}[protocol]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base_url": "127.0.0.1:8080"}, "base URL"),
        ({"base_url": "http://127.0.0.1:port"}, "base URL"),
        ({"api_key": "secret\nkey"}, "one line"),
        ({"headers": {"X-Key": "“secret”"}}, "X-Key"),
        ({"headers": {"X Key": "secret"}}, "headers="),
        ({"retries": -1}, "retries"),
        ({"idle_timeout": 0}, "idle_timeout"),
        ({"price": 3}, "Price"),
        ({"provider": "anthropic"}, "provider"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(UsageError, match=words) as caught:
        OpenAIModel("name", **{"provider": "ollama", **options})
    assert "secret" not in str(caught.value)


def test_identity_tells_servers_apart(server):
    assert server.model().identity != OpenAIModel("scripted", api_key="k").identity


@pytest.mark.slow
def test_importing_and_choosing_load_no_sdk():
    code = (
        "import sys, loopwright.testing; from loopwright.models import *;"
        "resolve_model('ollama:x'); AnthropicModel('x', api_key='k');"
        "print({'openai', 'anthropic', 'genai_prices', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_given_price():
    usage = Usage(1_000_000, 2_000_000, cached_tokens=500_000, cache_write_tokens=250_000)
    model = OpenAIModel("gpt-4o", api_key="k", price=Price(input=4, output=10, cached=1, cache_write=8))
    assert model.price(usage) == 1 + 20 + 0.5 + 2
    assert Price(input=4, output=10).of(usage) == 24
    assert OpenAIModel("qwen3", provider="ollama", price=Price(input=0, output=0)).price(usage) == 0


@pytest.mark.parametrize("rate", [-1, float("nan"), float("inf"), "3", None])
def test_a_bad_price(rate):
    with pytest.raises(UsageError, match="per million"):
        Price(input=rate, output=1)


def test_listed_prices(credentials):
    usage = Usage(1000, 100, cached_tokens=500, cache_write_tokens=200)
    assert AnthropicModel("claude-sonnet-4-6").price(usage) == pytest.approx((900 + 150 + 750 + 1500) / 1e6)
    for name in ("openai:gpt-4o", "gemini:gemini-2.5-flash", "openrouter:anthropic/claude-sonnet-4.5"):
        assert resolve_model(name).price(usage) > 0
        assert resolve_model(name).price(Usage()) == 0


def test_unknown_prices_are_not_zero(server, credentials):
    unlisted = map(resolve_model, ["openai:no-such-model", "openai:whisper-1", "ollama:gpt-4o"])
    for model in (*unlisted, server.model(name="gpt-4o"), server.model("anthropic", "claude-sonnet-4-6")):
        assert (model.price(Usage()), model.price(Usage(10, 5))) == (None, None)


@pytest.mark.slow
def test_importing_the_agent_loads_no_adapter():
    code = "import sys; from loopwright import LlmAgent; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "loopwright.models.call" in loaded
    assert not {"loopwright.models.http_model", "loopwright.models.chat", "pydantic_ai", "httpx2"} & set(loaded)
