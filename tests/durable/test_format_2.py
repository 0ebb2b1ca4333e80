"""Waits, mail and sessions that were stored in format 2."""

import shutil

import pytest

from loopwright import LlmAgent, wake_sync
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel
from tests.durable.format_2 import make


@pytest.fixture
def kept(store):
    with SqliteStore(shutil.copy(make.FILE, store)) as opened:
        yield opened


def test_its_runs_wake_to_their_mail(kept):
    ran = []
    results = {result.run_id: result for result in wake_sync([make.order(ran)], store=kept)}
    assert (results["asking"].output, ran) == ([0, 1, 2], ["order/ship"])
    assert (results["waiting"].iterations, results["waiting"].wake_at.year) == (2, 2999)
    assert not kept.signal("waiting", "part", "again", key="0")


def test_its_session_goes_on(kept):
    model = ScriptedModel(["Ann."])
    LlmAgent().run_sync("Who am I?", model=model, store=kept, session="ann")
    assert [message.text for message in model.requests[0].messages] == ["I am Ann.", "Hello, Ann.", "Who am I?"]
