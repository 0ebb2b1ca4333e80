"""`Mcp`: which server to use, and how its tools are offered to a model."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.media import Media
from loopwright.core.definitions.fields import Seconds
from loopwright.llm.tools import Tool
from loopwright.llm.toolset import LiveTools
from loopwright.tools.base import BuiltInToolset, LocalPath, WebAddress
from loopwright.tools.mcp.connection import Connection

_Digits = BeforeValidator(lambda value: str(value) if type(value) is int else value)  # as in `[--port, 8000]`
_Strings = Annotated[Sequence[Annotated[str, _Digits]], AfterValidator(tuple)]
_Variables = dict[str, Annotated[SecretStr, _Digits]]


class Mcp(BuiltInToolset):
    """The tools of an MCP server: a program to start (`command`), or one that serves streamable HTTP (`url`).

    A program gets no variable of the environment but the likes of `PATH` and `HOME`, those named in `secrets`, and
    `env`. `token_env` names the variable that holds a bearer token for `url`. A tool asks for approval unless the
    server marks it read-only.
    """

    command: _Strings | None = Field(default=None, kw_only=False, repr=False)
    cwd: LocalPath = Field(default=".", validate_default=True)
    env: _Variables = Field(default_factory=dict)
    secrets: _Strings = ()

    url: WebAddress | None = Field(default=None, repr=False)
    headers: _Variables = Field(default_factory=dict)
    token_env: str | None = None

    prefix: str = Field(default="", pattern=r"^[A-Za-z0-9_-]{0,32}$")
    timeout: Seconds | None = 300
    start_timeout: Seconds = 60

    @model_validator(mode="before")
    @classmethod
    def _command_is_a_list(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(fields.get("command"), str):
            raise ValueError("`command` is a list of the program and its arguments; give a server's address as `url`")
        return fields

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command`, to start a server, or `url`, to use a running one")
        if self.url and (self.env or self.secrets):
            raise ValueError("`env` and `secrets` go with `command`: for a `url`, use `headers` or `token_env`")
        if self.command and (self.headers or self.token_env):
            raise ValueError("`headers` and `token_env` go with `url`: for a `command`, use `env` or `secrets`")
        return self

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        connection = Connection(self)
        async with connection.available():
            # Recorded, so that a replay meets the same tools and approvals, and needs no server.
            described = await ctx.decide(connection.describe)
            if isinstance(described, list):  # a run that was stored when only the tools were recorded
                described = {"instructions": "", "tools": described}
            names = [each["name"] for each in described["tools"]]
            for name in self.only or ():
                if name not in names:
                    raise UsageError(f"`only` names {name!r}, which is no tool of the MCP server.{hint(name, names)}")
            build = functools.partial(self._tools_from, connection)
            yield LiveTools(described["tools"], build, connection.relist_tools, described["instructions"])

    def _tools_from(self, connection: Connection, listing: list[dict[str, Any]]) -> list[Tool]:
        names = _valid_names([each["name"] for each in listing], self.prefix)
        chosen = [each for each in listing if self.only is None or each["name"] in self.only]
        return [self._tool(connection, each, names[each["name"]]) for each in chosen]

    def _tool(self, connection: Connection, listed: dict[str, Any], name: str) -> Tool:
        async def call(**arguments: Any) -> str | list[str | Media]:
            return await connection.call(listed["name"], arguments)

        make = self._reading if listed["read_only"] else self._changing
        schema = {"properties": {}, **listed["schema"], "type": "object"}
        schema.pop("$schema", None)  # some providers refuse it
        return make(call, name=name, description=listed["description"], parameters=schema)


def _valid_names(names: Sequence[str], prefix: str) -> dict[str, str]:
    """Each name as providers accept it. One that would be too long, or the same as another, ends in a hash."""
    cleaned = {name: re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-]|$)", "_", prefix + name) for name in names}
    uses = Counter(cleaned.values())
    return {
        name: clean
        if len(clean) <= 64 and (uses[clean] == 1 or clean == prefix + name)
        else f"{clean[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
        for name, clean in cleaned.items()
    }
