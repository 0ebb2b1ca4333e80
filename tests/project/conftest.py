import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from loopwright import load

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path):
    """Run an example's `main.py` or `workflow.yaml` as a user would, from a folder of its own."""

    def run(file, *arguments, env=None):
        command = shutil.which("loopwright", path=sysconfig.get_path("scripts"))
        program = [command, "run"] if file.endswith(".yaml") else [sys.executable]
        return subprocess.run(
            [*program, EXAMPLES / file, *arguments],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=900,
        )

    return run


@pytest.fixture
def load_example(tmp_path, monkeypatch):
    """Load an example's YAML form in this process, which is quicker when there are many inputs to try."""
    monkeypatch.chdir(tmp_path)
    return lambda name: load(EXAMPLES / name / "workflow.yaml")
