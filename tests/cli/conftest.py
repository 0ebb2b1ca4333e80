import os
import subprocess
import sys

import pytest

from loopwright.cli import main
from tests.support.command import COMMAND, Outcome, write

STEPS = """
    import asyncio
    from pathlib import Path

    def note(text):
        with open("calls.txt", "a") as calls:
            calls.write(f"{text}\\n")

    async def add(number, ctx):
        return number + ctx.state.get("step", 1)

    def same(value):
        return value

    def noted(value):
        note(value)
        return value

    async def count(number, ctx):
        '''Waits in its fourth iteration for as long as the file `hold` exists.'''
        ctx.report(stage="[bold]warming", metric=number / 8)
        while number == 3 and Path("hold").exists():
            Path("waiting").touch()
            await asyncio.sleep(0.02)
        note(number)
        return number + 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with `steps.py` and `count.yaml`."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    counting = "{name: counting, type: loop, input: 0, body: 'steps.py:count', until: {type: fixed, iterations: 6}}"
    write(tmp_path, {"steps.py": STEPS, "count.yaml": counting})
    return tmp_path


@pytest.fixture
def calls(folder):
    return lambda: (folder / "calls.txt").read_text().split() if (folder / "calls.txt").exists() else []


@pytest.fixture
def loopwright(capfd):
    """Runs the command in this process."""

    def run(*arguments):
        capfd.readouterr()
        stdout, descriptor = sys.stdout, os.dup(1)
        try:
            with pytest.raises(SystemExit) as ending:
                main(list(arguments))
        finally:
            sys.stdout = stdout
            os.dup2(descriptor, 1)
            os.close(descriptor)
        return Outcome(ending.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def spawn():
    """Starts the command as a child, which does not outlive the test."""
    children = []

    def start(*arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        children.append(subprocess.Popen([*COMMAND, *arguments], **pipes, encoding="utf-8"))
        return children[-1]

    yield start
    for child in children:
        if child.poll() is None:
            child.kill()
            child.communicate()
