"""`loopwright artifacts`."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from loopwright.cli import main
from loopwright.tools import ArtifactStore
from tests.support.command import OnTerminal, Outcome

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a terminal and a POSIX $EDITOR")


@pytest.fixture(autouse=True)
def artifacts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.delenv("EDITOR", raising=False)
    store = ArtifactStore.beside(None)
    store.create("../The [bold]Plan", "one", "markdown", run_id="r1", agent="writer")
    store.update(1, "twö\r\nend")
    store.create("Data", "{}", "json", run_id="r2")
    return store


@pytest.fixture
def command(capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["artifacts", *arguments])
        return Outcome(ending.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def editor(tmp_path, monkeypatch):
    def use(code):
        program = f"import sys, pathlib; draft = pathlib.Path(sys.argv[1]); {code}"
        monkeypatch.setenv("EDITOR", shlex.join([sys.executable, "-c", program]))
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    return use


def test_list(command):
    assert re.search(r"\n1 +2 +markdown +\.\./The \[bold]Plan", command("list").out)
    assert [info["id"] for info in command("list", "--json").json] == [2, 1]
    assert [info["id"] for info in command("list", "--json", "--run-id", "r1").json] == [1]
    assert [info["id"] for info in command("list", "--json", "--type", "json").json] == [2]
    assert "no artifacts" in command("list", "--store", "other/runs.db").err and not Path("other").exists()


def test_restore(command, artifacts):
    assert "as version 3" in command("restore", "1", "1").err
    assert [artifacts.get(1, version).content for version in (2, 3)] == ["twö\r\nend", "one"]
    assert "no version 9" in command("restore", "1", "9").err


def test_show(command):
    assert command("show", "1", "--version", "1").out == "one\n"
    assert command("show", "1", "--json", "--artifacts", ".loopwright/artifacts.db").json["content"] == "twö\r\nend"
    assert [info["agent"] for info in command("show", "1", "--history", "--json").json] == ["writer", None]


def test_export_is_exact_and_replaces_nothing_unasked(command):
    assert command("export", "1").out == "1-the-bold-plan.md\n"
    assert command("export", "1", "--version", "1").code == 2
    assert Path("1-the-bold-plan.md").read_bytes() == "twö\r\nend".encode()
    assert command("export", "2", "1-the-bold-plan.md", "--force").code == 0
    assert Path("1-the-bold-plan.md").read_text() == "{}"


def test_edit_from_a_file(command, artifacts):
    Path("new.md").write_bytes(b"three\r\n")
    assert command("edit", "1", "--from", "new.md").code == command("edit", "1", "--title", "Final").code == 0
    assert "Nothing changed" in command("edit", "1", "--from", "new.md").err
    latest = artifacts.get(1)
    assert (latest.version, latest.title, latest.content) == (4, "Final", "three\r\n")


@posix_only
def test_edit_in_an_editor(command, artifacts, editor):
    editor("draft.write_bytes(draft.read_bytes() + b'!')")
    assert command("edit", "1").code == 0 and artifacts.get(1).content == "twö\r\nend!"
    assert not list(Path().glob("loopwright-*"))


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(
    "meanwhile", ["sys.exit(1)", "from loopwright.tools import ArtifactStore as A; A.beside(None).update(1, 'theirs')"]
)
def test_an_edit_that_is_not_saved_is_not_lost(command, artifacts, editor, meanwhile):
    editor(f"draft.write_text('mine'); {meanwhile}")
    outcome = command("edit", "1")
    assert outcome.code != 0 and artifacts.get(1).content != "mine"
    assert Path(re.search(r"Your text is in (.*)\.\n", outcome.err)[1]).read_text() == "mine"


def test_delete(command, artifacts):
    assert command("delete", "1").code == 2 and len(artifacts.list()) == 2
    assert command("delete", "1", "--yes").code == 0 and [info.id for info in artifacts.list()] == [2]


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(("answer", "code", "left"), [("y", 0, 1), ("", 1, 2)])
def test_delete_asks_on_a_terminal(artifacts, answer, code, left):
    with OnTerminal("artifacts", "delete", "1") as terminal:
        terminal.expect("2 versions")
        terminal.type(f"{answer}\n")
        assert (terminal.finish().code, len(artifacts.list())) == (code, left)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("show 9", "there is no artifact 9"),
        ("list --type jsn", "Did you mean 'json'"),
        ("list --artifacts typo.db", "there is no file typo.db"),
        ("export 1 no/such/file", "cannot write"),
        ("edit 1", "set $EDITOR"),
    ],
)
def test_mistakes(command, arguments, problem):
    outcome = command(*arguments.split())
    assert (outcome.code, outcome.out) == (2, "") and problem in outcome.err
