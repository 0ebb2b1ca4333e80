"""Two servers on one PostgreSQL store."""

from loopwright import FunctionAgent
from tests.support.postgres import PASSWORD
from tests.support.views import eventually, served


def test_one_server_cancels_and_resumes_a_run_that_another_started(postgres_url):
    workflows = [FunctionAgent(abs, name="asking", needs_approval=True)]
    with served(workflows, postgres_url) as one, served(workflows, postgres_url) as other:
        run_id = one.begin(workflow="asking", input=-1)
        [pending] = eventually(lambda: one.run(run_id)["pending"])
        assert other.post(f"/api/runs/{run_id}/cancel").is_success
        assert other.ended(run_id)["status"] == "cancelled"
        other.begin(f"runs/{run_id}/resume")
        eventually(lambda: other.run(run_id)["pending"])
        assert other.post(f"/api/runs/{run_id}/answer", json={"id": pending["id"], "value": True}).is_success
        assert one.ended(run_id)["status"] == "completed"
        refusal = one.get("/api/runs/nobody")
        assert refusal.status_code == 404 and PASSWORD not in refusal.text
