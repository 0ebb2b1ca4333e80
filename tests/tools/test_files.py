"""Reading and changing files."""

import os
import stat

import pytest

from loopwright import LlmAgent, ParallelAgent, SequentialAgent, load
from loopwright.core.base.errors import RunFailed, UsageError
from loopwright.models import OpenAIModel
from loopwright.testing import ScriptedModel, call
from loopwright.tools import Files
from tests.support.tool_calls import Script, agent_with, told

pytestmark = pytest.mark.anyio
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
READ = call("read_file", path="a.txt")


@pytest.fixture
def files(root):
    return Files(root, needs_approval=False)


def edit(old, new):
    return call("edit_file", path="a.txt", old=old, new=new)


def write(content, path="a.txt"):
    return call("write_file", path=path, content=content)


async def test_write_edit_and_read(root, files):
    path = "new/deep/é.txt"
    turns = write("one\n", path), call("edit_file", path=path, old="one", new="two"), call("read_file", path=path)
    assert await told(files, *turns) == [f"Created {path} (4 bytes).", f"Changed {path} (4 bytes).", "two\n"]
    assert os.listdir(root / "new/deep") == ["é.txt"]


@posix_only
async def test_nothing_outside_the_root_is_reached(root, files):
    outside = root.parent
    (root / "link").symlink_to(outside / "secret.txt")
    (root / "door").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "made.txt")
    (outside / "ws-other").mkdir()
    paths = ["../secret.txt", str(outside / "secret.txt"), "link", "door/secret.txt", "dangling", "../ws-other/x"]
    calls = [each for path in paths for each in (call("read_file", path=path), write("x", path))]
    calls += [call("list_files", path="door"), call("search_files", text="out", path="..")]
    *refusals, search = await told(files, calls, call("search_files", text="outside"))
    assert len(refusals) == 14 and all("outside the workspace" in text for text in refusals)
    assert search.startswith("No matches") and "Skipped 3 (links)" in search
    assert sorted(os.listdir(outside)) == ["secret.txt", "ws", "ws-other"] and not os.listdir(outside / "ws-other")
    assert (outside / "secret.txt").read_text() == "outside"


@posix_only
async def test_a_link_inside_the_root_is_followed_and_kept(root, files):
    (root / "real.txt").write_text("one")
    (root / "a.txt").symlink_to("real.txt")
    await told(files, READ, edit("one", "two"))
    assert (root / "a.txt").is_symlink() and (root / "real.txt").read_text() == "two"


@posix_only
@pytest.mark.parametrize("name", [".loopwright/runs.db", "runs.db"])
async def test_the_store_is_out_of_reach(root, files, name):
    def read_by_another_name():
        os.link(root / name, root / "alias")
        return call("read_file", path="alias")

    calls = [call("read_file", path=name), write("x", f"{name}-wal"), write("x", "sub/.Loopwright/x")]
    listing, *refusals = await told(files, call("list_files"), calls, read_by_another_name, store=root / name)
    assert listing == "No files."
    assert len(refusals) == 4 and all("belongs to Loopwright" in text for text in refusals)


async def test_a_file_must_be_read_before_it_is_changed(root, files):
    (root / "a.txt").write_text("one")
    results = await told(files, write("x"), edit("one", "x"), [READ, write("x")])
    assert ["you have not read it" in text for text in results] == [True, True, False, True]
    assert (root / "a.txt").read_text() == "one"


async def test_a_change_by_someone_else_is_noticed(root, files):
    file = root / "a.txt"
    file.write_text("one")

    def after_a_change_of_the_same_size_and_time():
        before = file.stat()
        file.write_text("won")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        return write("mine")

    results = await told(files, READ, after_a_change_of_the_same_size_and_time, READ, edit("won", "won twice"))
    assert "has changed since you read it" in results[1] and file.read_text() == "won twice"


async def test_one_agents_reading_does_not_count_for_another(root, files):
    (root / "a.txt").write_text("one")
    second = Script(write("x"))
    await SequentialAgent([agent_with(files, model=Script(READ)), agent_with(files, model=second, name="b")]).run("Go.")
    assert "you have not read it" in second.told[0]


async def test_parallel_agents_do_not_overwrite_each_other(root, files):
    scripts = {name: Script(write(name)) for name in "abcd"}
    await ParallelAgent([agent_with(files, model=script, name=name) for name, script in scripts.items()]).run("Go.")
    winners = [name for name, script in scripts.items() if script.told[0].startswith("Created")]
    assert winners == [(root / "a.txt").read_text()]


@pytest.mark.parametrize("stored", [False, True])
async def test_edits_of_one_file_in_a_turn_all_land(root, files, store, stored):
    (root / "a.txt").write_text("".join(f"<{n}>" for n in range(12)))
    edits = [edit(f"<{n}>", f"[{n}]") for n in range(12)]
    await told(files, READ, [*edits, READ], edit("[0]", "zero"), store=store if stored else None)
    assert (root / "a.txt").read_text() == "zero" + "".join(f"[{n}]" for n in range(1, 12))


@pytest.mark.slow
@pytest.mark.parametrize("order", [0, -1])
async def test_edits_that_are_approved_in_separate_resumes_all_land(root, store, order):
    (root / "a.txt").write_text("a b c d")
    agent = agent_with(Files(root))
    script = Script(READ, [edit("a", "A"), edit("b", "B"), edit("c", "C"), READ], edit("d", "D"))
    result = await agent.run("Go.", model=script, store=store)
    assert len(result.pending) == 3 and (root / "a.txt").read_text() == "a b c d"
    while result.pending:
        result = await agent.resume(result.run_id, store=store, model=script, answers={result.pending[order].id: True})
    assert (root / "a.txt").read_text() == "A B C D"


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "expected"), [(True, "has changed since"), (False, "denied")])
async def test_a_change_made_during_a_pause_is_kept(root, store, answer, expected):
    (root / "a.txt").write_text("one")
    agent, script = agent_with(Files(root)), Script(READ, write("mine"))
    paused = await agent.run("Go.", model=script, store=store)
    (root / "a.txt").write_text("theirs")
    await agent.resume(paused.run_id, store=store, model=script, answers={paused.pending[0].id: answer})
    assert expected in script.told[1] and (root / "a.txt").read_text() == "theirs"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", ""), ("cp1252", ""), *((name, "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"))],
)
async def test_encoding_and_line_ends_are_kept(root, files, encoding, mark, ending):
    def raw(text):
        return (mark + text.replace("\n", ending)).encode(encoding)

    def rewrite():
        assert (root / "a.txt").read_bytes() == raw("café\n€2\n€3\nfin")
        return write("thé\nlait\n")

    (root / "a.txt").write_bytes(raw("café\nun\ndeux\nfin"))
    results = await told(files, READ, edit("\nun\ndeux", "\n€2\n€3"), rewrite)
    assert results[0].endswith("café\nun\ndeux\nfin") and "\ufeff" not in results[0]
    assert (root / "a.txt").read_bytes() == raw("thé\nlait\n")


async def test_an_edit_leaves_mixed_line_ends_alone(root, files):
    (root / "a.txt").write_bytes(b"a\r\nb\nc\r\nd\r\ne\n")
    await told(files, READ, edit("c\nd\n", "x\n"))
    assert (root / "a.txt").read_bytes() == b"a\r\nb\nx\r\ne\n"


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (edit("aa", "b"), "more than once"),
        (edit("z", "b"), "is not in the file"),
        (edit("", "b"), "Invalid arguments"),
        (edit("aaa", "日本"), "cp1252, cannot hold"),
        (call("edit_file", path="b.txt", old="a", new="b"), "there is no b.txt"),
        (write("x", "a.txt/b"), "treats a file as a folder"),
        (write("x", "."), "is a folder"),
        (write("x", "a\0b"), "null"),
    ],
)
async def test_a_bad_change_is_explained_and_loses_nothing(root, files, change, problem):
    (root / "a.txt").write_bytes(b"aaa \xe9")
    assert problem in (await told(files, READ, change))[1]
    assert os.listdir(root) == ["a.txt"] and (root / "a.txt").read_bytes() == b"aaa \xe9"


async def test_a_write_that_fails_half_way_leaves_the_old_file(root, files, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (root / "a.txt").write_text("one")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in (await told(files, READ, write("two")))[1]
    assert os.listdir(root) == ["a.txt"] and (root / "a.txt").read_text() == "one"


@posix_only
@pytest.mark.parametrize(("mode", "content"), [(0o751, "two"), (0o600, "two"), (0o444, "one")])
async def test_permissions_are_kept_and_obeyed(root, files, mode, content):
    (root / "a.txt").write_text("one")
    (root / "a.txt").chmod(mode)
    results = await told(files, READ, write("two"))
    assert (stat.S_IMODE((root / "a.txt").stat().st_mode), (root / "a.txt").read_text()) == (mode, content)
    assert ("read-only" in results[1]) == (content == "one")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_real_model_answers_from_a_file(root, local_model_url, anyio_backend):
    (root / "notes.txt").write_text("The door code is 4817.")
    agent = LlmAgent(tools=[Files(root, only=["read_file"])], temperature=0, max_tokens=120, max_turns=2)
    model = OpenAIModel("smol", base_url=local_model_url)
    result = await agent.run("What is in the file notes.txt?", model=model)
    assert result.status == "completed" and result.usage.tool_calls >= 1 and "4817" in result.output


async def test_yaml_root_is_relative_to_the_file(root):
    (root / "a.txt").write_text("inside")
    workflow = root.parent / "w.yaml"
    workflow.write_text("{type: llm, tools: [{type: files, root: ws, only: [read_file], timeout: 1min}]}")
    model = ScriptedModel([READ, "Done."])
    await load(workflow).run("Go.", model=model)
    assert [tool.name for tool in model.requests[0].tools] == ["read_file"]
    assert model.requests[1].messages[-1].parts[0].content == "inside"


async def test_bad_options_are_refused(root):
    (root / "w.yaml").write_text("{type: llm, tools: [{type: files, only: [read_fil]}]}")
    with pytest.raises(UsageError, match="Did you mean 'read_file'"):
        load(root / "w.yaml")
    with pytest.raises(RunFailed, match="which is not a folder"):
        await told(Files(root / "typo"))


async def test_a_folders_name_is_not_written_as_a_file(root, files):
    (refusal,) = await told(files, write("", "src/"))
    assert "names a folder" in refusal and not (root / "src").exists()
