import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import loopwright
from loopwright import RunFailed
from loopwright.events import ToolCallUpdate
from loopwright.guards import Budget
from loopwright.testing import call
from loopwright.tools import Mcp
from tests.support.web import Script, agent_with, descendants, results_of, serving, still_running

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])

SERVERS = Path(__file__).parents[2] / "scripts/mcp-servers"
AWKWARD = [sys.executable, str(Path(__file__).parents[1] / "support/mcp_server.py")]
SLOW = call("trigger-long-running-operation", duration=60, steps=1)
SECRET = "s3cret-for-the-server"


def reference(name):
    script = SERVERS / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    if not (shutil.which("node") and script.exists()):
        pytest.skip("needs Node and the reference servers: npm install --prefix scripts/mcp-servers")
    return ["node", str(script)]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    node, script = reference("everything")
    command = [node, "--require", SERVERS / "loopback.cjs", script, "streamableHttp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield next(f"http://127.0.0.1:{line.split()[1]}/mcp" for line in server.stdout if line.startswith("port "))
        finally:
            server.kill()


@pytest.fixture(params=["stdio", "http"])
def everything(request):
    return {"command": reference("everything")} if request.param == "stdio" else {"url": request.getfixturevalue("url")}


async def test_results_errors_and_other_content_become_short_text(everything):
    calls = [call("echo", message="héllo 東京"), call("get-sum", a=2, b=3), call("get-sum", a="x")]
    calls += [call("get-tiny-image"), call("get-resource-links", count=1)]
    calls += [call("get-resource-reference", resourceType="Blob", resourceId=1)]
    echo, total, wrong, image, link, blob = await results_of(Mcp(**everything), calls)
    assert echo == "Echo: héllo 東京"
    assert "is 5" in total
    assert wrong.startswith("McpFailed")
    assert "[Image, not shown: image/png]" in image
    assert "[Link: " in link
    assert "[Resource, not shown: " in blob
    assert max(map(len, (image, link, blob))) < 400


async def test_cancelling_leaves_no_process(everything):
    before = descendants()
    async with agent_with(Mcp(**everything)).stream("go", model=Script(SLOW)) as run:
        async for event in run:
            if isinstance(event, ToolCallUpdate) and event.state == "running":
                started = descendants() - before
                run.cancel()
    assert run.result.status == "cancelled"
    assert bool(started) == ("command" in everything)
    assert not still_running(started)


async def test_a_call_that_times_out_leaves_the_server_usable(url):
    late, echo = await results_of(Mcp(url=url, timeout=1.5), SLOW, call("echo", message="hi"))
    assert "timeout" in late
    assert echo == "Echo: hi"


async def test_a_guard_stops_the_run_as_usual(url):
    agent = agent_with(Mcp(url=url), guards=[Budget(model_calls=1)])
    result = await agent.run("go", model=Script(call("echo", message="hi")))
    assert (result.status, result.stop_reason) == ("stopped", "budget")


@pytest.mark.parametrize("interval", [None, 1])
async def test_a_change_waits_for_approval_and_a_resumed_run_replays(tmp_path, store, interval):
    file = tmp_path / "a.txt"
    file.write_text("first")
    read = call("read_text_file", path=str(file))
    model = Script(read, call("write_file", path=str(file), content="third"), read)
    agent, before = (
        agent_with(Mcp([*reference("filesystem"), str(tmp_path)]), checkpoint_interval=interval),
        descendants(),
    )
    paused = await agent.run("go", model=model, store=store)
    assert (paused.status, file.read_text()) == ("paused", "first")
    assert not still_running(descendants() - before)
    file.write_text("second")
    done = await agent.resume(paused.run_id, store=store, model=model, answers={paused.pending[0].id: True})
    assert done.status == "completed"
    assert model.results[::2] == ["first", "third"]


@pytest.mark.parametrize("interval", [None, 1])
async def test_a_replay_needs_no_server(url, store, interval):
    def flow(url):
        agent = agent_with(Mcp(url=url), checkpoint_interval=interval)
        return loopwright.SequentialAgent([agent, loopwright.HumanAgent("Fine?")])

    paused = await flow(url).run("go", model=Script(call("echo", message="hi")), store=store)
    with serving() as other:
        answers = {paused.pending[0].id: "yes"}
        done = await flow(other.url).resume(paused.run_id, store=store, model=Script(), answers=answers)
    assert (done.output, other.visits) == ("yes", [])


@on_asyncio
async def test_the_server_gets_only_the_variables_given_and_secrets_stay_hidden(monkeypatch, store):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-the-server")
    monkeypatch.setenv("GIVEN", SECRET)
    server = Mcp(
        reference("everything"), secrets=["GIVEN"], env={"MODE": "production", "N": 1, "A_TOKEN": SECRET[::-1]}
    )
    seen = json.loads((await results_of(server, call("get-env"), store=store))[0])
    assert (seen["GIVEN"], seen["A_TOKEN"], seen["MODE"]) == ("[secret]", "[secret]", "production")
    assert "OPENAI_API_KEY" not in seen
    assert SECRET[::-1] not in repr(server)
    assert not any(SECRET.encode() in file.read_bytes() for file in store.parent.glob("runs.db*"))


async def test_a_token_is_sent_and_its_refusal_is_explained(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    with serving() as site, pytest.raises(RunFailed, match=r"HTTP 401\. Check `token_env`") as failure:
        site.pages["/mcp"] = (401, {}, f"bad {SECRET}")
        await results_of(Mcp(url=f"{site.url}/mcp?key={SECRET}", token_env="TOKEN", headers={"X-Team": "a"}))
    assert site.visits[0].headers["authorization"] == f"Bearer {SECRET}"
    assert site.visits[0].headers["x-team"] == "a"
    assert SECRET not in str(failure.value)


@on_asyncio
async def test_awkward_names_a_crash_and_a_child_process():
    def each_renamed(results):
        return [call(tool.name) for tool in model.requests[0].tools[:5]]

    model = Script(each_renamed, call("keywords", ctx="a", self="b"), call("die"), call("spawn"))
    await agent_with(Mcp(AWKWARD, needs_approval=False)).run("go", model=model)
    *names, keywords, died, child = model.results
    assert names == ["a.b", "a/b", "a_b", "9lives", "x" * 70]
    assert keywords == "a b"
    assert "may or may not have had its effect" in died
    assert not still_running([process for process in psutil.process_iter() if process.pid == int(child)])


async def test_prefix_and_filter_from_yaml(url, tmp_path):
    entries = ", ".join(f"{{type: mcp, url: '{url}', prefix: {prefix}, only: [echo]}}" for prefix in ("a_", "b_"))
    (tmp_path / "flow.yaml").write_text(f"type: llm\ntools: [{entries}]")
    await loopwright.load(tmp_path / "flow.yaml").run("go", model=(model := Script(call("b_echo", message="hi"))))
    assert [tool.name for tool in model.requests[0].tools] == ["a_echo", "b_echo"]
    assert model.results == ["Echo: hi"]
    with pytest.raises(RunFailed, match="Did you mean 'echo'"):
        await results_of(Mcp(url=url, only=["ecko"]))


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"command": ["no-such-mcp-program"]}, "no-such-mcp-program"),
        ({"command": [sys.executable, "-c", "raise SystemExit('no database')"]}, "It last wrote:\nno database"),
        ({"command": [sys.executable, "-c", "import sys; sys.stdin.read()"], "start_timeout": 0.3}, "start_timeout"),
        ({"command": AWKWARD, "secrets": ["NOT_SET_ANYWHERE"]}, "NOT_SET_ANYWHERE: set it"),
    ],
)
async def test_a_server_that_does_not_start_fails_the_run(options, told):
    before = descendants()
    with pytest.raises(RunFailed, match=told):
        await results_of(Mcp(**options))
    assert not still_running(descendants() - before)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({}, "either `command`"),
        ({"command": "npx server"}, "is a list"),
        ({"url": "ws://localhost"}, "http://"),
        ({"url": "http://localhost", "secrets": ["A"]}, "go with `command`"),
        ({"command": ["a"], "token_env": "A"}, "go with `url`"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, told):
    with pytest.raises(ValueError, match=told):
        Mcp(**options)
