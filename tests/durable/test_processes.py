"""Runs that pass from one process to another."""

import os

import pytest

from loopwright import FunctionAgent, InvalidAnswer, RunFailed, SequentialAgent
from loopwright.store import SqliteStore

pytestmark = pytest.mark.slow

GATED = """
    def first(value): say("first"); return value + 1
    def second(value): say("second"); sys.stdin.readline(); return value * 10
    agent = SequentialAgent([FunctionAgent(first, needs_approval=True), second])
"""


def test_a_paused_run_is_finished_by_one_of_two_processes(spawn):
    starter = spawn(GATED, "say(agent.run_sync(1, store=STORE, run_id='r').pending[0].id)")
    [identity] = starter.communicate()[0].split()
    resume = f"""
        say("ready"); sys.stdin.readline()
        try: say(agent.resume_sync("r", store=STORE, answers={{{identity!r}: True}}).output)
        except RunConflict: say("conflict")
    """
    rivals = [spawn(GATED, resume) for _ in range(2)]
    for rival in rivals:
        assert rival.stdout.readline() == "ready\n"
    for rival in rivals:
        print(file=rival.stdin, flush=True)
    said = {rival.stdout.readline().strip(): rival for rival in rivals}
    assert said.keys() == {"first", "conflict"}
    print(file=said["first"].stdin, flush=True)
    assert said["first"].stdout.read().split() == ["second", "20"]


def test_another_process_cancels_a_run(spawn, store, steps):
    child = spawn("""
        import anyio
        async def wait(value): say("waiting"); await anyio.sleep_forever()
        result = SequentialAgent([FunctionAgent(abs, name="first"), wait]).run_sync(-1, store=STORE, run_id="r")
        say(result.status, result.output)
    """)
    assert child.stdout.readline() == "waiting\n"
    with SqliteStore(store) as opened:
        assert opened.cancel("r")
        assert child.stdout.read() == "cancelled 1\n"
        assert opened.info("r").status == "cancelled"
    assert SequentialAgent([steps("first"), steps("wait")]).resume_sync("r", store=store).output == 2
    assert steps == {"wait": 1}


@pytest.fixture
def die_while_paying(spawn, store):
    """Return the workflow, and the key of each call to its step that had an effect."""

    def die(repeatable):
        child = spawn(f"""
            def pay(value, ctx): say(ctx.idempotency_key); os._exit(1)
            SequentialAgent([FunctionAgent(pay, repeatable={repeatable}), str]).run_sync(5, store=STORE, run_id="r")
        """)
        keys = child.communicate()[0].split()
        with SqliteStore(store) as opened:
            assert opened.info("r").status == "crashed"

        def pay(value, ctx):
            keys.append(ctx.idempotency_key)
            return "paid"

        return SequentialAgent([FunctionAgent(pay, repeatable=repeatable), str]), keys

    return die


def test_a_repeatable_step_runs_again_with_the_same_key(die_while_paying, store):
    agent, keys = die_while_paying(repeatable=True)
    assert agent.resume_sync("r", store=store).output == "paid"
    assert keys == keys[:1] * 2
    agent.run_sync(5, store=store)
    assert keys[2] != keys[0]


@pytest.mark.parametrize(("answer", "output", "calls"), [(True, "paid", 2), ({"output": "by hand"}, "by hand", 1)])
def test_an_unknown_outcome_is_put_to_a_person(answer, output, calls, die_while_paying, store):
    agent, keys = die_while_paying(repeatable=False)
    [pending] = agent.resume_sync("r", store=store).pending
    assert (pending.kind, pending.path, pending.input) == ("outcome", "sequential/pay", 5)
    with pytest.raises(InvalidAnswer):
        agent.resume_sync("r", store=store, answers={pending.id: "yes"})
    with pytest.raises(RunFailed, match="chose not to run it again"):
        agent.resume_sync("r", store=store, answers={pending.id: False})
    assert len(keys) == 1
    assert agent.resume_sync("r", store=store, answers={pending.id: answer}).output == output
    assert agent.resume_sync("r", store=store).output == output
    assert len(keys) == calls


def test_spans_after_a_resume_carry_the_run_id_and_link_to_the_earlier_trace(spawn):
    child = spawn("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        agent = SequentialAgent([abs, FunctionAgent(str, needs_approval=True)])
        [pending] = agent.run_sync(-1, store=STORE, run_id="r").pending
        before = exporter.get_finished_spans()
        exporter.clear()
        agent.resume_sync("r", store=STORE, answers={pending.id: True})
        after = exporter.get_finished_spans()
        say([span.attributes["loopwright.path"] for span in after])
        say({(span.attributes["loopwright.run_id"], span.status.is_ok) for span in before + after})
        say([link.context.trace_id for link in after[-1].links] == [before[-1].context.trace_id])
    """)
    assert child.communicate()[0].splitlines() == ["['sequential/str', 'sequential']", "{('r', True)}", "True"]


def test_the_cache_serves_another_process(spawn):
    source = """
        def slow(value): say("ran"); return sorted(value)
        say(FunctionAgent(slow, cache=True).run_sync({"a", "b", "c"}, store=STORE).output)
    """
    outputs = [spawn(source).communicate()[0].splitlines() for _ in range(2)]
    assert outputs == [["ran", "['a', 'b', 'c']"], ["['a', 'b', 'c']"]]


@pytest.mark.skipif(os.name != "posix", reason="a lock file in use cannot be deleted")
def test_a_superseded_process_cannot_write(spawn, store, steps):
    child = spawn("""
        def slow(value): say("running"); sys.stdin.readline(); return "old"
        try: SequentialAgent([slow, say]).run_sync(0, store=STORE, run_id="r")
        except RunFailed as failed: say(type(failed.__cause__).__name__)
    """)
    assert child.stdout.readline() == "running\n"
    store.with_name("runs.db-owners").unlink()
    agent = SequentialAgent([steps("slow", lambda value: "new"), steps("say", str)])
    assert agent.resume_sync("r", store=store).output == "new"
    print(file=child.stdin, flush=True)
    assert child.stdout.read() == "RunConflict\n"
    assert agent.resume_sync("r", store=store).output == "new"


PLAIN_MODULE = """
        def price(value): say("ran"); return taxed(value)
        agent = FunctionAgent(price, cache=True)
        def taxed(value): return value * RATE + {fee}
        RATE = {rate}
        say(agent.run_sync(10, store=STORE).output)
"""
DECORATED_MODULE = """
        import dataclasses, functools
        def logged(function): return lambda value: say("ran") or function(value)
        @logged
        def price(value): return taxed(value)
        agent = FunctionAgent(price, cache=True)
        @functools.cache
        def taxed(value): return value * TAX.rate + {fee}
        TAX = dataclasses.make_dataclass("Tax", ["rate"])({rate})
        say(agent.run_sync(10, store=STORE).output)
"""


@pytest.mark.parametrize("source", [PLAIN_MODULE, DECORATED_MODULE], ids=["plain", "decorated"])
def test_the_cache_sees_a_change_further_down_the_module(source, spawn):
    settings = [(0, 2), (0, 2), (1, 2), (1, 3)]
    outputs = [spawn(source.format(fee=fee, rate=rate)).communicate()[0].split() for fee, rate in settings]
    assert outputs == [["ran", "20"], ["20"], ["ran", "21"], ["ran", "31"]]


def test_a_resumed_run_that_is_killed_does_not_show_how_it_ended_before(spawn, store):
    source = """
        from loopwright.guards import MaxIterations
        def add(value): return os._exit(0) if value == 5 else value + 1
        LoopAgent(add, guards=[MaxIterations(3)]).run_sync(0, store=STORE, run_id="r")
        LoopAgent(add, guards=[MaxIterations(9)]).resume_sync("r", store=STORE)
    """
    assert spawn(source).wait() == 0
    with SqliteStore(store) as opened:
        assert opened.info("r").status == "crashed"
        assert {"iterations", "stop_reason", "output"}.isdisjoint(opened.info("r").details)
        assert opened.cancel("r") and not opened.cancel("r")
        opened.delete("r")
