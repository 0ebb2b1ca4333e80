"""Talking to an MCP server through the official SDK."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator
from typing import IO, TYPE_CHECKING, Any, TextIO, cast
from urllib.parse import urlsplit

from loopwright.core import engine
from loopwright.core.errors import LoopwrightError, UsageError
from loopwright.tools.shared.extras import require
from loopwright.tools.shared.on_demand import OnDemand, first_cause
from loopwright.tools.shared.text import hidden, one_line
from loopwright.tools.shared.urls import origin

if TYPE_CHECKING:
    from mcp import Client

    from loopwright.tools.mcp.toolset import Mcp

_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|credential|cookie", re.IGNORECASE)
_MARK = "LOOPWRIGHT_MCP_SERVER"


class McpFailed(LoopwrightError):
    """An MCP server cannot be reached, or says that a call failed."""


class Connection(OnDemand["Client"]):
    """One agent's connection to a server. It is made when first needed, and again after it breaks."""

    def __init__(self, server: Mcp) -> None:
        super().__init__(self._connect)
        self._server = server
        self._label = f"the MCP server at {origin(server.url)}" if server.url else "the MCP server"
        self._secrets: set[str] = set()
        self._last_status = 0

    async def list_tools(self) -> list[dict[str, Any]]:
        """The server's tools, as plain data."""
        client, tools, cursor = await self.get(), {}, None
        with engine.CancelScope() as deadline:
            engine.cancel_in(deadline, self._server.start_timeout)
            while True:
                page = await client.list_tools(cursor=cursor)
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

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """A tool's result as text."""
        client = await self.get()
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED

        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            problem = one_line(hidden(str(error), self._secrets), 1000)
            if (isinstance(error, MCPError) and error.code == CONNECTION_CLOSED) or self._last_status in (400, 404):
                self.discard(client)
                problem = (
                    f"the connection to {self._label} broke ({problem}), so the call may or may not have had its "
                    "effect. The next call connects anew, and the server may have forgotten earlier ones."
                )
            raise McpFailed(problem) from None
        parts = [_as_text(block) for block in result.content]
        if result.structured_content is not None and not any(block.type == "text" for block in result.content):
            parts.append(json.dumps(result.structured_content, ensure_ascii=False))
        text = hidden("\n".join(parts), self._secrets)
        if result.is_error:
            raise McpFailed(text or "the server says that the call failed, but not why")
        return text

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        await require("mcp", "mcp")
        from mcp import Client

        self._last_status = 0
        with tempfile.TemporaryFile("a+b") as log:
            try:
                with engine.CancelScope() as deadline:
                    engine.cancel_in(deadline, self._server.start_timeout)
                    async with Client(self._over_http() if self._server.url else self._over_stdio(log)) as client:
                        engine.cancel_in(deadline, float("inf"))
                        yield client
                        return
                raise TimeoutError(f"no answer within the `start_timeout` of {self._server.start_timeout:g} s")
            except Exception as error:
                cause = first_cause(error)
                if isinstance(cause, UsageError):
                    raise cause from None
                raise McpFailed(f"cannot connect to {self._label}: {self._explained(cause, log)}") from None

    def _explained(self, error: BaseException, log: IO[bytes]) -> str:
        if self._last_status >= 400:
            cure = "`token_env` or `headers`" if self._last_status in (401, 403) else "`url`"
            return f"it answered with HTTP {self._last_status}. Check {cure}"
        log.seek(max(0, log.seek(0, os.SEEK_END) - 20_000))
        said = hidden(log.read().decode(errors="replace"), self._secrets).strip()[-1000:]
        reason = one_line(hidden(str(error), self._secrets), 500) or type(error).__name__
        return f"{reason}. It last wrote:\n{said}" if said else reason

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
            if response.request.method == "POST":  # the SDK reports every HTTP error in the same words
                self._last_status = response.status_code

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
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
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


def _as_text(block: Any) -> str:
    """A piece of a result. What is not text is named."""
    if block.type == "text":
        return str(block.text)
    if block.type == "resource_link":
        return f"[Link: {block.name} {block.uri}]"
    if block.type == "resource" and hasattr(block.resource, "text"):
        return f"[Resource: {block.resource.uri}]\n{block.resource.text}"
    if block.type == "resource":
        return f"[Resource, not shown: {block.resource.uri}, {block.resource.mime_type or 'binary'}]"
    return f"[{block.type.capitalize()}, not shown: {getattr(block, 'mime_type', 'unknown format')}]"
