import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import loopwright
from loopwright import Media, RunFailed, tool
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


@pytest.mark.slow
async def test_results_errors_and_other_content_become_short_text(everything):
    calls = [call("echo", message="héllo 東京"), call("get-sum", a=2, b=3), call("get-sum", a="x")]
    calls += [call("get-tiny-image"), call("get-resource-links", count=1)]
    calls += [call("get-resource-reference", resourceType="Blob", resourceId=1)]
    await agent_with(Mcp(**everything)).run("go", model=(model := Script(calls)))
    echo, total, wrong, image, link, blob = model.results
    assert echo == "Echo: héllo 東京"
    assert "is 5" in total
    assert wrong.startswith("McpFailed")
    assert [media.data[:4] for media in model.requests[-1].messages[-1].results[3].media] == [b"\x89PNG"]
    assert "# Everything Server" in model.requests[0].instructions
    assert "[Link: " in link
    assert "[Resource, not shown: " in blob
    assert max(map(len, (image, link, blob))) < 400


@pytest.fixture(scope="module")
def awkward_url():
    with subprocess.Popen([*AWKWARD, "http"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        finally:
            server.kill()


def text(words):
    return {"type": "text", "text": words}


def offered(model):
    return [{tool.name for tool in request.tools} & {"unlock", "look"} for request in model.requests]


@pytest.mark.slow
@on_asyncio
@pytest.mark.parametrize("over", ["stdio", "json", "streamed"])
async def test_a_result_past_the_limit_fails_only_its_call(awkward_url, over):
    where = {"command": AWKWARD} if over == "stdio" else {"url": f"{awkward_url}?{over}"}
    calls = [call("large", mib=33), call("large", mib=2)], call("keywords", ctx="a", self="b")
    too_large, large, after = await results_of(Mcp(**where, needs_approval=False), *calls)
    assert "over the limit of 32 MiB" in too_large and "broke" not in too_large
    assert "of 2,097,152 characters" in large
    assert after == "a b"


@pytest.mark.parametrize(
    ("content", "structured", "told"),
    [
        (["Found one."], {"id": 7}, 'Found one.\n{"id": 7}'),
        (["7"], {"id": 7}, '7\n{"id": 7}'),
        (['{ "id": 7 }'], {"id": 7}, '{ "id": 7 }'),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
        (["a"], {"result": "b"}, 'a\n{"result": "b"}'),
        ([], {"result": []}, '{"result": []}'),
    ],
)
async def test_structured_content_is_told_unless_the_text_repeats_it(awkward_url, content, structured, told):
    result = {"content": [text(words) for words in content], "structuredContent": structured}
    assert await results_of(Mcp(url=awkward_url, needs_approval=False), call("reply", result=result)) == [told]


async def test_a_pdf_is_shown_and_an_image_that_no_model_takes_is_named(awkward_url, store):
    pdf = b"%PDF-1.7 an invoice"
    resource = {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": base64.b64encode(pdf).decode()}
    drawing = {"type": "image", "mimeType": "image/svg+xml", "data": base64.b64encode(b"<svg/>").decode()}
    model = Script(call("reply", result={"content": [{"type": "resource", "resource": resource}, drawing]}))
    await agent_with(Mcp(url=awkward_url, needs_approval=False)).run("go", model=model, store=store)
    assert model.requests[-1].messages[-1].media == [Media(pdf)]
    assert "[Image, not shown: image/svg+xml. Only a PNG" in model.results[0]


@pytest.mark.slow
@on_asyncio
async def test_an_image_that_is_also_structured_content_is_not_sent_as_text(tmp_path):
    (tmp_path / "a.png").write_bytes(png := b"\x89PNG\r\n\x1a\n" + bytes(3000))
    model = Script(call("read_media_file", path=str(tmp_path / "a.png")))
    await agent_with(Mcp([*reference("filesystem"), str(tmp_path)])).run("go", model=model)
    assert model.requests[-1].messages[-1].media == [Media(png)]
    assert len(model.results[0]) < 200


async def test_a_refusal_after_connecting_is_explained_for_its_own_call(awkward_url):
    calls = [call("keywords", ctx=word, self="b") for word in ("refuse-401", "refuse-403", "a")]
    server = Mcp(url=awkward_url, headers={"Authorization": f"Bearer {SECRET}"}, needs_approval=False)
    expired, forbidden, fine = await results_of(server, calls)
    assert "HTTP 401. Check `token_env` or `headers`: the credentials are wrong or have expired" in expired
    assert "HTTP 403" in forbidden and 'do not permit this (Bearer error="insufficient_scope")' in forbidden
    assert fine == "a b"
    assert "neither is set" in (await results_of(Mcp(url=awkward_url, needs_approval=False), calls[0]))[0]


@pytest.mark.slow
@on_asyncio
@pytest.mark.parametrize("options", [{}, {"checkpoint_interval": 1}])
async def test_instructions_and_a_changed_list_reach_the_model_and_outlast_a_pause(store, options):
    def confirm() -> str:
        return "confirmed"

    server = Mcp(AWKWARD)
    agent = agent_with(server, tool(confirm, needs_approval=True), instructions="Be brief.", **options)
    model = Script(call("unlock"), call("look"), call("confirm"), call("look"))
    paused = await agent.run("go", model=model, store=store)
    done = await agent.resume(paused.run_id, store=store, model=model, answers={paused.pending[0].id: True})
    assert done.status == "completed"
    assert model.results[:3] == ["unlocked", "treasure", "confirmed"]
    # The last call started the server afresh, and so locked.
    assert offered(model) == [{"unlock"}, {"look"}, {"look"}, {"look"}, {"unlock"}]
    [instructions] = {request.instructions for request in model.requests}
    assert instructions.startswith("Be brief.\n\n") and instructions.endswith("\nUnlock before you look.")


async def test_a_notice_of_change_is_heeded_and_a_failed_listing_keeps_the_last(caplog):
    server = Mcp([sys.executable, AWKWARD[1].replace("mcp_server", "mcp_old_server")], needs_approval=False)
    await agent_with(server).run("go", model=(model := Script(call("unlock"), call("look"))))
    assert offered(model) == [{"unlock"}, {"look"}, {"look"}]
    assert "cannot list the tools of the MCP server: Not available" in caplog.text


@pytest.mark.slow
@on_asyncio
async def test_a_fork_has_the_tools_of_its_own_turn(store):
    agent = agent_with(Mcp(AWKWARD))
    first = await agent.run("go", model=Script(call("unlock"), call("look")), store=store)
    for turn, names in enumerate([{"unlock"}, {"look"}, {"look"}]):
        await agent.fork(first.run_id, at=f"agent/{turn}", store=store, model=(model := Script()))
        assert offered(model) == [names]
    await agent.fork(first.run_id, at="agent/0", store=store, model=(model := Script(call("none"), call("none"))))
    assert offered(model) == [{"unlock"}] * 3


@pytest.mark.slow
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


@pytest.mark.slow
async def test_a_call_that_times_out_leaves_the_server_usable(url):
    late, echo = await results_of(Mcp(url=url, timeout=1.5), SLOW, call("echo", message="hi"))
    assert "timeout" in late
    assert echo == "Echo: hi"


async def test_a_guard_stops_the_run_as_usual(url):
    agent = agent_with(Mcp(url=url), guards=[Budget(model_calls=1)])
    result = await agent.run("go", model=Script(call("echo", message="hi")))
    assert (result.status, result.stop_reason) == ("stopped", "budget")


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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
