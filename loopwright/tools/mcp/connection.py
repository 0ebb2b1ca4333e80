"""Talking to an MCP server through the official SDK."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import signal
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import IO, TYPE_CHECKING, Any, TextIO, cast
from urllib.parse import urlsplit

from loopwright.core.base.errors import LoopwrightError, UsageError
from loopwright.core.base.media import Media
from loopwright.core.runtime import engine
from loopwright.tools.mcp.results import read_result
from loopwright.tools.shared.on_demand import OnDemand, first_cause, require
from loopwright.tools.shared.text import hidden, one_line, origin

if TYPE_CHECKING:
    from mcp import Client

    from loopwright.tools.mcp.toolset import Mcp

_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|credential|cookie", re.IGNORECASE)
_MARK = "LOOPWRIGHT_MCP_SERVER"
_MAX_RESULT_BYTES = 32 * 2**20  # room for the largest `Media` in base64
_TOO_LARGE = "the call was made, but its result is over the limit of 32 MiB. Ask for less at a time."


class McpFailed(LoopwrightError):
    """An MCP server cannot be reached, or says that a call failed."""


class _HttpStatus:
    """How a server last answered one task's requests. The SDK reports every HTTP error in the same words."""

    def __init__(self) -> None:
        self.code = 0
        self.challenge = ""
        _http_status.set(self)


_http_status: ContextVar[_HttpStatus] = ContextVar("mcp_http_status")


class Connection(OnDemand["Client"]):
    """One agent's connection to a server. It is made when first needed, and again after it breaks."""

    def __init__(self, server: Mcp) -> None:
        super().__init__(self._connect)
        self._server = server
        self._label = f"the MCP server at {origin(server.url)}" if server.url else "the MCP server"
        self._secrets: set[str] = set()
        self._client: Client | None = None
        self._is_list_stale = False

    async def describe(self) -> dict[str, Any]:
        """The server's instructions and tools, as plain data."""
        client = await self.get()
        return {"instructions": self._hidden(client.instructions or ""), "tools": await self._list_tools(client)}

    async def relist_tools(self) -> list[dict[str, Any]] | None:
        """The server's tools, if they may have changed. It never connects."""
        if (client := self._client) is None:
            return None
        # A notice of change can arrive after the result that caused it, so a server that may send one is asked.
        if self._is_list_stale or getattr(client.server_capabilities.tools, "list_changed", False):
            try:
                return await self._list_tools(client)
            except McpFailed as error:
                self._is_list_stale = True
                logging.getLogger("loopwright").warning("The last list of MCP tools stays on offer: %s", error)
        return None

    async def call(self, name: str, arguments: dict[str, Any]) -> str | list[str | Media]:
        """A tool's result: text, or a list of text and media."""
        client, status = await self.get(), _HttpStatus()
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if f"exceeded the {_MAX_RESULT_BYTES} byte limit" in str(error):  # the SDK gives it no code of its own
                raise McpFailed(_TOO_LARGE) from None
            problem = self._problem(error, status)
            if self._discard_if_broken(client, error, status):
                problem = (
                    f"the connection to {self._label} broke ({problem}), so the call may or may not have had its "
                    "effect. The next call connects anew, and the server may have forgotten earlier ones."
                )
            raise McpFailed(problem) from None
        if len(result.model_dump_json().encode()) > _MAX_RESULT_BYTES:
            raise McpFailed(_TOO_LARGE)
        parts = [self._hidden(part) if isinstance(part, str) else part for part in read_result(result)]
        text = "\n".join(map(str, parts))
        if result.is_error:
            raise McpFailed(text or "the server says that the call failed, but not why")
        return parts if any(isinstance(part, Media) for part in parts) else text

    async def _list_tools(self, client: Client) -> list[dict[str, Any]]:
        tools, cursor, status = {}, None, _HttpStatus()
        self._is_list_stale = False
        with engine.CancelScope() as deadline:
            engine.cancel_in(deadline, self._server.start_timeout)
            while True:
                try:
                    page = await client.list_tools(cursor=cursor, cache_mode="refresh")
                except Exception as error:
                    self._discard_if_broken(client, error, status)
                    raise McpFailed(f"cannot list the tools of {self._label}: {self._problem(error, status)}") from None
                for tool in page.tools:
                    if tool.execution is None or tool.execution.task_support != "required":
                        tools[tool.name] = {
                            "name": tool.name,
                            "description": tool.description or tool.title or "",
                            "schema": tool.input_schema,
                            "read_only": bool(tool.annotations and tool.annotations.read_only_hint),
                        }
                if not (cursor := page.next_cursor):
                    return list(tools.values())
        raise McpFailed(f"{self._label} did not list its tools in time: check it, or raise `start_timeout`")

    def _discard_if_broken(self, client: Client, error: Exception, status: _HttpStatus) -> bool:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED

        is_broken = (isinstance(error, MCPError) and error.code == CONNECTION_CLOSED) or status.code in (400, 404)
        if is_broken:
            self.discard(client)
        return is_broken

    async def _on_message(self, message: Any) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self._is_list_stale = True

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        await require("mcp", "mcp")
        from mcp import Client

        status = _HttpStatus()
        with tempfile.TemporaryFile("a+b") as log:
            try:
                with engine.CancelScope() as deadline:
                    engine.cancel_in(deadline, self._server.start_timeout)
                    transport = self._over_http() if self._server.url else self._over_stdio(log)
                    async with Client(transport, message_handler=self._on_message) as client:
                        engine.cancel_in(deadline, float("inf"))
                        self._client, self._is_list_stale = client, True  # a restarted server may have other tools
                        try:
                            yield client
                        finally:
                            self._client = None
                        return
                raise TimeoutError(f"no answer within the `start_timeout` of {self._server.start_timeout:g} s")
            except Exception as error:
                cause = first_cause(error)
                if isinstance(cause, UsageError):
                    raise cause from None
                raise McpFailed(f"cannot connect to {self._label}: {self._why_not(cause, status, log)}") from None

    def _why_not(self, error: BaseException, status: _HttpStatus, log: IO[bytes]) -> str:
        if status.code >= 400 and status.code not in (401, 403):
            return f"it answered with HTTP {status.code}. Check `url`"
        log.seek(max(0, log.seek(0, os.SEEK_END) - 20_000))
        said = self._hidden(log.read().decode(errors="replace")).strip()[-1000:]
        reason = self._problem(error, status)
        return f"{reason}. It last wrote:\n{said}" if said else reason

    def _problem(self, error: BaseException, status: _HttpStatus) -> str:
        said = one_line(self._hidden(str(error)), 1000) or type(error).__name__
        if status.code not in (401, 403):
            return f"{said} (HTTP {status.code})" if status.code >= 400 else said
        if not (self._server.token_env or self._server.headers):
            cause = "neither is set, and signing in with OAuth is not supported"
        elif status.code == 401:
            cause = "the credentials are wrong or have expired"
        else:
            cause = "the credentials do not permit this"
        detail = one_line(self._hidden(status.challenge), 300) or said
        return f"the server answered with HTTP {status.code}. Check `token_env` or `headers`: {cause} ({detail})"

    def _hidden(self, text: str) -> str:
        in_json = {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in self._secrets}
        return hidden(text, self._secrets | in_json)

    @contextlib.asynccontextmanager
    async def _over_stdio(self, log: IO[bytes]) -> AsyncIterator[Any]:
        from mcp import StdioServerParameters, stdio_client

        server, mark = self._server, uuid.uuid4().hex
        program, *arguments = server.command or ()
        env = {name: _variable(name) for name in server.secrets}
        env |= {name: value.get_secret_value() for name, value in server.env.items()}
        self._secrets |= {value for name, value in env.items() if name in server.secrets or _SECRET_NAME.search(name)}
        parameters = StdioServerParameters(command=program, args=arguments, env=env | {_MARK: mark}, cwd=server.cwd)
        with contextlib.ExitStack() as afterwards:
            async with stdio_client(parameters, cast(TextIO, log)) as streams:
                _end_its_group(mark, afterwards)
                yield streams

    @contextlib.asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note_status(response: httpx2.Response) -> None:
            # The SDK sends each request in the context of the task that made it.
            if response.request.method == "POST" and (status := _http_status.get(None)):
                status.code, status.challenge = response.status_code, response.headers.get("www-authenticate", "")

        server, url = self._server, self._server.url or ""
        headers = {name: value.get_secret_value().strip() for name, value in server.headers.items()}
        if server.token_env:
            headers["Authorization"] = f"Bearer {_variable(server.token_env).strip()}"
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise UsageError("a header or token for the MCP server has characters that HTTP forbids: copy it again")
        self._secrets |= {value.rpartition(" ")[2] for name, value in headers.items() if _SECRET_NAME.search(name)}
        self._secrets |= {urlsplit(url).query, urlsplit(url).password or ""}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [note_status]}) as http,
            streamable_http_client(
                url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=_MAX_RESULT_BYTES
            ) as streams,
        ):
            yield streams


def _variable(name: str) -> str:
    if name not in os.environ:
        raise UsageError(f"the MCP server needs the environment variable {name}: set it")
    return os.environ[name]


def _end_its_group(mark: str, stack: contextlib.ExitStack) -> None:
    """Have `stack` end whatever the marked server starts. The SDK does so only if the server itself refuses to end."""
    if sys.platform == "win32":
        return  # the SDK's job object does it
    import psutil

    def kill(group: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)

    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.environ().get(_MARK) == mark:
                stack.callback(kill, child.pid)
