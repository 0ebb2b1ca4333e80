"""The providers that a "provider:NAME" string can name, and the address and credentials of one server."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import ModelError

PROVIDERS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "ollama": "http://localhost:11434/v1",
}
"""Each provider's own URL. PROVIDER_BASE_URL overrides it, and PROVIDER_API_KEY holds the key."""

_HEADER_VARIABLES: dict[str, dict[str, str]] = {
    "openai": {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    "anthropic": {},
}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_PARAMETER = re.compile(r"key|token|secret|sig|code|pass|auth", re.IGNORECASE)
_LONGEST_MESSAGE = 1600
_SHORTEST_SECRET = 8
"""Anything shorter is a placeholder such as "none", and hiding it would garble messages."""


class Endpoint:
    """Where a model's requests go, and what they carry to be let in."""

    def __init__(self, provider: str, base_url: str | None, api_key: str | None, headers: Mapping[str, str]) -> None:
        self.provider = provider
        self.url_variable = f"{provider.upper()}_BASE_URL"
        key_variable = f"{provider.upper()}_API_KEY"
        configured = os.environ.get(self.url_variable, "").strip() or PROVIDERS[provider]
        self.url = base_url or configured
        origin = self._origin(self.url)
        self.public_url = origin + urlsplit(self.url).path.rstrip("/")
        """The URL without a password or a query, either of which may be secret."""
        self.is_custom = origin != self._origin(PROVIDERS[provider])
        self.uses_environment = not self.is_custom or origin == self._origin(configured)
        """Whether the environment's credentials were meant for this host."""
        self.key_source = key_variable if self.uses_environment and api_key is None else "api_key="
        if api_key is None and self.uses_environment:
            api_key = os.environ.get(key_variable)
        self.key = self._header_value(self.key_source, api_key or "")
        self.headers = {name: self._header_value(f"The header {name}", value) for name, value in headers.items()}
        if not all(map(_HEADER_NAME.fullmatch, headers)):
            raise UsageError("A name in headers= is not valid. Write headers={'X-Name': 'value'}.")
        if not self.key and not self.is_custom and provider != "ollama":
            raise UsageError(
                f"There is no API key for {provider}. Set {key_variable} or pass api_key=. "
                f"For a server of your own, set {self.url_variable}."
            )

    def url_for(self, path: str) -> str:
        """The URL of `path`, which goes between the base URL's own path and its query."""
        parts = urlsplit(self.url)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{path}", fragment="").geturl()

    def request_headers(self) -> dict[str, str]:
        """What lets a request in, by names in lower case."""
        key = {"authorization": f"Bearer {self.key}"} if self.key else {}
        return self._environment_headers() | key | {name.lower(): value for name, value in self.headers.items()}

    def _environment_headers(self) -> dict[str, str]:
        """The headers that the variables of the provider's own SDK ask for, if they were meant for this host."""
        if self.provider not in _HEADER_VARIABLES or not self.uses_environment:
            return {}
        headers = {
            name: self._header_value(variable, os.environ[variable])
            for name, variable in _HEADER_VARIABLES[self.provider].items()
            if os.environ.get(variable)
        }
        custom = f"{self.provider.upper()}_CUSTOM_HEADERS"
        for line in os.environ.get(custom, "").split("\n"):
            name, colon, value = line.partition(":")
            if colon and _HEADER_NAME.fullmatch(name.strip()):
                headers[name.strip().lower()] = self._header_value(f"Each header in {custom}", value)
        headers.pop("authorization", None)  # The key has its own variable.
        return headers

    def redact(self, text: str) -> str:
        """`text` without this endpoint's secrets, which a server may quote back."""
        parts = urlsplit(self.url)
        in_query = [value for name, value in parse_qsl(parts.query) if _SECRET_PARAMETER.search(name)]
        for secret in (self.key, parts.password or "", parts.query, *in_query, *self.headers.values()):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return text

    def _origin(self, url: str) -> str:
        try:
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
                return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
        except ValueError:
            pass
        raise UsageError(
            f"The base URL for {self.provider} is not valid. "
            f"Give base_url= or {self.url_variable} in the form http://HOST:PORT/PATH."
        )

    @staticmethod
    def _header_value(source: str, value: object) -> str:
        # The HTTP client would refuse such a value too, but would quote it in its error.
        if not isinstance(value, str) or not (value.isascii() and value.strip().isprintable()):
            raise UsageError(f"{source} must be one line of ASCII text. Check it for stray characters.")
        return value.strip()


class Target(NamedTuple):
    """What one request needs to know of the model that it is for."""

    identity: str
    name: str
    endpoint: Endpoint
    idle_timeout: float

    def named(self, error: ModelError) -> ModelError:
        """`error` with the model's name, and without its secrets. Raise it unchained: its cause may quote them."""
        message = self.endpoint.redact(f"{self.identity} {error}")[:_LONGEST_MESSAGE]
        return type(error)(message, retryable=error.retryable, retry_after=error.retry_after)
