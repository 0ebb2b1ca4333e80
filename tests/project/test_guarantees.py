import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_promise_names_tests_that_exist():
    page = (ROOT / "docs/guarantees.md").read_text(encoding="utf-8")
    tables = re.findall(r"^\| Promise \| Test \|\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    named = [set(re.findall(r"`(test_\w+)`", row)) for table in tables for row in table.splitlines()]
    sources = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests").rglob("test_*.py"))
    assert len(tables) == page.count("\n## ") - 1 and all(named)
    assert set().union(*named) - set(re.findall(r"def (test_\w+)", sources)) == set()
