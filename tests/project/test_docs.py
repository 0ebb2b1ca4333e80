"""The README and the pages of docs/ hold working code and working links.

A page's Python blocks run in order, as one script in an empty folder. A comment on the line before a block changes
that: `<!-- not run: REASON -->` only compiles it, and `<!-- file: NAME -->` saves it, in any language, under that name.
"""

import ast
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>not run|file): (?P<note>[^\n]+?) -->\n+)?"
    r"(?P<fence> *`{3,})(?P<language>\w*)[^\n]*\n(?P<code>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
RUNNER = """
import ast as _ast, asyncio as _asyncio

def _run(page, lines_above, source):
    code = compile("\\n" * lines_above + source, page, "exec", _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if (awaitable := eval(code, globals())) is not None:
        _asyncio.run(awaitable)

def _save(name, text):
    import importlib, pathlib
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text(text, encoding="utf-8")
    importlib.invalidate_caches()
"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def run_page(page, folder):
    text, lines = page.read_text(encoding="utf-8"), [RUNNER]
    for block in BLOCK.finditer(text):
        code = textwrap.dedent(block["code"])
        if block["mark"] == "file":
            lines.append(f"_save({block['note']!r}, {code!r})")
        if block["language"] in ("python", "py"):
            above = text.count("\n", 0, block.start("code"))  # so that an error names the page's line
            compile("\n" * above + code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if not block["mark"]:
                lines.append(f"_run({str(page)!r}, {above}, {code!r})")
    script = folder / "_page.py"
    script.write_text("\n".join(lines), encoding="utf-8")
    return subprocess.run(
        [sys.executable, script], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [unquote(target) for target in targets if not re.match(r"\w+:", target)]


def broken_links(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in links(page) if not resolves(link)]


@pytest.mark.slow
@each_page
def test_python_blocks_run(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stderr


@each_page
def test_links_resolve(page):
    assert broken_links(page) == []


def test_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


def test_faults_in_a_page_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A title\n[good](#a-title) [bad](#other) [gone](gone.md)\n"
        "<!-- file: steps.py -->\n```python\nnumber = 7\n```\n"
        "<!-- not run: a fragment -->\n```python\nundefined\n```\n"
        "```python\nimport asyncio, steps\n```\n"
        "```python\nraise ValueError(await asyncio.sleep(0, steps.number))\n```\n"
    )
    assert broken_links(page) == ["#other", "gone.md"]
    errors = run_page(page, tmp_path).stderr
    assert 'page.md", line 15' in errors
    assert errors.endswith("ValueError: 7\n")
