import contextlib
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

PATTERNS = Path(__file__).parents[2] / "examples" / "patterns"


@pytest.fixture
def pattern(monkeypatch):
    """The names that a pattern's file defines."""
    monkeypatch.syspath_prepend(PATTERNS)
    return lambda name: runpy.run_path(str(PATTERNS / f"{name}.py"))


@pytest.fixture
def script(tmp_path):
    """Starts a pattern as a user would, with a model server if one is given. It does not outlive the test."""

    def start(name, *arguments, server=None):
        env = os.environ | ({} if server is None else server.env | {"LOOPWRIGHT_MODEL": "openai:scripted"})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, PATTERNS / f"{name}.py", *arguments]
        child = children.enter_context(subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes))
        children.callback(child.kill)
        return child

    with contextlib.ExitStack() as children:
        yield start
