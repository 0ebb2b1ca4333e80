"""Artifacts, through an agent and through their store."""

import contextlib
import sqlite3
import subprocess
import sys

import pytest

from loopwright import load
from loopwright.core.base.errors import StoreError, UsageError
from loopwright.events import ToolCallUpdate
from loopwright.testing import call
from loopwright.tools import Artifacts, ArtifactStore, UnknownArtifact
from tests.support.tool_calls import Script, agent_with, told

pytestmark = pytest.mark.anyio
FREE = Artifacts(needs_approval=False)


@pytest.fixture
def artifacts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ArtifactStore(tmp_path / ".loopwright/artifacts.db")


def create(title="Plan", content="one", **options):
    return call("create_artifact", title=title, content=content, **options)


def update(content, base_version):
    return call("update_artifact", id=1, content=content, base_version=base_version)


@contextlib.contextmanager
def locked(artifacts):
    with contextlib.closing(sqlite3.connect(artifacts.path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


async def test_versions_outlast_their_runs(artifacts, store):
    await told(FREE, create(type="markdown"), store=store, run_id="first")
    reads = [call("read_artifact", id=1, version=1), call("list_artifacts", this_run=True, type="markdown")]
    assert await told(FREE, update("two!", 1), reads, run_id="second") == [
        "Saved artifact 1, version 2: Plan (markdown, 4 characters)",
        "artifact 1, version 1: Plan (markdown, 3 characters)\none",
        "artifact 1, version 2: Plan (markdown, 4 characters)",
    ]
    assert [(info.run_id, info.agent) for info in artifacts.history(1)] == [("first", "worker"), ("second", "worker")]
    assert [len(artifacts.list(run_id=run)) for run in ("first", "second", "third")] == [1, 1, 0]


async def test_parallel_calls_lose_nothing_silently(artifacts):
    results = await told(FREE, [create(f"n{n}") for n in range(10)], [update("a", 1), update("b", 1)])
    assert sorted(info.title for info in artifacts.list()) == [f"n{n}" for n in range(10)]
    assert results[10].startswith("Saved") and "is at version 2, not 1" in results[11]
    assert artifacts.get(1).content == "a"


@pytest.mark.slow
def test_processes_share_a_new_file(artifacts):
    code = """if True:
        from loopwright.tools import ArtifactConflict, ArtifactStore
        store, added = ArtifactStore.beside(None), 0
        input()
        store.create("Count", "0")
        while added < 15:
            latest = store.get(1)
            try:
                store.update(1, str(int(latest.content) + 1), base_version=latest.version)
                added += 1
            except ArtifactConflict:
                pass"""
    children = [subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) for _ in range(3)]
    for child in children:
        with child.stdin:
            child.stdin.write(b"\n")
    assert [child.wait() for child in children] == [0, 0, 0]
    assert artifacts.get(1).content == "45" and len(artifacts.list()) == 3


@pytest.mark.slow
async def test_approval_and_resume_from_yaml(tmp_path, store):
    (tmp_path / "w.yaml").write_text("{type: llm, tools: [{type: artifacts, file: out/a.db}]}")
    agent, script = load(tmp_path / "w.yaml"), Script(call("list_artifacts"), create(), update("two", 1))
    result = await agent.run("Go.", model=script, store=store)
    assert script.told == ["No artifacts."] and not (tmp_path / "out").exists()
    while result.pending:
        result = await agent.resume(result.run_id, store=store, model=script, answers={result.pending[0].id: True})
    assert [(info.id, info.version) for info in ArtifactStore(tmp_path / "out/a.db").list()] == [(1, 2)]


async def test_a_locked_file_does_not_outlast_a_timeout_or_a_cancel(artifacts):
    artifacts.create("First", "")
    with locked(artifacts):
        assert "timeout of 0.2 s" in (await told(Artifacts(needs_approval=False, timeout=0.2), create()))[0]
        async with agent_with(FREE).stream("Go.", model=Script(create())) as running:
            async for event in running:
                if isinstance(event, ToolCallUpdate) and event.state == "running":
                    running.cancel()
    assert running.result.status == "cancelled" and len(artifacts.list()) == 1


async def test_long_results_are_paged(artifacts):
    for _ in range(51):
        artifacts.create("Long", "x" * 16_000 + "end")
    calls = [call("read_artifact", id=1, offset=at) for at in (0, 16_000)]
    first, second, listed, rest = await told(FREE, [*calls, call("list_artifacts"), call("list_artifacts", offset=50)])
    assert first.endswith("x\n[There is more. Read on with version=1, offset=16000.]") and second.endswith(")\nend")
    assert listed.endswith("offset=50.]") and rest == "artifact 1, version 1: Long (text, 16,003 characters)"


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (create(" "), "needs a title"),
        (create(type="poem"), "Invalid arguments"),
        (create(content="NaN", type="json"), "not valid json"),
        (update("{", 1), "not valid json"),
        (call("read_artifact", id=10**30), "there is no artifact"),
        (call("read_artifact", id=1, version=2), "Its latest is 1"),
    ],
)
async def test_mistakes_are_explained(artifacts, mistake, problem):
    artifacts.create("Data", "{}", "json")
    assert problem in (await told(FREE, mistake))[0]
    assert [(info.id, info.version) for info in artifacts.list()] == [(1, 1)]


def test_text_is_kept_exactly_and_ids_are_not_reused(artifacts):
    content = "'; DROP TABLE versions; --\0\r\n日本"
    assert artifacts.get(artifacts.create("007", content).id).content == content
    artifacts.delete(1)
    assert artifacts.create("Next", "").id == 2
    with pytest.raises(UnknownArtifact):
        artifacts.history(1)
    with pytest.raises(UsageError, match="not valid text"):
        artifacts.create("Broken", "\ud800")


async def test_another_programs_file_is_left_alone(tmp_path, store):
    await told(FREE, store=store)
    for path, problem in ((store, "holds other data"), (tmp_path / "notes.txt", "not a SQLite database")):
        (tmp_path / "notes.txt").write_text("mine " * 100)
        before = path.read_bytes()
        with pytest.raises(StoreError, match=problem):
            ArtifactStore(path).create("Plan", "")
        assert path.read_bytes() == before
