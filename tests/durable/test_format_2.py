"""Media, waits, mail, sessions, prompts and values that were stored in format 2, on both stores."""

import gzip
import shutil
import subprocess

import pytest

from loopwright import LlmAgent, wake_sync
from loopwright.core.values.copying import same
from loopwright.debugger.prompts import prompt_of
from loopwright.store import PostgresStore, SqliteStore
from loopwright.testing import ScriptedModel
from tests.durable.format_2 import make
from tests.support.media import png
from tests.support.postgres import find_program


@pytest.fixture
def kept(location):
    if is_postgres := location.startswith("postgresql:"):
        restore = [find_program("psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", location]
        subprocess.run(restore, input=gzip.decompress(make.DUMP.read_bytes()), check=True)
    else:
        shutil.copy(make.FILE, location)
    with (PostgresStore if is_postgres else SqliteStore)(location, codecs=make.CODECS) as opened:
        yield opened


def test_its_run_with_media_resumes(kept):
    ran, model = [], ScriptedModel(["ok"])
    [pending] = kept.info("kept").details["pending"]
    result = make.workflow(ran).resume_sync("kept", store=kept, model=model, answers={pending["id"]: True})
    assert (result.output, ran) == ("ok", [])
    shown = [media.data for message in model.requests[0].messages for media in message.media]
    assert shown == [png(1), png(2), png(3)]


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


def test_its_edits_blocks_frames_and_codecs_come_back(kept):
    stored = "".join(record.data for record in kept.records("values"))
    assert all(f'["{tag}",' in stored for tag in ("edit", "blocks", "pandas.frame", "polars.frame", "codec"))
    ran = []
    result = make.notebook(ran).resume_sync("values", store=kept, answers={kept.pending("values")[0].id: "yes"})
    assert (result.output, ran) == ("yes", [])
    assert same(result.state, {"seen": {number: f"{number:03}" * 40 for number in range(40)}, "data": make.data()})


def test_its_prompts_and_notes_are_read(kept):
    assert "exit" in {record.kind for record in kept.records("values")}
    [failure] = (record for record in kept.records("failed") if record.kind == "failure")
    assert "ZeroDivisionError" in kept.decode(failure.data)["error"]["kinds"]
    [output] = (record for record in kept.records("long") if record.kind == "output")
    assert kept.decode(output.data) == {"output": make.LONG_OUTPUT}
    [*_, last] = (record.address for record in kept.records("kept") if record.address.endswith("/model"))
    request = prompt_of(kept, "kept", last).request
    assert [tool.name for tool in request.tools] == ["look", "send"]
    assert len(request.messages[0].media) == 2
