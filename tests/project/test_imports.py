"""Imports reach only packages that the project declares, and the heavy ones only on first use."""

import ast
import importlib.metadata
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BROUGHT_BY = {"pydantic_core": "pydantic", "typing_extensions": "pydantic"}
GIVEN_TO_AS_AGENT = {"google", "langchain_core"}
"""Whoever has one of their agents has them installed, so only `interop` may import them."""
OF_THE_EVENT_LOOP = {"sniffio", "trio"}
"""Whoever runs on trio has them installed, and `runtime` needs them only then."""


def imported_packages():
    """The package of each import in the source, wherever it stands in its file."""
    for file in (ROOT / "loopwright").rglob("*.py"):
        given = {"interop": GIVEN_TO_AS_AGENT, "runtime": OF_THE_EVENT_LOOP}.get(file.parent.name, set())
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from {alias.name.partition(".")[0] for alias in node.names} - given
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from {node.module.partition(".")[0]} - given


def test_every_imported_package_is_declared():
    def plain(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [item for extra, items in project["optional-dependencies"].items() if extra != "dev" for item in items]
    declared = set(map(plain, project["dependencies"] + extras))
    providers = importlib.metadata.packages_distributions()
    packages = set(imported_packages()) - sys.stdlib_module_names - {"loopwright"}
    undeclared = [
        package
        for package in sorted(packages)
        if declared.isdisjoint(map(plain, [*providers.get(package, ()), BROUGHT_BY.get(package, package)]))
    ]
    assert undeclared == []


def test_importing_loopwright_loads_no_heavy_library():
    code = "import sys, loopwright, loopwright.conditions; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"anthropic", "genai_prices", "numpy", "openai", "psutil", "rich", "typer"} & set(loaded) == set()
