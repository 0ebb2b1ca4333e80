"""Starting, resuming and forking through the API."""

import base64
import subprocess

import pytest

from loopwright import FunctionAgent, HumanAgent, LlmAgent, LoopAgent, MapAgent, load
from loopwright.guards import Stuck
from loopwright.server import shapes
from loopwright.store import open_store
from loopwright.testing import ScriptedModel
from tests.support.command import COMMAND, write
from tests.support.media import pdf, png
from tests.support.model_server import ModelServer
from tests.support.views import Client, eventually

pytestmark = pytest.mark.slow

FLOW = {
    "flow.yaml": "{name: flow, type: function, call: 'steps.py:work', input: 1}",
    "steps.py": "def work(value):\n    import helper\n    return helper.ANSWER / 0",
    "helper.py": "ANSWER = 1",
}


def refusal(client, path, method="POST", **request):
    response = client.request(method, f"/api/{path}", **request)
    assert response.status_code == 400, response.text
    return response.json()["detail"]


def upload(name, content, **more):
    return {"workflow": "repr", "file": {"name": name, "base64": base64.b64encode(content).decode(), **more}}


def test_a_file_is_read_as_the_command_reads_it(serve):
    client = serve([FunctionAgent(repr)])

    def read(*file, **more):
        return client.ended(client.begin("runs/from-file", **upload(*file, **more)))["output"]

    assert read("prices.CSV", "item;price\r\ntea;1,5\r\n".encode("utf-16")) == "[{'item': 'tea', 'price': 1.5}]"
    assert read("a.tsv", b"a\tb\nx\t1,234\n", decimal=",") == "[{'a': 'x', 'b': 1.234}]"
    assert (read("a.jsonl", b"1\n2\n"), read("notes", b"[1]")) == ("[1, 2]", "'[1]'")
    assert read("a.pdf", pdf()).startswith("<Media a.pdf, application/pdf")
    assert read("é.png", png(side=1500)).startswith("<Media é.png, image/png, 2,25")  # over any other body's limit
    warned = client.post("/api/runs/from-file", json=upload("a.json", b'["1"]')).json()
    assert warned["advice"].startswith("a.json: warning: every number")
    assert shapes.Run.model_validate(warned).model_dump() == warned


def test_a_bad_file_is_refused_by_its_own_name_and_starts_nothing(serve):
    client = serve([FunctionAgent(repr)], max_upload_bytes=5000)
    for body, problem in (
        (upload("a.json", b"[1,]"), "a.json:1:"),
        (upload("a.png", b"text"), "a.png is not a PNG"),
        (upload("a.tsv", b"a\tb\nx\t1,234\n"), "a.tsv, line 2"),
        (upload("../a.txt", b""), "file.name is a file's name with no folder"),
        (upload("a" * 300, b""), "cannot take a file called"),
        (upload("a.txt", b"", decimal=","), "file.decimal is for a CSV"),
        (upload("a.txt", b"", base64="é"), "file.base64 is not base64"),
        (upload("a.txt", b"") | {"input": 1}, "body.input: Extra"),
    ):
        assert refusal(client, "runs/from-file", json=body).startswith(problem)
    assert client.post("/api/runs/from-file", json=upload("a.txt", b"x" * 5000)).status_code == 413
    assert client.get("/api/runs").json() == []


def test_retry_failed_is_never_ignored(serve):
    client = serve([FunctionAgent(repr)])
    path = f"runs/{client.ended(client.begin(workflow='repr'))['run_id']}"
    assert "nothing to redo" in refusal(client, f"{path}/resume", json={"retry_failed": True})
    assert "body.retry_failed" in refusal(client, f"{path}/fork", json={"at": "repr", "retry_failed": True})
    for route, request in (
        ("resume?retry_failed=true", {}),
        ("resume", {"data": {"retry_failed": "true"}}),
        ("resume", {"json": {"retryFailed": True}}),
        ("resume", {"json": {"options": {"retry_failed": True}}}),
        ("resume", {"json": {"retry_failed": [1]}}),
        ("fork?retry-failed=1", {"json": {"at": "repr"}}),
        ("cancel", {"json": {"retry_failed": True}}),
    ):
        assert 'send {"retry_failed": true} there' in refusal(client, f"{path}/{route}", **request)
    assert "'done'" in refusal(client, "runs?status=done", "GET")
    assert "retry_failed" in str(client.get("/openapi.json").json()["paths"]["/api/runs/{run_id}/resume"])


def test_a_stray_parameter_or_body_is_passed_over(serve):
    client = serve([HumanAgent("Go on?", name="ask")])
    run_id = client.begin("runs?_=1", workflow="ask", input="retry_failed")
    for path in ("workflows", "runs", f"runs/{run_id}", "artifacts"):
        assert client.request("GET", f"/api/{path}?_=1&q=retry_failed", content="x").status_code == 200
    as_json = {"content-type": "application/json"}
    for stray in ({}, {"json": {}}, {"json": {"why": "x"}}, {"json": []}, {"content": b"{\xff", "headers": as_json}):
        client.question(run_id)
        assert client.post(f"/api/runs/{run_id}/cancel?_=1", **stray).status_code == 200
        assert client.ended(run_id)["status"] == "cancelled"
        assert client.post(f"/api/runs/{run_id}/resume?_=1", **stray).status_code == 200


def test_a_run_whose_id_ends_like_a_route_is_read(serve, location):
    client, ids = serve([]), ["orders/pending", "orders/input"]
    for run_id in ids:
        FunctionAgent(abs).run_sync(-1, store=location, run_id=run_id)
    assert [client.run(run_id)["run_id"] for run_id in ids] == ids
    assert client.get("/api/runs/orders/pending/input").json()["input"] == "-1"


def test_only_the_items_that_were_passed_over_are_retried(serve):
    calls = []

    def fetch(number):
        calls.append(number)
        return 1 / (number != 1 or calls.count(1) > 1)

    client = serve([MapAgent(fetch, name="all", continue_on_error=True)])
    run_id = client.begin(workflow="all", input=[0, 1, 2])
    assert client.ended(run_id)["passed_over"] == 1
    client.begin(f"runs/{run_id}/resume", retry_failed=True)
    run = client.ended(run_id)
    assert (run["passed_over"], run["output"], sorted(calls)) == (0, "[1.0, 1.0, 1.0]", [0, 1, 1, 2])


@pytest.mark.parametrize("source", ["option", "file", "environment", "none"])
def test_a_run_keeps_its_own_model(serve, location, tmp_path, monkeypatch, source):
    text = "name: flow\ntype: sequential\ninput: Hi\nsteps: [{type: llm, needs_approval: true}]\n"
    agent = load(write(tmp_path, {"flow.yaml": text + "model: openai:own" * (source == "file")}))
    with ModelServer(default="Done.") as models:
        monkeypatch.setenv("OPENAI_BASE_URL", models.url)
        with monkeypatch.context() as shell:
            shell.setenv("LOOPWRIGHT_MODEL", "openai:own" * (source == "environment"))
            approved, woken = (
                agent.run_sync(store=location, model="openai:own" if source == "option" else None) for _ in range(2)
            )
        client = serve([agent], model="openai:servers")
        fork = client.begin(f"runs/{woken.run_id}/fork", at="flow/llm")
        client.begin(f"runs/{fork}/answer", id=client.question(fork)["id"], value=True)
        client.begin(f"runs/{approved.run_id}/answer", id=approved.pending[0].id, value=True)
        with open_store(location) as store:
            store.answer(woken.run_id, woken.pending[0].id, True)
        new = client.run(client.begin(workflow="flow"))
        eventually(lambda: len(client.get("/api/runs?status=completed").json()) == 3)
        assert [sent.body["model"] for sent in models.requests] == ["servers" if source == "none" else "own"] * 3
        assert new["model"] == "openai:servers"


def test_a_server_that_cannot_load_mended_code_says_so(serve, tmp_path):
    client = serve([load(write(tmp_path, FLOW))])
    run_id = client.begin(workflow="flow")
    assert "mend it, restart the server, then resume" in client.ended(run_id)["advice"]
    write(tmp_path, {"helper.py": "ANSWER = 22"})
    assert client.run(run_id)["advice"].startswith("The server still runs the old helper.py. Restart it")
    assert refusal(client, "workflows/flow/reload") == "this server does not read helper.py again: restart it"


def test_the_command_loads_mended_code_when_it_is_asked_to(tmp_path):
    write(tmp_path, FLOW)
    command = [*COMMAND, "serve", "flow.yaml", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            with Client(*server.stdout.readline().strip().split("/#token=")) as client:
                run_id = client.ended(client.begin(workflow="flow"))["run_id"]
                write(tmp_path, {"steps.py": "def work(value:"})
                assert "steps.py" in refusal(client, "workflows/flow/reload")
                write(tmp_path, {"steps.py": "def work(value):\n    return 'mended'"})
                assert "until POST /api/workflows/flow/reload" in client.run(run_id)["advice"]
                assert client.post("/api/workflows/flow/reload").json()["changed"] == []
                assert client.ended(client.begin(f"runs/{run_id}/resume"))["output"] == "mended"
        finally:
            server.kill()


def test_an_included_text_counts_as_a_change(serve, tmp_path):
    files = {"flow.yaml": "{type: human, question: {include: question.txt}}", "question.txt": "Old?"}
    client = serve([load(write(tmp_path, files))], reload=load)
    write(tmp_path, {"question.txt": "Newer?"})
    assert client.get("/api/workflows").json()[0]["changed"] == ["question.txt"]
    assert client.post("/api/workflows/flow/reload").is_success
    assert client.question(client.begin(workflow="flow"))["question"] == "Newer?"


def test_a_stop_that_resuming_gets_past_is_not_called_a_limit(serve):
    stuck = LoopAgent(abs, name="stuck", until="False", guards=[Stuck()])
    client = serve([stuck, LlmAgent(ScriptedModel([]), name="gated", needs_approval=True)])
    assert client.ended(client.begin(workflow="stuck", input=1))["advice"] == "Resuming starts that guard afresh."
    run_id = client.begin(workflow="gated", input="Go.")
    client.begin(f"runs/{run_id}/answer", id=client.question(run_id)["id"], value=False)
    assert client.ended(run_id)["advice"] == "Resuming asks again."
