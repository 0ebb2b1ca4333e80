"""`Shell`: running commands and Python code in a sandbox."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.fields import Positive, Seconds
from loopwright.llm.tools import Tool
from loopwright.tools.base import BuiltInToolset, LocalPath
from loopwright.tools.shared.places import real_root, store_files
from loopwright.tools.shell.processes import CommandResult, Output, run_program
from loopwright.tools.shell.sandbox import SYSTEM_PATH, confined, unavailable

_Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Value = Annotated[str, Field(coerce_numbers_to_str=True)]
_Paths = Annotated[Sequence[LocalPath], AfterValidator(tuple)]
_LOCALE = ("LANG", "LC_ALL", "TZ")
_HOST = ("PATH", "HOME", "USER", "TMPDIR", "SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "TEMP", "TMP")
# A cached .pyc can hide an edit made within the same second.
_PYTHON = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}


class Shell(BuiltInToolset):
    """Lets a model run commands and Python code in `root`, under bubblewrap unless `sandbox` is false."""

    _names: ClassVar[Sequence[str]] = ("run_command", "run_python")

    root: LocalPath = Field(default=".", kw_only=False, validate_default=True)
    timeout: Seconds | None = 120
    sandbox: bool = True
    network: bool = False
    readable: _Paths = ()
    writable: _Paths = ()
    env: dict[_Name, _Value] = Field(default_factory=dict)
    """Variables to set."""
    secrets: Annotated[Sequence[_Name], AfterValidator(tuple)] = ()
    """Variables to pass on from this process. Their values are masked in the output."""
    max_output_bytes: Positive = 16_000

    @model_validator(mode="after")
    def _limits_have_a_sandbox(self) -> Self:
        denies_network = "network" in self.model_fields_set and not self.network
        if not self.sandbox and (denies_network or self.readable or self.writable):
            raise ValueError("only the sandbox can limit `network`, `readable` and `writable`: drop them, or keep it")
        return self

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        """The tools, for one execution of an agent. With no working sandbox, it fails before the model is asked."""
        await self._check(ctx)

        async def run_command(ctx: Context, command: str) -> str:
            return _told(await self._run(_in_shell(command), ctx, self.timeout))

        async def run_python(ctx: Context, code: str) -> str:
            return _told(await self._run([sys.executable, "-c", code], ctx, self.timeout))

        limits = " Each call starts afresh in the workspace, and only files there last."
        limits += " There is no network." * (self.sandbox and not self.network)
        purposes = {run_command: "Run a shell command.", run_python: "Run Python code. Print what you want to see."}
        # The timeout is kept here rather than by the tool, so that the model still gets the output so far.
        tools = [self._changing(call, timeout=None, description=text + limits) for call, text in purposes.items()]
        yield self._offered(tools)

    async def run(self, command: str, ctx: Context) -> CommandResult:
        """Run a command from your own step or hook, with this shell's limits and without approval."""
        await self._check(ctx)
        return await self._run(_in_shell(command), ctx, self.timeout)

    async def _check(self, ctx: Context) -> None:
        """Tell a sandbox that cannot start from a command that fails."""
        real_root(self.root)
        self._secrets()
        if self.sandbox and (trial := await self._run(["/bin/sh", "-c", ":"], ctx, 60)).exit_code:
            raise unavailable(trial.output.strip() or f"bwrap ended with code {trial.exit_code}")

    async def _run(self, program: list[str], ctx: Context, timeout: float | None) -> CommandResult:
        root, secrets = real_root(self.root), self._secrets()
        if self.sandbox:
            readable, writable = [*map(Path, self.readable)], [*map(Path, self.writable)]
            program = confined(Path(self.root), readable, writable, store_files(ctx), network=self.network) + program
        environment = self._environment() | self.env | secrets
        return await run_program(program, root, environment, Output(self.max_output_bytes, secrets), timeout)

    def _environment(self) -> dict[str, str]:
        names = _LOCALE if self.sandbox else _LOCALE + _HOST
        variables = {"HOME": "/tmp", "PATH": os.pathsep.join(SYSTEM_PATH)} if self.sandbox else {"PATH": os.defpath}
        variables |= _PYTHON | {name: os.environ[name] for name in names if name in os.environ}
        return variables | {"PATH": os.path.dirname(sys.executable) + os.pathsep + variables["PATH"]}

    def _secrets(self) -> dict[str, str]:
        if missing := next((name for name in self.secrets if name not in os.environ), None):
            raise UsageError(f"the shell's `secrets` names {missing}, which is not set: export it, or drop it")
        return {name: os.environ[name] for name in self.secrets}


def _in_shell(command: str) -> list[str]:
    if sys.platform == "win32":
        return [sys.executable, "-c", "import os, sys; sys.exit(os.system(sys.argv[1]))", command]
    return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", "--", command]


def _told(result: CommandResult) -> str:
    return f"Exit code {result.exit_code}.\n{result.output}".removesuffix("\n")
