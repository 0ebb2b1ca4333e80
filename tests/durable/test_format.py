"""A run that an earlier release stored must open and resume."""

import shutil

import pytest

from loopwright.store import SqliteStore
from tests.durable.format_1 import make

pytestmark = pytest.mark.slow


@pytest.fixture
def kept(store):
    with SqliteStore(shutil.copy(make.FILE, store), types=[make.Colour, make.Point, make.Order]) as opened:
        yield opened


def test_every_record_can_be_read(kept):
    records = list(kept.records("kept"))
    values = {record.address: kept.decode(record.data) for record in records}
    assert values["top/parallel/@fork/rounds/@checkpoint"]["snapshot"]["iteration"] == 2
    assert {record.kind for record in records} >= {"done", "failed", "passed_over", "race", "end", "turn", "question"}


@pytest.mark.parametrize("way", ["kept", "compact", "fork"])
def test_it_resumes_to_the_result_of_a_new_run(way, kept):
    ran = []
    agent = make.workflow(ran)
    [pending] = kept.info("kept" if way == "fork" else way).details["pending"]
    if way != "fork":
        result = agent.resume_sync(way, store=kept, answers={pending["id"]: True})
    else:
        result = agent.fork_sync("kept", at="top/parallel/rounds/1", store=kept)
        assert result.pending[0].path == pending["path"]
        assert all(path.startswith("top/parallel/rounds/") for path in ran)
        ran.clear()
        result = agent.resume_sync(result.run_id, store=kept, answers={result.pending[0].id: True})
    assert ran == ["top/parallel/rounds/3/branch/small"]
    assert result.output["rounds"]["all"] == [1, 0.5, 0.25, 0.125]
    assert repr(result.state["values"]) == repr(make.varied())

    paused = agent.run_sync("Oslo?", store=kept, model=make.model())
    new = agent.resume_sync(paused.run_id, store=kept, answers={paused.pending[0].id: True})
    for name in ("output", "state", "errors", "usage", "stop_reason", "messages"):
        assert repr(getattr(result, name)) == repr(getattr(new, name))
