import json
from pathlib import Path

import pytest

from loopwright import Media
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.slow

both_forms = pytest.mark.parametrize("file", ["receipt/main.py", "receipt/workflow.yaml"])
SAMPLE = Media(Path(__file__).parents[2] / "examples/receipt/receipt.png")


def reading(bread):
    prices = {"Soup": 6.5, "Bread": bread, "Coffee": 3.1}
    return {"shop": "Harbour Cafe", "items": [{"name": n, "price": p} for n, p in prices.items()], "total": 11.85}


@both_forms
def test_fields_are_repaired_until_they_have_their_types_and_add_up(run_example, file):
    with ModelServer([json.dumps(reading(bread)) for bread in ("two", 2.75, 2.25)]) as server:
        done = run_example(file, "--model", "openai:scripted", env=server.env)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == reading(2.25)
    assert [json.dumps(request.body).count(SAMPLE.data_url) for request in server.requests] == [1, 1, 1]
    assert "items.1.price" in server.requests[1].body["messages"][-1]["content"]
    assert "add up to 12.35" in server.requests[2].body["messages"][-1]["content"]


@both_forms
def test_fields_that_never_add_up_are_not_printed(run_example, file):
    with ModelServer([json.dumps(reading(bread)) for bread in (1, 2, 3, 4)]) as server:
        done = run_example(file, "--model", "openai:scripted", env=server.env)
    assert (done.returncode != 0, done.stdout, len(server.requests)) == (True, "", 4)
