"""Signals and answers over HTTP, and the server's waking of its runs."""

import time

import pytest

from loopwright import FunctionAgent, HumanAgent, SequentialAgent, WaitAgent
from loopwright.core.base.errors import StoreError
from loopwright.server import shapes, waker
from loopwright.store import BaseStore, open_store
from tests.support.views import eventually, served

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(waker, "_POLL", 0.02)


@pytest.fixture
def looks(monkeypatch):
    """Each search for due runs. They fail while `down` is set."""

    class Looks(list):
        down = False

        def more(self, count):
            goal = len(self) + count
            eventually(lambda: len(self) >= goal)

    def due(store, names, now, real=BaseStore.due):
        made.append(now)
        if made.down:
            raise StoreError("the database is down")
        return real(store, names, now)

    made = Looks()
    monkeypatch.setattr(BaseStore, "due", due)
    return made


def flow(*steps, **wait):
    return SequentialAgent([WaitAgent(signal="go", **wait), *steps], name="flow")


def reaches(client, run_id, status):
    return eventually(lambda: (run := client.run(run_id))["status"] == status and run)


def send(client, run_id, **body):
    return client.post(f"/api/runs/{run_id}/signal", json={"name": "go", **body}).status_code


def test_a_signal_wakes_a_run_with_live_events_and_each_refusal_has_its_status(location):
    with served([flow(str.upper, duration="3d")], location) as client:
        run_id = client.begin(workflow="flow")
        paused = reaches(client, run_id, "paused")
        assert shapes.Run.model_validate(paused).model_dump() == paused
        [wait] = paused["waits"]
        assert (wait["signal"], wait["deadline"], paused["pending"]) == ("go", paused["wake_at"], [])
        assert (send(client, run_id, name=" "), send(client, "none")) == (400, 404)
        assert send(client, run_id, value="paid", key="k") == 202
        assert reaches(client, run_id, "completed")["output"] == "PAID"
        assert (send(client, run_id, value="again", key="k"), send(client, run_id)) == (200, 409)
        assert [each["status"] for each in client.events(run_id) if "status" in each] == ["paused", "completed"]


def test_mail_reaches_a_run_that_another_server_has(location):
    agent = flow(HumanAgent("How many?", output_type=int, expires="1d"), duration=50)
    with served([agent], location) as owner, served([agent], location) as twin, served([], location) as stranger:
        run_id = owner.begin(workflow="flow")
        assert send(stranger, run_id) == 202
        [question] = eventually(lambda: stranger.get(f"/api/runs/{run_id}/pending").json())
        assert question == owner.question(run_id) == twin.question(run_id)
        assert question["expires_at"] == pytest.approx(time.time() + 86400, abs=100)
        path = f"/api/runs/{run_id}/answer"
        assert stranger.post(path, json={"id": question["id"], "value": "many"}).status_code == 400
        assert twin.post(path, json={"id": question["id"], "value": 3}).status_code == 202
        assert owner.ended(run_id)["output"] == "3"
        assert stranger.get(f"/api/runs/{run_id}/pending").json() == []
        assert stranger.get("/api/runs/none/pending").status_code == 404


def test_a_live_question_survives_a_restart_and_still_expires(location, monkeypatch):
    agent = HumanAgent("Which day?", name="ask", expires="1d", default="Monday")
    with served([agent], location) as client:
        question = client.question(run_id := client.begin(workflow="ask"))
    with open_store(location) as store:
        assert [each.id for each in store.pending(run_id)] == [question["id"]]
    with served([agent], location) as client:
        eventually(lambda: client.run(run_id)["wake_at"] == pytest.approx(question["expires_at"], abs=0.01))
        assert client.run(run_id)["pending"] == [question]
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + 86401)
        monkeypatch.setattr("loopwright.core.runtime.primitives.Runtime.wall_time", staticmethod(time.time))
        assert reaches(client, run_id, "completed")["output"] == "Monday"


def test_a_woken_run_goes_on_after_a_restart_unless_it_was_cancelled(location, world):
    async def linger(value):
        world.sent.append(value)
        await world.wait()
        return value

    with served([flow(linger)], location) as client:
        kept, cancelled = ids = [client.begin(workflow="flow") for _ in range(2)]
        for run_id in ids:
            reaches(client, run_id, "paused")
            send(client, run_id, value=run_id)
        eventually(lambda: len(world.sent) == 2)
        client.begin(f"runs/{cancelled}/cancel")
    world.go.set()
    with served([flow(linger)], location) as client:
        assert reaches(client, kept, "completed")["output"] == kept
        assert client.run(cancelled)["status"] == "cancelled"


def test_a_run_that_the_new_code_refuses_is_tried_once(location, looks, caplog, monkeypatch):
    first, claims = FunctionAgent(str, name="first"), []
    with open_store(location) as store:
        run_id = SequentialAgent([first, WaitAgent(signal="go")], name="flow").run_sync(store=store).run_id
        store.signal(run_id, "go")
        real = type(store).claim
        monkeypatch.setattr(type(store), "claim", lambda store, id: claims.append(id) or real(store, id))
    with served([flow(first)], location) as client:
        looks.more(5)
        run = client.run(run_id)
    assert (run["status"], run["message"].startswith("Not woken: WorkflowChanged")) == ("paused", True)
    assert (claims, caplog.text.count("Not woken")) == ([run_id], 1)


def test_a_default_name_is_too_little_to_wake_a_run_by(store):
    agent = WaitAgent(signal="go")
    with served([agent], store) as client:
        reaches(client, run_id := client.begin(workflow="wait"), "paused")
        send(client, run_id)
        eventually(lambda: "give it a `name`" in client.run(run_id)["message"])


def test_waking_outlasts_a_store_that_is_down(store, looks, caplog):
    looks.down = True
    with served([flow()], store) as client:
        reaches(client, run_id := client.begin(workflow="flow"), "paused")
        send(client, run_id, value="late")
        looks.more(3)
        looks.down = False
        assert reaches(client, run_id, "completed")["output"] == "late"
    assert caplog.text.count("the database is down") == 1
