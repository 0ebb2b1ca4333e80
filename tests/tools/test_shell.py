"""Commands, under real bubblewrap and without it."""

import os
import shutil
import socket
import subprocess
import sys
import uuid

import anyio
import psutil
import pytest

from loopwright import FunctionAgent, load
from loopwright.core.base.errors import RunFailed
from loopwright.store import SqliteStore
from loopwright.testing import call
from loopwright.tools import Files, Shell
from tests.support.command import wait_until
from tests.support.tool_calls import Script, agent_with, told

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")]
both_ways = pytest.mark.parametrize("sandbox", [True, False])


def run(command):
    return call("run_command", command=command)


def shell(root, **options):
    return Shell(root, needs_approval=False, **options)


class Sleepers:
    """A command that starts children, which can be told from any other process."""

    def __init__(self, *, detached):
        self.mark = f"600.{uuid.uuid4().int % 10**12}"
        self.start = f"sleep {self.mark} & {'setsid' * detached} sleep {self.mark} & echo begun"
        self.forever = f"{self.start}; touch started; wait"

    def alive(self):
        return [p for p in psutil.process_iter(["cmdline"]) if self.mark in " ".join(p.info["cmdline"] or ())]


@both_ways
async def test_output_and_exit_codes(root, sandbox):
    code = "import sys, pathlib; pathlib.Path('made').write_text('é', 'utf-8'); print(sys.prefix, '$HOME')"
    turns = [run("echo out; echo err >&2; cat; exit 3"), call("run_python", code=code)], run(r"cat made; printf '\377'")
    assert await told(shell(root, sandbox=sandbox), *turns) == [
        "Exit code 3.\nout\nerr",
        f"Exit code 0.\n{sys.prefix} $HOME",
        "Exit code 0.\né\ufffd",
    ]


async def test_calls_of_one_turn_run_together(root):
    meet = "touch {}; until [ -e {} ]; do sleep 0.02; done"
    assert await told(shell(root), [run(meet.format("a", "b")), run(meet.format("b", "a"))]) == ["Exit code 0."] * 2


@pytest.mark.slow
async def test_pytest_sees_an_edit_at_once(root):
    (root / "test_it.py").write_text("def test_it():\n    assert 1 == 2\n")
    pytest_run = run("python -m pytest -q --disable-plugin-autoload")
    fix = call("read_file", path="test_it.py"), call("edit_file", path="test_it.py", old="2", new="1")
    results = await told([shell(root), Files(root, needs_approval=False)], pytest_run, *fix, pytest_run)
    assert results[0].startswith("Exit code 1.") and "1 failed" in results[0]
    assert results[3].startswith("Exit code 0.") and "1 passed" in results[3]


async def test_only_the_root_is_visible_and_writable(root):
    (root / "link").symlink_to(root.parent / "secret.txt")
    refused = ["cat ../secret.txt", "cat link", f"test -e {__file__}", f"test -e /proc/{os.getpid()}/environ"]
    refused += ["test -w /", "test -w /usr", f"test -w {sys.prefix}", "grep '^CapEff:.*[1-9a-f]' /proc/self/status"]
    results = await told(
        shell(root), [*map(run, refused), run("echo x > ../secret.txt; touch /tmp/t")], run("ls /tmp/t")
    )
    assert [text.startswith("Exit code 0") for text in results] == [False] * len(refused) + [True, False]
    assert (root.parent / "secret.txt").read_text() == "outside"


async def test_options_widen_what_is_visible(root):
    (out := root.parent / "out").mkdir()
    (root / "docs/fixed").mkdir(parents=True)
    wider = shell(root, readable=[root.parent / "secret.txt", root / "docs/fixed"], writable=[out])
    turns = run("cp ../secret.txt ../out/copy"), run("echo x > ../secret.txt"), run("touch docs/fixed/x")
    assert ["Read-only" in text for text in await told(wider, *turns)] == [False, True, True]
    assert (out / "copy").read_text() == "outside"


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_off_unless_asked_for(root, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()!r}); print('connected')"
        [text] = await told(shell(root, network=network), call("run_python", code=code))
    assert text == "Exit code 0.\nconnected" if network else "ConnectionRefusedError" in text


@both_ways
async def test_secrets_are_not_inherited_and_named_ones_are_masked(root, store, monkeypatch, sandbox):
    monkeypatch.setenv("KEPT_BACK", "first-value")
    monkeypatch.setenv("PASSED_ON", "second-value")
    tools = shell(root, sandbox=sandbox, secrets=["PASSED_ON"], env={"MODE": 7})
    in_two_writes = "printf ${PASSED_ON:0:4}; sleep 0.1; printf ${PASSED_ON:4}; printf $PASSED_ON > got"
    variables, split = await told(tools, [run("env; cat /proc/$PPID/environ"), run(in_two_writes)], store=store)
    assert "KEPT_BACK" not in variables and "PASSED_ON=[PASSED_ON]" in variables and "MODE=7" in variables
    assert split == "Exit code 0.\n[PASSED_ON]" and (root / "got").read_text() == "second-value"
    assert not any(b"second-value" in file.read_bytes() for file in store.parent.glob("runs.db*"))


@pytest.mark.parametrize("name", [".loopwright/runs.db", "runs.db", "a/b/runs.db"])
async def test_a_store_under_the_root_cannot_be_changed(root, name):
    top = name.partition("/")[0]
    commands = [f"echo x > {name}{suffix}" for suffix in ("", "-wal", "-journal", "-owners")]
    commands += [f"mv {top} moved", f"rm -r {top}", f"grep SQLite {name}"]
    results = await told(shell(root), *map(run, commands), store=root / name, run_id="one")
    assert not [text for text in results if text.startswith("Exit code 0")]
    with SqliteStore(root / name) as reopened:
        assert reopened.info("one").status == "completed"


async def test_output_is_capped(root):
    [text] = await told(shell(root, max_output_bytes=200), run("echo first; yes | head -c 5000000; echo last"))
    assert text.startswith("Exit code 0.\nfirst") and text.endswith("last")
    assert "[Cut: 4,999,811 bytes" in text and len(text) < 300


async def test_code_too_long_to_pass_is_explained(root):
    assert "Put it in a file" in (await told(shell(root), call("run_python", code="#" * 3_000_000)))[0]


@both_ways
async def test_children_end_with_the_command(root, sandbox):
    sleepers = Sleepers(detached=sandbox)
    assert await told(shell(root, sandbox=sandbox), run(sleepers.start)) == ["Exit code 0.\nbegun"]
    wait_until(lambda: not sleepers.alive())


@pytest.mark.slow
@both_ways
async def test_a_timeout_ends_every_process_and_keeps_the_output(root, sandbox):
    sleepers = Sleepers(detached=True)
    [text] = await told(shell(root, sandbox=sandbox, timeout=1), run(sleepers.forever))
    assert "timeout of 1 s" in text and ("begun" in text or not (root / "started").exists())
    wait_until(lambda: not sleepers.alive())


@both_ways
async def test_cancelling_ends_every_process_and_resuming_asks(root, store, sandbox):
    sleepers = Sleepers(detached=True)
    agent, script = agent_with(shell(root, sandbox=sandbox)), Script(run(sleepers.forever))
    async with agent.stream("Go.", model=script, store=store) as running:
        await anyio.to_thread.run_sync(wait_until, (root / "started").exists)
        assert sleepers.alive()
        running.cancel()
        assert (await running.wait()).status == "cancelled"
    wait_until(lambda: not sleepers.alive())
    resumed = await agent.resume(running.run_id, store=store, model=script)
    assert "may or may not have had its effect" in resumed.pending[0].question and not sleepers.alive()


@pytest.mark.slow
@both_ways
def test_a_killed_parent_leaves_no_process(root, sandbox):
    sleepers = Sleepers(detached=sandbox)
    code = f"""if True:
        from loopwright import LlmAgent
        from loopwright.testing import ScriptedModel, call
        from loopwright.tools import Shell
        model = ScriptedModel([call("run_command", command={sleepers.forever!r})])
        LlmAgent(model, tools=[Shell(sandbox={sandbox}, needs_approval=False)]).run_sync("Go.")"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=root) as parent:
        try:
            wait_until((root / "started").exists)
            assert len(sleepers.alive()) > 2
        finally:
            parent.kill()
    wait_until(lambda: not sleepers.alive())


@pytest.mark.slow
async def test_a_command_waits_for_approval_and_runs_once(root, store):
    (root.parent / "w.yaml").write_text("{type: llm, tools: [{type: shell, root: ws}]}")
    agent, script = load(root.parent / "w.yaml"), Script(run("echo a >> log"), run("echo b >> log"))
    result = await agent.run("Go.", model=script, store=store)
    assert result.status == "paused" and not (root / "log").exists()
    for answer in (True, False):
        result = await agent.resume(result.run_id, store=store, model=script, answers={result.pending[0].id: answer})
    assert result.status == "completed" and (root / "log").read_text() == "a\n"


@pytest.mark.parametrize("installed", [False, True])
async def test_without_a_sandbox_it_refuses_unless_told(root, monkeypatch, installed):
    if installed:
        (root / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
        (root / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(root))
    with pytest.raises(RunFailed, match=f"{'No permissions' if installed else 'not on the PATH'}.*sandbox: false"):
        await told(shell(root), run("echo > ran"))
    assert not (root / "ran").exists()
    assert await told(shell(root, sandbox=False), run("echo hi")) == ["Exit code 0.\nhi"]


async def test_bad_options_are_refused(root):
    with pytest.raises(ValueError, match="only the sandbox can limit"):
        Shell(root, sandbox=False, network=False)
    with pytest.raises(RunFailed, match="NO_SUCH_SECRET, which is not set"):
        await told(shell(root, secrets=["NO_SUCH_SECRET"]))
    with pytest.raises(RunFailed, match="typo, which does not exist"):
        await told(shell(root, readable=[root / "typo"]))
    (root / "link").symlink_to(root.parent / "secret.txt")
    with pytest.raises(RunFailed, match="could point anywhere"):
        await told(shell(root, readable=[root / "link"]))


async def test_a_root_given_by_a_link_hides_its_own_folder_under_both_names(root, monkeypatch):
    monkeypatch.chdir(root)
    (alias := root.parent / "alias").symlink_to(root)
    turns = run(f"touch {alias}/made"), run("mkdir -p .loopwright/x"), run(f"mkdir -p {alias}/.loopwright/x")
    assert ["Read-only" in text for text in await told(shell(alias), *turns)] == [False, True, True]
    assert (root / "made").exists()


async def test_a_step_can_run_a_command(root):
    async def check(_, ctx):
        result = await Shell(root).run("echo no; cat ../secret.txt 2>&-", ctx)
        return result.exit_code, result.output

    assert (await FunctionAgent(check).run(None)).output == (1, "no\n")
