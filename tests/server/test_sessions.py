import pytest

from loopwright import LlmAgent
from loopwright.testing import FunctionModel
from tests.support.views import served


@pytest.mark.slow
def test_a_chat_goes_on_in_a_session_and_after_branches_from_it(store):
    agent = LlmAgent(FunctionModel(lambda request: f"saw {len(request.messages)}"), name="chat")
    with served([agent], store) as client:

        def send(text, **earlier):
            run_id = client.post("/api/runs", json={"workflow": "chat", "input": text, **earlier}).json()["run_id"]
            client.events(run_id)
            return client.get(f"/api/runs/{run_id}").json()

        first, second = send("one", session="shop/ann"), send("two", session="shop/ann")
        assert (second["output"], second["session"]) == ("saw 3", "shop/ann")
        shown = client.get(f"/api/runs/{second['run_id']}/report").json()["conversation"]
        assert [message["text"] for message in shown] == ["one", "saw 1", "two"]
        branch = send("other", after=first["run_id"])
        assert (branch["output"], send("more", after=branch["run_id"])["output"]) == ("saw 3", "saw 5")
        both = {"workflow": "chat", "input": "?", "after": first["run_id"], "session": "shop/ann"}
        assert client.post("/api/runs", json=both).status_code == 400

        session = client.get("/api/sessions/shop/ann").json()
        assert [message["text"] for message in session["messages"]] == ["one", "saw 1", "two", "saw 3"]
        assert (session["run_id"], client.get("/api/sessions").json()) == (second["run_id"], ["shop/ann"])
        assert client.request("DELETE", "/api/sessions/shop/ann").status_code == 204
        assert client.get("/api/sessions/shop/ann").status_code == 404
