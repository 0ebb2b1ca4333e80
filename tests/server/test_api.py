import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopwright import FunctionAgent, LlmAgent, SequentialAgent, load
from loopwright.core.base.errors import UsageError
from loopwright.server import create_app, shapes
from loopwright.testing import ScriptedModel
from loopwright.tools import ArtifactStore
from tests.support.command import COMMAND, write
from tests.support.views import MARKUP, TOKEN, Client, eventually, served

pytestmark = pytest.mark.slow


def test_a_request_needs_the_token_a_known_host_its_own_origin_and_a_bounded_size(client):
    def start(input=0, **headers):
        return client.post("/api/runs", json={"workflow": "count", "input": input}, headers=headers).status_code

    assert start(authorization="") == start(authorization="Bearer wrong") == 401
    assert start(host="other.test") == start(host="[") == 403
    assert start(origin="http://other.test") == start(origin="null") == 403
    assert start("x" * 2_000_000) == 413
    assert client.post("/api/runs", content=(b" " * 100_000 for _ in range(21))).status_code == 413
    assert client.get("/api/runs").json() == []
    assert start(origin=client.home) == 201


def test_every_route_is_documented_and_needs_the_token(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert "/api/runs/{run_id}/events" in paths
    for path, methods in paths.items():
        for method in methods:
            assert client.request(method, path, headers={"authorization": ""}).status_code == 401
    assert "script-src 'self'" in client.get("/", headers={"authorization": ""}).headers["content-security-policy"]


def test_only_its_own_workflows_run(client, store):
    refusal = client.post("/api/runs", json={"workflow": "cont"})
    assert (refusal.status_code, "count" in refusal.json()["detail"]) == (400, True)
    FunctionAgent(abs).run_sync(1, store=store, run_id="a/b")
    assert (client.run("a%2Fb")["status"], client.run("a%2Fb")["workflow"]) == ("completed", None)
    assert "not started with" in client.post("/api/runs/a%2Fb/resume").json()["detail"]
    assert client.post("/api/runs/a%2Fb/cancel").status_code == 409
    assert client.get("/api/runs/none/events").status_code == 404
    assert "not started with" in client.post("/api/runs/a%2Fb/fork", json={"at": "abs"}).json()["detail"]
    assert "not started with" in client.post("/api/runs/a%2Fb/answer", json={"id": "1", "value": 1}).json()["detail"]
    chat = {"workflow": "assistant", "input": "Hi", "after": "a/b"}
    assert "not started with" in client.post("/api/runs", json=chat).json()["detail"]
    assert "cannot chat" in client.post("/api/runs", json=chat | {"workflow": "count"}).json()["detail"]


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b'{"workflow": NaN}', b'{"workflow": "count", "\\ud800": 1}', b"[" * 100_000, b"\xff"]
)
def test_a_malformed_body_is_refused_in_a_sentence(client, body):
    refusal = client.post("/api/runs", content=body, headers={"content-type": "application/json"})
    assert (refusal.status_code, type(refusal.json()["detail"])) == (400, str)
    assert client.get("/api/runs").json() == []


def test_a_run_has_one_shape_which_is_the_documented_one(client, world):
    started = client.post("/api/runs", json={"workflow": "count", "input": 0}).json()
    path = f"/api/runs/{started['run_id']}"
    eventually(lambda: len(client.get(f"{path}/report").json()["timeline"]["bars"]) == 6)
    replies = [started, client.post(f"{path}/cancel").json(), client.ended(started["run_id"])]
    world.go.set()
    replies += [client.post(f"{path}/resume").json(), client.ended(started["run_id"])]
    replies += [client.post(f"{path}/fork", json={"at": "count/1"}).json(), *client.get("/api/runs").json()]
    assert replies[-2]["forked_from"] == {"run_id": started["run_id"], "at": "count/1"}
    client.question(client.begin(workflow="ask"))
    for reply in [*replies, client.get("/api/runs").json()[0]]:
        assert shapes.Run.model_validate(reply).model_dump() == reply
    for reply in client.get("/api/workflows").json():
        assert shapes.Workflow.model_validate(reply).model_dump() == reply


def test_usage_is_current_while_a_step_that_sends_no_event_runs(store, world):
    async def linger(text):
        await world.wait()

    agent = SequentialAgent([LlmAgent(ScriptedModel(["Done."])), linger], name="both")
    with served([agent], store) as client:
        run_id = client.begin(workflow="both", input="Go.")
        eventually(lambda: client.run(run_id)["usage"]["model_calls"] == 1)
        first, second = client.run(run_id), client.run(run_id)
        assert (second["status"], second["elapsed"] > first["elapsed"]) == ("running", True)


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path, store):
    names = ["one/flow", "two/flow", "two/other"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text("{type: human, question: Name}")
    with served([load(tmp_path / f"{name}.yaml") for name in names], store) as client:
        assert [workflow["name"] for workflow in client.get("/api/workflows").json()] == [*names[:2], "other"]


def test_a_weak_token_is_refused(store):
    with pytest.raises(UsageError, match="at least 16"):
        create_app([], store=store, token="")


def test_a_refused_answer_leaves_the_question_waiting(client):
    run_id = client.begin(workflow="ask")
    identity = client.question(run_id)["id"]
    assert client.post(f"/api/runs/{run_id}/answer", json={"id": identity, "value": "many"}).status_code == 400
    assert client.post(f"/api/runs/{run_id}/resume").status_code == 409
    client.begin(f"runs/{run_id}/answer", id=identity, value="3")
    assert client.ended(run_id)["output"] == "3"


def test_a_paused_run_refuses_a_bad_answer_in_the_reply(client, world, store):
    paused = world.workflows()[2].run_sync(store=store)
    path, identity = f"runs/{paused.run_id}/answer", paused.pending[0].id
    for answer in ({"id": identity, "value": "many"}, {"id": "other", "value": 3}):
        assert client.post(f"/api/{path}", json=answer).status_code == 400
    client.begin(path, id=identity, value=3)
    assert client.ended(paused.run_id)["output"] == "3"


def test_a_failed_run_says_why_and_harms_no_other(client):
    run_id = client.begin(workflow="count", input="text")
    assert "TypeError" in client.events(run_id)[-1]["message"]
    assert client.ended(client.begin(workflow="count", input=4))["output"] == "10"


def test_events_go_on_from_the_last_event_id(client, world):
    world.go.set()
    run_id = client.begin(workflow="assistant", input="Go.")
    client.begin(f"runs/{run_id}/answer", id=client.question(run_id)["id"], value=True)
    client.ended(run_id)  # until then, a later `Progress` may replace an earlier one
    events = client.events(run_id)
    assert (events[0]["type"], events[-1]["status"]) == ("RunStarted", "completed")
    assert [e["state"] for e in events if "state" in e] == ["arguments", "awaiting_approval", "running", "done"]
    assert client.events(run_id, after=events[4]["event_id"]) == events[5:]


def test_a_client_that_never_reads_does_not_hold_a_run_up(store, world):
    async def gate(text):
        await world.wait()
        return text

    words = ("x" * 4000 + " ") * 4000  # more than the sockets' buffers hold
    agent = LlmAgent(ScriptedModel([words]), name="talk", check_input=gate)
    with served([agent], store) as client, socket.create_connection(("127.0.0.1", client.base_url.port)) as idle:
        run_id = client.begin(workflow="talk", input="Go.")
        head = f"GET /api/runs/{run_id}/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
        idle.sendall(head.encode())
        assert idle.recv(12) == b"HTTP/1.1 200"
        world.go.set()
        assert client.ended(run_id)["status"] == "completed"
        assert "".join(event.get("text", "") for event in client.events(run_id)) == words


def test_100_runs_at_once_and_none_is_lost(client, world):
    with ThreadPoolExecutor(10) as pool:
        ids = list(pool.map(lambda _: client.begin(workflow="count", input=0), range(100)))
        assert [run["status"] for run in client.get("/api/runs").json()] == ["running"] * 100
        world.go.set()
        endings = [events[-1] for events in pool.map(client.events, ids)]
    assert [(ending["status"], ending["output"]) for ending in endings] == [("completed", "6")] * 100
    assert {run["run_id"]: run["output"] for run in client.get("/api/runs").json()} == dict.fromkeys(ids, "6")


def test_an_edit_of_an_old_version_is_refused(client, store):
    ArtifactStore.beside(store).create("Notes", "one")
    assert client.patch("/api/artifacts/1", json={"base_version": 1, "content": "two"}).json()["version"] == 2
    assert client.patch("/api/artifacts/1", json={"base_version": 1, "content": "three"}).status_code == 409
    assert client.get("/api/artifacts/1/download").text == "two"
    assert client.get("/api/artifacts/2").status_code == 404


def test_an_artifact_downloads_as_an_inert_file_whatever_its_title(client, store):
    ArtifactStore.beside(store).create('../É"; x=1\r\nSet-Cookie: a=b', MARKUP, "html")
    download = client.get("/api/artifacts/1/download")
    assert (download.text, download.headers["content-type"]) == (MARKUP, "application/octet-stream")
    assert download.headers["content-disposition"] == "attachment; filename*=UTF-8''1-%C3%A9-x-1-set-cookie-a-b.html"
    assert download.headers["x-content-type-options"] == "nosniff"


def test_runs_caught_by_a_restart_go_on(tmp_path):
    flow = "type: sequential\nsteps: [{type: function, call: steps.py:mark}, {type: human, question: Name}]"
    steps = "def mark(value):\n    with open('marks', 'a') as file:\n        file.write('x')"
    write(tmp_path, {"flow.yaml": flow, "steps.py": steps})
    command = [*COMMAND, "serve", "flow.yaml", "--port", "0"]
    run_id, tokens, last_event = None, set(), 0
    for status, ending in ((None, signal.SIGKILL), ("crashed", signal.SIGINT), ("interrupted", signal.SIGTERM)):
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
            try:
                url, token = server.stdout.readline().strip().split("/#token=")
                assert url.startswith("http://127.0.0.1:")
                tokens.add(token)
                with Client(url, token) as client:
                    if run_id is None:
                        run_id = client.begin(workflow="flow")
                    else:
                        eventually(lambda run_id=run_id, client=client: client.events(run_id))
                        assert client.ended(run_id)["message"] == "Waiting for 1 answer."
                        client.begin(f"runs/{run_id}/resume")
                    question = client.question(run_id)
                    if status == "interrupted":
                        client.begin(f"runs/{run_id}/answer", id=question["id"], value="Loop")
                        assert client.ended(run_id)["output"] == "Loop"
                        assert [event["type"] for event in client.events(run_id, last_event)[:2]] == [
                            "Gap",
                            "RunStarted",
                        ]
                    with client.stream("GET", f"/api/runs/{run_id}/events") as stream:
                        last_event = int(next(stream.iter_lines()).removeprefix("id: "))
                server.send_signal(ending)
                eventually(lambda server=server: server.poll() is not None)
            finally:
                server.kill()
    assert (tmp_path / "marks").read_text() == "x"
    assert len(tokens) == 3
