"""The HTTP that models share: the client, streamed replies within bounds, and network failures."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from loopwright.core.base.model import ModelError
from loopwright.core.runtime import engine
from loopwright.core.runtime.resources import current_resources
from loopwright.models.providers import Target

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT = 10.0
MAX_ERROR_BYTES = 64 * 2**10
_ERROR_BODY_WAIT = 10.0
_END_OF_BODY_WAIT = 0.5


@asynccontextmanager
async def http_client() -> AsyncIterator[httpx2.AsyncClient]:
    """The process's client, or behind a proxy the current run's. Outside a run, that one lasts for the block."""
    from loopwright.models import connections

    async with current_resources() as resources:
        if resources.get(connections.has_proxy, connections.has_proxy):
            yield resources.get(http_client, connections.new_client, lambda client: client.aclose())
        else:
            yield connections.shared_client()


class BrokenStream(ModelError):
    """The connection failed, or the server fell silent."""

    _reported_as = "ModelError"


class Stream:
    """A response whose body is read piece by piece, and may be left part-way."""

    def __init__(self, response: httpx2.Response, target: Target) -> None:
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self._response = response
        self._chunks = response.aiter_bytes()
        self._target = target
        self._wait_left = target.idle_timeout

    async def read(self) -> bytes:
        """The next bytes, or none at the end. All the waits since `note_progress` count against the idle timeout."""
        import httpx2

        start = engine.now()
        if self._wait_left > 0:
            try:
                with engine.CancelScope() as scope:
                    engine.cancel_in(scope, self._wait_left)
                    return await anext(self._chunks, b"")
            except (httpx2.RequestError, OSError) as error:
                raise network_error(error, self._target) from None
            finally:
                self._wait_left -= engine.now() - start
        raise _silence(self._target.idle_timeout)

    def note_progress(self) -> None:
        """Start the idle timeout again."""
        self._wait_left = self._target.idle_timeout

    async def read_error(self) -> str:
        """The start of a failed response's body."""
        return (await self._read_rest(_ERROR_BODY_WAIT)).decode(errors="replace").strip()

    async def release(self) -> None:
        """Read past the reply to the end of the body, since only then can the connection serve another request."""
        if self.headers.get("connection", "").lower() != "close":
            await self._read_rest(_END_OF_BODY_WAIT)

    async def close(self) -> None:
        """Close the connection, unless the body was read to its end."""
        # Closing `_chunks` would leave a generator inside httpx2 to the garbage collector, and trio warns of that.
        # Reading on from the closed socket fails at once, and ends them all.
        with engine.CancelScope(shield=True), suppress(Exception):
            await self._response.aclose()
            async for _ in self._chunks:
                pass

    async def _read_rest(self, seconds: float) -> bytes:
        self._wait_left = min(seconds, self._target.idle_timeout)
        rest = b""
        with suppress(ModelError):
            while len(rest) < MAX_ERROR_BYTES and (chunk := await self.read()):
                rest += chunk
        return rest[:MAX_ERROR_BYTES]


@asynccontextmanager
async def post(http: httpx2.AsyncClient, target: Target, body: bytes) -> AsyncIterator[Stream]:
    """Send `body` to the endpoint's chat completions."""
    import httpx2

    headers = {"accept": "application/json", "content-type": "application/json", "user-agent": "loopwright"}
    headers |= target.endpoint.request_headers()
    timeout = httpx2.Timeout(target.idle_timeout, connect=CONNECT_TIMEOUT)
    url = target.endpoint.url_for("chat/completions")
    try:
        request = http.build_request("POST", url, content=body, headers=headers, timeout=timeout)
        response = await http.send(request, stream=True)
    except (httpx2.RequestError, OSError) as error:
        raise network_error(error, target) from None
    stream = Stream(response, target)
    try:
        yield stream
    finally:
        await stream.close()


def _silence(idle_timeout: float) -> BrokenStream:
    message = f"sent nothing of its reply for {idle_timeout:g} s. If the model is that slow, raise idle_timeout."
    return BrokenStream(message, retryable=True)


def network_error(error: BaseException, target: Target) -> BrokenStream:
    """What an error of the HTTP client means, and what to do about it."""
    import httpx2

    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    detail = str(error) or type(error).__name__
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return BrokenStream(f"has a certificate that is not trusted ({detail}). Set SSL_CERT_FILE to its authority's.")
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        start = " (ollama serve)" if target.endpoint.provider == "ollama" else ""
        return BrokenStream(
            f"cannot be reached ({detail}). Check the network, that the server is running{start}, "
            f"and its address (base_url= or {target.endpoint.url_variable}).",
            retryable=True,
        )
    if isinstance(error, httpx2.TimeoutException):
        return _silence(target.idle_timeout)
    return BrokenStream(f"dropped the connection ({detail}).", retryable=True)
