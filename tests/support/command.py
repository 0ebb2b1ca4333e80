"""Running the command: in this process, as a child, or on a pseudo-terminal."""

import json
import os
import re
import select
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "loopwright"]
PATIENCE = 90


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)


def write(folder, files):
    """Write files, and return the path of the first."""
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return Path(folder, next(iter(files)))


def in_child(*arguments, env=None, input=""):
    done = subprocess.run(
        [*COMMAND, *arguments],
        input=input,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        timeout=PATIENCE,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class OnTerminal:
    """The command with stdin and stderr on a pseudo-terminal, and stdout on it too or on a pipe."""

    def __init__(self, *arguments, pipe=True):
        self.raw = b""
        self._seen = 0
        self._terminal, child_end = os.openpty()
        self.process = subprocess.Popen(
            [*COMMAND, *arguments],
            stdin=child_end,
            stdout=subprocess.PIPE if pipe else child_end,
            stderr=child_end,
            env={**os.environ, "TERM": "xterm-256color", "COLUMNS": "100", "PYTHONUTF8": "1"},
            start_new_session=True,
        )
        os.close(child_end)

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))

    def expect(self, pattern):
        """Read until `pattern` appears, after whatever was last expected."""
        while not (match := re.compile(pattern).search(self.text, self._seen)):
            assert self._read(), f"{pattern!r} never came:\n{self.text}"
        self._seen = match.end()
        return match

    def type(self, keys):
        os.write(self._terminal, keys.encode())

    def finish(self):
        while self._read():
            pass
        out, _ = self.process.communicate(timeout=PATIENCE)
        return Outcome(self.process.returncode, (out or b"").decode(), self.text)

    def _read(self):
        assert select.select([self._terminal], [], [], PATIENCE)[0], f"the command went quiet:\n{self.text}"
        try:
            data = os.read(self._terminal, 65536)
        except OSError:  # Linux's way to say that the other end closed
            return False
        self.raw += data
        return bool(data)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()
        os.close(self._terminal)
