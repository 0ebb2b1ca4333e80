"""examples/order, with a new process for each command."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import COMMAND, in_child
from tests.support.views import Client

EXAMPLE = Path(__file__).parents[2] / "examples/order"
DAYS_LATER = """
import time
time.time = lambda now=time.time: now() + 4 * 86400
from loopwright.cli import main
main()
"""


@pytest.mark.slow
def test_orders_wait_through_a_restart_and_a_deploy(tmp_path, monkeypatch, location):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "order"))
    file = Path("workflow.yaml")

    def loopwright(*words):
        return in_child(*words, "--store", location)

    def order(client, id):
        run_id = client.begin(workflow="workflow", input={"id": id, "cents": 50})
        return client.ended(run_id)["run_id"]

    assert loopwright("run", "workflow.yaml", "--run-id", "A").code == 4
    assert loopwright("signal", "A", "paid", "4200", "--key", "payment-77").code == 0
    [paused] = loopwright("resume", "--due", "--json").json

    command = [*COMMAND, "serve", "workflow.yaml", "--port", "0", "--store", location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with Client(*server.stdout.readline().strip().split("/#token=")) as client:
                paid, _ = order(client, "B"), order(client, "C")
                client.begin(f"runs/{paid}/signal", name="paid", value=50)
                client.question(paid)
                client.ended(paid)
        finally:
            server.kill()

    file.write_text(file.read_text() + "  - {type: function, call: steps.py:notify}\n")
    assert "can resume its 3 unfinished runs" in loopwright("validate", "workflow.yaml").out
    assert loopwright("answer", "A", paused["pending"][0]["id"], "yes").code == 0
    subprocess.run([sys.executable, "-c", DAYS_LATER, "resume", "--due", "--store", location], check=True, timeout=90)
    outcomes = ["A-1001 shipped", "B refunded 50", "C cancelled"]
    reserved = [f"{id} reserved" for id in ("A-1001", "B", "C")]
    told = [f"customer told: {outcome}" for outcome in outcomes]
    assert sorted(Path("ledger.txt").read_text().splitlines()) == sorted([*reserved, *outcomes, *told])
    assert loopwright("resume", "--due") == (0, "", "")
