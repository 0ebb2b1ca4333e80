"""Paging, listing and searching."""

import itertools
import os
import re

import pytest

from loopwright.testing import call
from loopwright.tools import Files
from tests.support.tool_calls import Script, agent_with, told

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "text", ["".join(f"line {n} é\n" for n in range(5000)), "a\n" + "0123456é" * 6000 + "\nb"], ids=["lines", "wide"]
)
async def test_pages_add_up_to_the_file(root, text):
    (root / "a.txt").write_text(text, encoding="utf-8")

    def read_on():
        if not (more := re.search(r"Read on with line=(\d+)(?:, column=(\d+))?", script.told[-1])):
            return "Finished."
        return call("read_file", path="a.txt", line=int(more[1]), column=int(more[2] or 1))

    script = Script(call("read_file", path="a.txt"), *[read_on] * 10)
    await agent_with(Files(root)).run("Go.", model=script)
    assert len(script.told) > 2 and max(map(len, script.told)) < 17_000
    pages = [re.sub(r"\n\[There is more.*column.*", "", page) for page in script.told]
    assert "".join(re.sub(r"\[There is more.*", "", page) for page in pages) == text


async def test_odd_files_are_named_and_not_dumped(root):
    (root / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0" * 100)
    (root / "empty").touch()
    (root / "short").write_text("a\nb\n")
    calls = [call("read_file", path="a.png"), call("read_file", path="empty"), call("read_file", path="short", line=3)]
    binary, empty, past = await told(Files(root), calls)
    assert (binary, empty) == ("[a.png is a binary file of 1,100 bytes.]", "[The file is empty.]")
    assert "whose last line is 2" in past


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
async def test_a_named_pipe_does_not_hang_a_call(root):
    os.mkfifo(root / "pipe")
    read, search = await told(Files(root), [call("read_file", path="pipe"), call("search_files", text="a")])
    assert "not a regular file" in read and search.startswith("No matches")


async def test_a_huge_file_is_paged_but_not_edited_or_searched(root):
    (root / "a.log").write_bytes((b"x" * 999 + b"\n") * 11_000 + b"the end")
    turns = call("read_file", path="a.log", line=11_001), call("edit_file", path="a.log", old="the end", new="")
    read, edit, search = await told(Files(root, needs_approval=False), *turns, call("search_files", text="the end"))
    assert read == "the end" and "up to 10 MB" in edit and "[Skipped 1 (over 10 MB): a.log]" in search


async def test_listing_and_searching(root):
    texts = {"a.py": "x = f(1)\r\nF(1)", "src/b.py": "\nf(1)", "src/c.md": "-" * 900 + "f(1)", ".git/d.py": "f(1)"}
    for name, text in texts.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(text.encode())
    skipped = "\n[Skipped 1 (generated, so give one as `path` to look inside): .git]"
    expected = [
        (call("list_files"), ".git/\na.py (14 bytes)\nsrc/"),
        (call("list_files", glob="**/*.py"), "a.py (14 bytes)\nsrc/b.py (5 bytes)" + skipped),
        (call("search_files", text="f(1)", glob="*.py"), "a.py:1: x = f(1)\nsrc/b.py:2: f(1)" + skipped),
        (call("search_files", text="f(1)", path="a.py", ignore_case=True), "a.py:1: x = f(1)\na.py:2: F(1)"),
        (call("search_files", text="f(1)", path="src/c.md"), f"src/c.md:1: ...{'-' * 50}f(1)"),
        (call("search_files", text="f(1)", path=".git"), ".git/d.py:1: f(1)"),
        (
            call("search_files", text="f", path="no"),
            "FileNotFoundError: there is no no. Use list_files to see what exists",
        ),
    ]
    assert await told(Files(root), [each for each, _ in expected]) == [text for _, text in expected]


async def test_long_listings_and_searches_say_that_they_are_cut(root):
    for number in range(250):
        (root / f"{number}.txt").write_text("hit " * 100)
    for text in await told(Files(root), [call("list_files"), call("search_files", text="hit")]):
        assert len(text) < 17_000 and text.count("\n") <= 200 and "[There are more." in text


async def test_a_search_that_runs_out_of_time_does_not_claim_no_matches(root, monkeypatch):
    (root / "a.txt").write_text("hit")
    hours = itertools.count(step=3600)
    monkeypatch.setattr("loopwright.core.runtime.engine.now", lambda: next(hours))
    [text] = await told(Files(root, timeout=None), call("search_files", text="hit"))
    assert text.startswith("[Time ran out")
