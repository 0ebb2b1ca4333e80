"""Imports point down the layers, and reach only packages that the project declares."""

import ast
import importlib.metadata
import importlib.util
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = [
    {"cli", "__main__"},
    {"server", "temporal"},
    {"__init__", "events", "testing"},  # these gather public names from below
    {"declarative", "debugger"},
    {"tools"},
    {"llm"},
    {"workflows"},
    {"conditions", "accumulators", "guards"},
    {"models", "store"},
    {"core"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
BROUGHT_BY = {"pydantic_core": "pydantic"}


def imports():
    """Each import of the source, wherever it stands in its file, as (file, dotted name)."""
    for file in sorted((ROOT / "loopwright").rglob("*.py")):
        file = file.relative_to(ROOT)
        for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(file.parts[:-1]))
                yield from ((file, f"{module}.{alias.name}") for alias in node.names)


def test_imports_point_down_the_layers():
    upward = []
    for file, name in imports():
        package, part, *_ = [*name.split("."), "__init__"]
        own_depth = DEPTH[file.parts[1].removesuffix(".py")]
        if package == "loopwright" and DEPTH.get(part, DEPTH["__init__"]) < own_depth:
            upward.append(f"{file} imports {name}")
    assert upward == []


def test_every_imported_package_is_declared():
    def plain(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [item for extra, items in project["optional-dependencies"].items() if extra != "dev" for item in items]
    declared = set(map(plain, project["dependencies"] + extras))
    providers = importlib.metadata.packages_distributions()
    packages = {name.partition(".")[0] for _, name in imports()} - sys.stdlib_module_names - {"loopwright"}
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
