import base64
import json
import subprocess

import pytest

from loopwright.debugger.page import live_data
from loopwright.store import SqliteStore
from tests.support.command import COMMAND, write
from tests.support.media import pdf, png


@pytest.fixture(autouse=True)
def same(folder):
    write(folder, {"same.yaml": "{type: loop, body: 'steps.py:same', until: {type: fixed, iterations: 2}}"})


@pytest.mark.parametrize(("name", "kind", "data"), [("a.png", "image/png", png()), ("a.PDF", "application/pdf", pdf())])
def test_an_input_file_is_media_and_is_only_described(loopwright, folder, name, kind, data):
    (folder / name).write_bytes(data)
    label = f"[{name}, {kind}, {len(data)} bytes]"
    assert loopwright("run", "same.yaml", "--input-file", name, "-q", "--run-id", "r") == (0, f"{label}\n", "")
    assert json.loads(loopwright("run", "same.yaml", "--input-file", name, "--json").out)["output"] == label
    assert label in loopwright("show", "r").out
    with SqliteStore(folder / ".loopwright/runs.db") as store:
        report = live_data(store, "r")
    assert report["input"] == label
    assert base64.b64encode(data).decode() not in json.dumps(report)


@pytest.mark.slow
def test_from_stdin():
    done = subprocess.run([*COMMAND, "run", "same.yaml", "--input-file", "-"], input=png(), capture_output=True)
    assert done.stdout.decode() == f"[image/png, {len(png())} bytes]\n"


def test_a_file_that_is_not_what_its_name_says(loopwright, folder):
    (folder / "a.png").write_text("<html>Not found</html>")
    code, _, err = loopwright("run", "same.yaml", "--input-file", "a.png")
    assert (code, "a.png is not a PNG" in err) == (2, True)
