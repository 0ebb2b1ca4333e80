"""A model behind an HTTP API: its options, and one streamed request."""

from __future__ import annotations

import functools
import json
import math
import os
import ssl
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from loopwright.core import engine
from loopwright.core.errors import UsageError
from loopwright.core.model import Delta, Model, ModelError, ModelRequest, ModelResponse, OnDelta
from loopwright.core.usage import Usage
from loopwright.models.failures import refusal
from loopwright.models.prices import Price, listed_price
from loopwright.models.providers import Endpoint
from loopwright.models.sse import FrameReader
from loopwright.models.wire import Assembler, Json, joined

if TYPE_CHECKING:
    import httpx2

_CONNECT_TIMEOUT = 10.0
_LONGEST_MESSAGE = 1200
_loaded_sdks: set[str] = set()


class RemoteModel(Model):
    """The part of an adapter that no protocol changes."""

    _sdk: ClassVar[str]
    _sdk_resource: ClassVar[str]

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        price: Price | None,
        retries: int,
        retry_delay: float,
        idle_timeout: float,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"{name!r} is not a model's name. Give the name that its provider lists.")
        if not (isinstance(retries, int) and retries >= 0 and 0 <= retry_delay < math.inf):
            raise UsageError("retries must be a whole number, and retry_delay a number of seconds, each from 0 up.")
        if not 0 < idle_timeout < math.inf:
            raise UsageError(f"idle_timeout is {idle_timeout}. Give a number of seconds above 0.")
        if not isinstance(price, Price | None):
            raise UsageError(f"price is {price!r}. Give Price(input=..., output=...), in dollars per million tokens.")
        self.provider = endpoint.provider
        self.name = name
        self.retries = retries
        self.retry_delay = retry_delay
        self.idle_timeout = idle_timeout
        self._endpoint = endpoint
        self._price = price

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.identity}>"

    @property
    def identity(self) -> str:
        return f"{self.provider}:{self.name} at {self._endpoint.public_url}"

    def price(self, usage: Usage) -> float | None:
        return self._price.of(usage) if self._price else listed_price(self.name, self._endpoint.public_url, usage)

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        if self._sdk not in _loaded_sdks:
            await engine.in_thread(self._load_sdk)
        async with aclosing(self._exchange(request)) as items:
            async for item in items:
                if isinstance(item, Delta):
                    await on_delta(item)
                else:
                    response = item
        return response

    @abstractmethod
    def _body(self, request: ModelRequest) -> Json:
        """The request's body, before its settings are applied."""

    @abstractmethod
    def _send(self, http: httpx2.AsyncClient, body: Json) -> AbstractAsyncContextManager[Any]:
        """Send `body` through the SDK, for its raw streaming response."""

    @abstractmethod
    def _assembler(self, request: ModelRequest) -> Assembler:
        """A new reader of one reply."""

    def _load_sdk(self) -> None:
        """Do the slow, one-time work: about a second of imports and certificates."""
        import_module(f"{self._sdk}.resources.{self._sdk_resource}")
        _ssl_context()
        self.price(Usage())
        _loaded_sdks.add(self._sdk)

    def _headers(self, *ambient: str) -> dict[str, Any]:
        """Our headers. Those that the SDK takes from the environment, `ambient` among them, go to its own host only."""
        omit, endpoint = import_module(self._sdk).omit, self._endpoint
        custom = os.environ.get(f"{self._sdk.upper()}_CUSTOM_HEADERS", "")
        ambient += tuple(line.partition(":")[0].strip() for line in custom.split("\n"))
        own_host = self.provider == self._sdk and endpoint.uses_environment
        headers: dict[str, Any] = {} if own_host else {name.lower(): omit for name in ambient if name}
        headers["authorization"] = f"Bearer {endpoint.key}" if endpoint.key else omit
        return headers | {name.lower(): value for name, value in endpoint.headers.items()}

    async def _exchange(self, request: ModelRequest) -> AsyncGenerator[Delta | ModelResponse]:
        # A generator, so that an error from the caller's `on_delta` is never taken for the provider's.
        reply = self._assembler(request)
        body = _sendable(_overlaid(self._body(request), request.settings) | {"stream": True})
        try:
            async with aclosing(self._frames(body, reply)) as frames:
                async for frame in frames:
                    for delta in self._deltas(frame, reply):
                        yield delta
                    if reply.done:
                        break
            if not reply.finish_labels:
                raise ModelError("closed the stream with no finish reason, so its reply is not whole.", retryable=True)
            yield reply.response()
        except ModelError as error:
            # Unchained, because the SDK's error may quote a key.
            message = self._endpoint.redact(f"{self.identity} {error}")[:_LONGEST_MESSAGE]
            raise type(error)(message, retryable=error.retryable, retry_after=error.retry_after) from None

    def _deltas(self, frame: Any, reply: Assembler) -> list[Delta]:
        try:
            if error := _error_in(frame):
                raise refusal(self._endpoint, self.name, error)
            return [delta for delta in reply.feed(frame) if delta.text or delta.name]
        except (AttributeError, KeyError, TypeError):
            raise ModelError(f"sent a frame of an unknown shape: {frame}", retryable=True) from None

    async def _frames(self, body: Json, reply: Assembler) -> AsyncGenerator[Any]:
        import httpx2

        sdk, reader = import_module(self._sdk), FrameReader()
        timeout = httpx2.Timeout(self.idle_timeout, connect=_CONNECT_TIMEOUT)
        try:
            # A pool belongs to one event loop and needs an owner to close it, so each request has its own.
            async with (
                httpx2.AsyncClient(verify=_ssl_context(), timeout=timeout, follow_redirects=False) as http,
                self._send(http, body) as response,
                _reading(response.http_response) as chunks,
            ):
                async for chunk in chunks:
                    for frame in reader.feed(chunk):
                        yield frame
                    if reader.done:
                        return
        except sdk.APIStatusError as error:
            raise refusal(self._endpoint, self.name, error.body, error.status_code, error.response.headers) from None
        except (sdk.APIConnectionError, httpx2.RequestError, OSError) as error:
            if not reply.finish_labels:  # After the finish reason, only the usage can be lost.
                raise self._connection_error(error) from None
            return
        for frame in reader.close():
            yield frame
        if not reply.finish_labels and (text := reader.stray_text):
            if '"error"' in text:
                raise refusal(self._endpoint, self.name, text)
            raise ModelError(f"did not answer with an event stream. Check the base URL. It sent: {text}")

    def _connection_error(self, error: BaseException) -> ModelError:
        import httpx2

        causes = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        failure = next((cause for cause in causes if isinstance(cause, httpx2.RequestError)), error)
        detail = str(failure) or type(failure).__name__
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return ModelError(
                f"has a certificate that is not trusted ({detail}). Set SSL_CERT_FILE to its authority's."
            )
        if isinstance(failure, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            start = " (ollama serve)" if self.provider == "ollama" else ""
            message = (
                f"cannot be reached ({detail}). Check the network, that the server is running{start}, "
                f"and its address (base_url= or {self._endpoint.url_variable})."
            )
        elif isinstance(failure, httpx2.TimeoutException):
            message = f"sent nothing for {self.idle_timeout:g} s. If the model is that slow, raise idle_timeout."
        else:
            message = f"dropped the connection ({detail})."
        return ModelError(message, retryable=True)


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


@asynccontextmanager
async def _reading(response: httpx2.Response) -> AsyncIterator[AsyncIterator[bytes]]:
    """The chunks of a body, which may be left part-way."""
    chunks = response.aiter_bytes()
    try:
        yield chunks
    finally:
        # Closing `chunks` would leave a generator inside httpx2 to the garbage collector, and trio warns of that.
        # Reading on from the closed socket fails at once, and ends them all.
        with engine.CancelScope(shield=True), suppress(Exception):
            await response.aclose()
            async for _ in chunks:
                pass


def _error_in(frame: Json) -> Any:
    if frame.get("object") == "error":
        return frame
    return next((holder["error"] for holder in (frame, *(frame.get("choices") or ())) if holder.get("error")), None)


def _sendable(body: Json) -> Json:
    """`body` with U+FFFD for each lone surrogate. Odd file names hold them, and UTF-8 cannot."""
    try:
        sendable: Json = json.loads(joined([json.dumps(body, ensure_ascii=False, allow_nan=False)]))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The request is not JSON ({error}). Check its settings and schemas.") from None
    return sendable


def _overlaid(body: Json, settings: Mapping[str, Any]) -> Json:
    """`body` with `settings` on top. Objects merge, and None removes a field, for a server that rejects it."""
    body = dict(body)
    for key, value in settings.items():
        if value is None and key in body:
            del body[key]
        elif isinstance(value, Mapping) and isinstance(body.get(key), dict):
            body[key] = {**body[key], **value}
        else:
            body[key] = value
    return body
