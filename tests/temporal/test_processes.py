"""The command, with workers in processes of their own."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.command import COMMAND, PATIENCE, OnTerminal, in_child, wait_until, write
from tests.support.temporal import Server, workers

pytestmark = pytest.mark.slow

STEPS = """
import os, pathlib, time
from dataclasses import dataclass

HERE = pathlib.Path(__file__).parent

@dataclass
class Tally:
    total: int

def note(ctx):
    with open(HERE / "starts", "a") as file:
        file.write(f"{os.getpid()} {ctx.path} {ctx.idempotency_key}\\n")

def hold(name):
    while (HERE / name).exists():
        time.sleep(0.02)

def square(number, ctx):
    note(ctx)
    hold(f"hold-{number}")
    ctx.state.append("squared", number)
    return number * number

def tally(numbers):
    return Tally(sum(numbers))

def grow(tally, ctx):
    note(ctx)
    hold(f"hold-loop-{ctx.loop.iteration}")
    return Tally(tally.total + 1)

def enough(loop):
    return loop.output.total % 10 == 0

def show(text):
    return text

def fail(value):
    raise ValueError("no good")
"""


def starts(folder):
    file = Path(folder, "starts")
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


def worker_at(folder, path):
    """The id of the process that starts a step, once one does."""
    wait_until(lambda: any(place == path for _, place, _ in starts(folder)))
    return next(int(pid) for pid, place, _ in starts(folder) if place == path)


def in_background(*arguments):
    return subprocess.Popen([*COMMAND, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


def test_a_killed_worker_and_a_restarted_server_give_the_local_result(tmp_path):
    flow = """
        name: job
        type: sequential
        input: [1, 2, 3, 4, 5, 6, 7, 8]
        steps:
          - {type: map, concurrency: 3, body: "steps.py:square"}
          - steps.py:tally
          - {type: loop, body: "steps.py:grow", until: "steps.py:enough"}
    """
    file = write(tmp_path, {"flow.yaml": flow, "steps.py": STEPS})
    local = in_child("run", str(file), "--no-store", "--json").json
    (tmp_path / "starts").unlink()
    write(tmp_path, {"hold-5": "", "hold-loop-3": ""})
    with Server(tmp_path, durable=True) as server, workers(2, file, server, "--heartbeat-timeout", "3") as both:
        client = in_background("run", str(file), "--temporal", server.address, "--json")
        try:
            pid = worker_at(tmp_path, "job/map/4/square")
            (victim,) = [process for process in both if process.pid == pid]
            victim.kill()
            victim.wait()
            (tmp_path / "hold-5").unlink()
            worker_at(tmp_path, "job/loop/3/grow")
            server.kill()
            (tmp_path / "hold-loop-3").unlink()
            server.start()
            remote = json.loads(client.communicate(timeout=PATIENCE * 2)[0])
        finally:
            client.kill()
    same = ("status", "output", "state", "iterations", "stop_reason", "message", "loops")
    assert [remote[name] for name in same] == [local[name] for name in same]
    assert remote["output"] == {"total": 210}
    lost = [(pid, key) for pid, place, key in starts(tmp_path) if place == "job/map/4/square"]
    assert len({pid for pid, _ in lost}) == 2
    assert len({key for _, key in lost}) == 1


def test_a_lost_step_that_is_not_repeatable_becomes_a_question(tmp_path, server):
    flow = "{name: pay, type: function, call: 'steps.py:square', repeatable: false, retry: 3, input: 3}"
    file = write(tmp_path, {"flow.yaml": flow, "steps.py": STEPS, "hold-3": ""})
    remote = ("--temporal", server.address)
    with workers(2, file, server, "--heartbeat-timeout", "2") as both:
        client = in_background("run", str(file), *remote, "--json")
        try:
            pid = worker_at(tmp_path, "pay")
            next(process for process in both if process.pid == pid).kill()
            paused = json.loads(client.communicate(timeout=PATIENCE)[0])
        finally:
            client.kill()
        (question,) = paused["pending"]
        assert (client.returncode, question["kind"], len(starts(tmp_path))) == (4, "outcome", 1)
        (tmp_path / "hold-3").unlink()
        done = in_child("resume", paused["run_id"], *remote, "--answer", f"{question['id']}=yes")
    assert (done.code, done.out, len(starts(tmp_path))) == (0, "9\n", 2)


@pytest.fixture(scope="module")
def served(tmp_path_factory, server):
    flow = """
        name: review
        type: sequential
        steps:
          - {type: map, concurrency: 1, body: "steps.py:square"}
          - {name: ask, type: human, question: "Keep ${input}?"}
          - {type: branch, select: "input == 'fail'", cases: {true: "steps.py:fail"}, default: "steps.py:show"}
    """
    file = write(tmp_path_factory.mktemp("served"), {"flow.yaml": flow, "steps.py": STEPS})
    with workers(1, file, server, "--namespace", "other"):
        yield file, ("--temporal", server.address, "--namespace", "other")


def test_show_cancel_and_resume(served):
    file, remote = served
    write(file.parent, {"hold-2": ""})
    client = in_background("run", str(file), *remote, "--input-json", "[1, 2]", "--run-id", "seen")
    try:
        worker_at(file.parent, "review/map/1/square")
        running = in_child("show", "seen", *remote, "--json").json
        assert in_child("cancel", "seen", *remote).code == 0
        assert client.wait(PATIENCE) == 130
    finally:
        client.kill()
        client.stdout.close()
    assert (running["status"], running["message"]) == ("running", "review/map has done 1 of 2.")
    assert running["steps"][0]["path"] == "review/map/0/square"
    (file.parent / "hold-2").unlink()
    paused = in_child("resume", "seen", *remote)
    shown = in_child("show", "seen", *remote).out
    assert (paused.code, "Keep [1, 4]?" in paused.err, "Keep [1, 4]?" in shown) == (4, True, True)
    (command,) = re.findall(r" (resume seen --temporal .*)=ANSWER", paused.err)
    assert command in shown
    failed = in_child(*f"{command}=fail".split())
    assert failed.code == 1
    assert 'raise ValueError("no good")' in failed.err
    assert [place for _, place, _ in starts(file.parent)].count("review/map/0/square") == 1


def test_a_signal_wakes_a_sleeping_run(tmp_path, server):
    file = write(tmp_path, {"flow.yaml": "{name: order, type: wait, duration: 3d, signal: paid}"})
    remote = "--temporal", server.address
    with workers(1, file, server):
        assert in_child("run", str(file), *remote, "--run-id", "order-1").code == 4
        assert "the signal 'paid'" in in_child("show", "order-1", *remote).out
        assert in_child("signal", "order-1", "paid", '{"cents": 5}', "--key", "k", *remote).code == 0
        assert in_child("resume", "order-1", *remote, "--json").json["output"] == {"cents": 5}


def test_a_question_is_answered_at_the_terminal(served):
    file, remote = served
    with OnTerminal("run", str(file), *remote, "--input-json", "[]") as terminal:
        terminal.expect("Answer")
        terminal.type("gladly\n")
        assert terminal.finish()[:2] == (0, "gladly\n")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("run", "flow.yaml", "--temporal", "127.0.0.1:1", "--no-store"), "--no-store is for local runs"),
        (("run", "flow.yaml", "--task-queue", "q"), "go with --temporal"),
    ],
)
def test_options_that_do_not_go_together(arguments, problem):
    refused = in_child(*arguments)
    assert (refused.code, problem in refused.err) == (2, True)


TRACED = """
import json, os, pathlib
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

def as_line(span):
    ids = [span.context.trace_id, span.context.span_id, span.parent and span.parent.span_id]
    return json.dumps([span.name, os.getpid(), *ids]) + "\\n"

provider = TracerProvider()
spans = open(pathlib.Path(__file__).with_name("spans"), "a")
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=spans, formatter=as_line)))
trace.set_tracer_provider(provider)
"""


def test_spans_from_every_worker_join_one_trace(tmp_path, server):
    flow = "{name: traced, type: sequential, input: [1, 2], steps: [{type: map, body: 'steps.py:square'}]}"
    file = write(tmp_path, {"flow.yaml": flow, "steps.py": TRACED + STEPS, "hold-1": "", "hold-2": ""})
    with workers(2, file, server, "--slots", "1"):
        client = in_background("run", str(file), "--temporal", server.address)
        try:
            wait_until(lambda: len(starts(tmp_path)) == 2)
            for hold in tmp_path.glob("hold-*"):
                hold.unlink()
            client.communicate(timeout=PATIENCE)
        finally:
            client.kill()
    spans = [json.loads(line) for line in (tmp_path / "spans").read_text().splitlines()]
    names = {span_id: name for name, _, _, span_id, _ in spans} | {None: None}
    assert sorted((name, names[parent]) for name, _, _, _, parent in spans) == [
        *[("invoke_agent square", "invoke_workflow map")] * 2,
        ("invoke_workflow map", "invoke_workflow traced"),
        ("invoke_workflow traced", None),
    ]
    assert len({pid for _, pid, *_ in spans}) == 2
    assert len({trace_id for _, _, trace_id, *_ in spans}) == 1
