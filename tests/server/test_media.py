import pytest

from loopwright import FunctionAgent, SequentialAgent
from tests.support.media import image
from tests.support.views import served


@pytest.mark.slow
def test_media_are_described_and_never_sent(store):
    scan = image(side=40)
    label = f"[image/png, {len(scan.data):,} bytes]"
    steps = [lambda _: scan, FunctionAgent(lambda media: media, name="keep", needs_approval=True)]
    with served([SequentialAgent(steps, name="scan")], store) as client:
        run_id = client.begin(workflow="scan")
        question = client.question(run_id)
        assert question["input"] == label
        client.post(f"/api/runs/{run_id}/answer", json={"id": question["id"], "value": True})
        assert client.ended(run_id)["output"] == label
        assert scan.base64[400:440] not in repr([client.run(run_id), list(client.events(run_id))])
