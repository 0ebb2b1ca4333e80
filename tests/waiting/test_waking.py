"""`wake`, as cron or a service runs it."""

import base64
import subprocess
import sys

import anyio
import pytest

from loopwright import FunctionAgent, HumanAgent, LlmAgent, SequentialAgent, WaitAgent, wake, wake_sync
from loopwright.store import RunLog, SqliteStore
from loopwright.testing import ScriptedModel


def after_signal(*steps, name="flow"):
    return SequentialAgent([WaitAgent(signal="go"), *steps], name=name)


def signalled(agent, runs, value, **options):
    run = agent.run_sync(store=runs, **options).run_id
    runs.signal(run, "go", value)
    return run


def test_only_these_agents_runs_are_woken_and_a_failure_is_a_result(runs):
    agent, other = after_signal(lambda number, ctx: ctx.deps / number), after_signal(name="other")
    ids = [signalled(agent, runs, 0), signalled(agent, runs, 2), signalled(other, runs, 1)]
    results = wake_sync([agent], store=runs, deps=10)
    assert [(each.run_id, each.status) for each in results] == [(ids[0], "failed"), (ids[1], "completed")]
    assert (results[1].output, runs.info(ids[2]).status) == (5, "paused")
    assert wake_sync([agent], store=runs, deps=10) == []


@pytest.mark.anyio
async def test_wakers_at_once_resume_each_run_once(runs):
    tries, results = [], []

    async def fail(number):
        tries.append(number)
        raise ConnectionError

    async def one_pass():
        results.extend(await wake([agent], store=runs, concurrency=2))

    agent = after_signal(fail)
    for number in range(8):
        runs.signal((await agent.run(store=runs)).run_id, "go", number)
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(one_pass)
    assert (sorted(tries), len(results)) == (list(range(8)), 8)


def test_a_run_that_the_new_code_cannot_resume_is_reported_and_keeps_its_mail(runs):
    agent = SequentialAgent([FunctionAgent(str, name="first"), WaitAgent(signal="go")], name="flow")
    run = signalled(agent, runs, "kept")
    [refused] = wake_sync([after_signal(FunctionAgent(str, name="first"))], store=runs)
    assert (refused.run_id, refused.status) == (run, "failed")
    assert "WorkflowChanged" in refused.message
    deployed = SequentialAgent([*agent.steps, str.upper], name="flow")
    assert [result.output for result in wake_sync([deployed], store=runs)] == ["KEPT"]


@pytest.mark.anyio
async def test_a_waker_that_is_shut_down_leaves_its_runs_due(runs):
    async def step(value, ctx):
        if ctx.deps is not None:
            ctx.deps.cancel()
            await anyio.sleep_forever()
        return value

    agent = after_signal(step)
    runs.signal((await agent.run(store=runs)).run_id, "go", "kept")
    with anyio.CancelScope() as scope:
        await wake([agent], store=runs, deps=scope)
    assert [result.output for result in await wake([agent], store=runs)] == ["kept"]


def test_a_run_keeps_the_model_that_it_began_with(runs):
    agent = after_signal(LlmAgent())
    signalled(agent, runs, "hello", model="nobody:first")
    signalled(agent, runs, "hello")
    named, unnamed = wake_sync([agent], store=runs, model=ScriptedModel(["hi"]))
    assert ("nobody" in named.message, unnamed.output) == (True, "hi")


class Sealed(SqliteStore):
    def encode(self, value):
        return base64.b64encode(super().encode(value).encode()).decode()

    def decode(self, data):
        if "unreadable" in (text := base64.b64decode(data).decode()):
            raise LookupError("its key was lost")
        return super().decode(text)


def test_mail_goes_through_a_stores_own_encoding_and_one_unreadable_run_ends_no_pass(store):
    agent = after_signal(HumanAgent("Is ${input} right?", output_mapping="${[input, output]}"))
    with Sealed(store) as runs:
        signalled(agent, runs, 1, state={"note": "unreadable"})
        run = signalled(agent, runs, "secret signal")
        lost, paused = wake_sync(agent, store=runs)
        assert (lost.status, "its key was lost" in lost.message) == ("failed", True)
        runs.answer(run, paused.pending[0].id, "secret answer")
        assert "secret" not in repr(runs.export_run(run).mail)
        assert wake_sync(agent, store=runs)[1].output == ["secret signal", "secret answer"]


def test_a_subclass_whose_logs_take_no_mail_still_resumes(store):
    class Log:
        def __init__(self, log):
            released = [name for name in vars(RunLog) if not name.startswith("_")]
            vars(self).update({name: getattr(log, name) for name in ["info", *released]})

    class Audited(SqliteStore):
        async def claim(self, run_id):
            return Log(await super().claim(run_id))

    with Audited(store) as runs:
        paused = HumanAgent("Well?").run_sync(store=runs)
        assert HumanAgent("Well?").resume_sync(paused.run_id, store=runs, answers={paused.pending[0].id: 1}).output == 1


POISON = """
import os, sys
from loopwright import SequentialAgent, WaitAgent, wake_sync
agent = SequentialAgent([WaitAgent(signal="go"), lambda code: code and os._exit(code)], name="flow")
while (child := os.fork()) and os.waitpid(child, 0)[1]:
    print("died", flush=True)
if not child:
    wake_sync([agent], store=sys.argv[1])
"""


@pytest.mark.slow
def test_a_run_that_kills_its_process_is_not_woken_for_ever(store):
    agent = after_signal(lambda code: code)
    with SqliteStore(store) as runs:
        ids = [signalled(agent, runs, code) for code in (9, 0, 0)]
    deaths = subprocess.run([sys.executable, "-c", POISON, store], capture_output=True, text=True, timeout=120).stdout
    assert 10 <= deaths.count("died") <= 12
    with SqliteStore(store) as runs:
        assert [runs.info(run).status for run in ids] == ["failed", "completed", "completed"]
        assert "died 10 times in a row" in runs.info(ids[0]).details["message"]
    assert agent.resume_sync(ids[0], store=store).output == 9
