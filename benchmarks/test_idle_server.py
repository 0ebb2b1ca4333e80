"""What a server costs while its runs wait, and how soon it heeds another process."""

import contextlib
import subprocess
import sys
import time
from collections import Counter

import pytest

from benchmarks.cases import ROOT
from loopwright.store import open_store
from tests.support.postgres import Postgres
from tests.support.views import TOKEN, Client, chromium, eventually, watched_page

pytestmark = pytest.mark.benchmark(group="idle server")


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "runs.db")
    else:
        with Postgres() as server:
            yield server.new_database()


def test_300_runs_that_wait_take_under_a_hundredth_of_a_core(location, benchmark, report):
    def cpu_seconds():
        print(file=server.stdin, flush=True)
        return float(server.stdout.readline())

    def share_of_a_core(name, settle=1, seconds=5):
        time.sleep(settle)
        before, started = cpu_seconds(), time.monotonic()
        time.sleep(seconds)
        share = (cpu_seconds() - before) / (time.monotonic() - started)
        report(f"{name:44}{share:8.2%} of a core")
        return share

    def seconds_until(status, ask, run_id):
        started = time.monotonic()
        ask(run_id)
        eventually(lambda: store.info(run_id).status == status)
        return time.monotonic() - started

    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-m", "benchmarks.idle_server", location]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        server = stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes))
        client = stack.enter_context(Client(server.stdout.readline().strip()))
        store = stack.enter_context(open_store(location))
        runs = {"paused": [], "question": [], "signal": [], "slow": []}
        for kind in [*runs] * 100:
            runs[kind].append(client.begin(workflow=kind))
        eventually(lambda: Counter(run.status for run in store.runs()) == {"running": 300, "paused": 100})
        shares = [benchmark.pedantic(share_of_a_core, ("300 runs waiting in place, and 100 paused",))]
        with client.stream("GET", f"/api/runs/{runs['slow'][0]}/events"):
            shares.append(share_of_a_core("with an event stream open"))
        with chromium() as browser, watched_page(browser, client.home) as page:
            page.goto(f"{client.home}/#token={TOKEN}&run={runs['question'][0]}")
            page.get_by_text("Go on?").first.wait_for()
            share_of_a_core("with a run's page in use", settle=3)
            shares.append(share_of_a_core("with that page left alone", settle=8, seconds=24))  # a whole cycle of polls
        cancels = [seconds_until("cancelled", store.cancel, run_id) for run_id in runs["slow"][:5]]
        signals = [seconds_until("completed", lambda id: store.signal(id, "go", 1), id) for id in runs["signal"][:5]]
    report(f"from another process, a cancel took at most {max(cancels):.2f} s and a signal {max(signals):.2f} s")
    assert max(shares) < 0.01
    assert max(cancels) < 1
