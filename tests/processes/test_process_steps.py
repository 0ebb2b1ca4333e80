"""What crosses between a run and a step with `process=True`."""

import dataclasses
import functools
import importlib
import json
import os
import sys
import threading
import traceback

import numpy as np
import pydantic
import pytest

import loopwright
from loopwright import (
    Context,
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
    Usage,
)
from loopwright.conditions import Fixed
from loopwright.events import Progress

pytestmark = pytest.mark.anyio


def apart(call, **options):
    return FunctionAgent(call, process=True, **options)


def failure_of(agent, input=None, **options):
    with pytest.raises(RunFailed) as failed:
        agent.run_sync(input, **options)
    return failed.value.__cause__


@pytest.mark.slow
async def test_sync_and_async_functions_run_in_another_process():
    async def later():
        return os.getpid()

    result = await ParallelAgent([apart(os.getpid), apart(later), apart(lambda: os.getpid())]).run()
    assert len(result.output) == 3
    assert all(isinstance(pid, int) and pid != os.getpid() for pid in result.output.values())


def test_one_worker_serves_call_after_call_and_run_after_run():
    assert len({apart(os.getpid).run_sync().output for _ in range(5)}) == 1


def test_inline_and_process_exclude_each_other():
    with pytest.raises(ValueError, match="drop `inline`"):
        apart(len, inline=True)


def use_everything(n, ctx):
    state = ctx.state
    state["sum"] += n
    state["table"]["seen"].append(n)
    state["log"].append(n)
    state.append("tail", n)
    state.setdefault("empty", [])
    state.pop("gone", None)
    state["brief"] = 1
    del state["brief"]
    ctx.add_usage(Usage(input_tokens=3, usd=0.5))
    ctx.report(stage=f"at {n}", metric=n)
    loop = ctx.loop
    facts = loop.name, loop.iteration, loop.output, loop.accumulated, dict(loop.state), loop.usage.input_tokens
    names = ctx.path, ctx.run_id, ctx.idempotency_key, ctx.cancelled, ctx.deps, isinstance(ctx, Context)
    state.append("facts", [*facts, *names, sorted(state), ctx.evaluate("input + 1", n), ctx.render("${state.sum}")])
    if n == 2:
        ctx.exit_loop("outer")
    return n + 1


@pytest.mark.parametrize("stored", [False, True])
async def test_a_step_does_all_in_a_process_that_it_does_in_a_thread(stored, tmp_path):
    async def observe(process):
        inner = LoopAgent(FunctionAgent(use_everything, process=process), until=Fixed(2), name="inner")
        state = {"sum": 0, "table": {"seen": []}, "log": [], "gone": 1}
        options = {"store": tmp_path / f"{process}.db"} if stored else {}
        agent = LoopAgent(inner, until=Fixed(5), name="outer")
        async with agent.stream(0, state=state, deps={"a": 1}, run_id="r", **options) as run:
            shown = [(event.stage, event.metric) async for event in run if isinstance(event, Progress)]
        return run.result.output, run.result.state, run.result.usage, run.result.stop_reason, set(shown)

    *seen, shown = await observe(True)
    assert seen == list(await observe(False))[:-1]
    assert (seen[0], seen[1]["log"], seen[2].usd, seen[3]) == (3, [0, 1, 2], 1.5, "exit")
    assert ("at 1", 1.0) in shown


async def test_parallel_appends_merge_and_only_what_is_read_must_cross():
    class Stubborn:
        def __deepcopy__(self, memo):
            return self

        def __reduce__(self):
            raise TypeError("never")

    step = apart(lambda n, ctx: ctx.state.append("seen", n))
    result = await MapAgent(step).run(range(12), deps=threading.Lock(), state={"other": Stubborn()})
    assert result.state["seen"] == list(range(12))


def test_a_failed_step_keeps_its_usage_and_drops_its_writes():
    def fail(ctx):
        ctx.state["half"] = 1
        ctx.add_usage(Usage(input_tokens=7))
        raise ValueError

    result = MapAgent(apart(fail), continue_on_error=True).run_sync([1])
    assert (result.state, result.usage.input_tokens) == ({}, 7)


def test_the_cache_knows_which_keys_the_worker_read(tmp_path):
    agent = apart(lambda ctx: (ctx.state["a"], os.urandom(8)), cache=True)
    first, again, changed = (
        agent.run_sync(state=state, store=tmp_path / "runs.db").output
        for state in ({"a": 1, "b": 1}, {"a": 1, "b": 2}, {"a": 2, "b": 2})
    )
    assert first == again
    assert changed[0] == 2


def test_a_subclass_shares_its_state_with_the_worker_and_keeps_its_own_process_field():
    class Wrapping(FunctionAgent):
        async def execute(self, input, ctx):
            ctx.state["log"] = ["before"]
            return await super().execute(input, ctx), list(ctx.state["log"])

    class Own(FunctionAgent):
        process: bool = True

    output = (
        Wrapping(lambda ctx: ctx.state.append("log", "in") or len(ctx.state["log"]), process=True).run_sync().output
    )
    assert output == (2, ["before", "in"])
    assert Own(os.getpid).run_sync().output == os.getpid()


def test_large_values_cross_both_ways():
    array = np.arange(2_000_000)
    assert np.array_equal(apart(np.negative).run_sync(array).output, -array)


def test_a_class_sent_by_value_returns_as_itself_and_unchanged():
    @dataclasses.dataclass
    class Point:
        x: int

        def double(self):
            return Point(self.x * 2)

    class Model(pydantic.BaseModel):
        point: Point

    method = Point.double
    output = apart(lambda point: Model(point=point.double())).run_sync(Point(2)).output
    assert output == Model(point=Point(4))
    assert Point.double is method


def test_a_nested_cached_function_crosses():
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert apart(fibonacci).run_sync(80).output == 23416728348467685


def test_a_worker_follows_the_directory_the_environment_and_a_reload(tmp_path, monkeypatch):
    apart(os.getpid).run_sync()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "edited_step.py"
    file.write_text("import os\ndef step(): return os.getcwd(), os.environ['COLOUR']")
    module = importlib.import_module("edited_step")
    try:
        assert apart(module.step).run_sync().output == (str(tmp_path), "red")
        file.write_text("def step(): return 'new'")
        assert apart(importlib.reload(module).step).run_sync().output == "new"
    finally:
        del sys.modules["edited_step"]


class Declined(ValueError):
    def __init__(self, card, *, reason):
        super().__init__(f"{card} was declined: {reason}")
        self.card = card


def charge(card):
    try:
        {}[card]
    except KeyError as error:
        raise Declined(card, reason="unknown") from error


def test_an_error_keeps_its_class_its_cause_and_its_frames():
    error = failure_of(apart(charge), "visa")
    assert (type(error), str(error), error.card) == (Declined, "visa was declined: unknown", "visa")
    assert type(error.__cause__) is KeyError
    last = traceback.extract_tb(error.__traceback__)[-1]
    assert (last.name, last.line) == ("charge", 'raise Declined(card, reason="unknown") from error')


def raise_group():
    raise ExceptionGroup("two", [KeyError(1), Declined("a", reason="b")])


@pytest.mark.parametrize(
    "call",
    [
        lambda: open("/no/such/file"),  # noqa: SIM115
        lambda: b"\xff".decode(),
        lambda: json.loads("{"),
        lambda: compile("(", "file", "exec"),
        lambda: pydantic.TypeAdapter(int).validate_python("x"),
        lambda: sys.exit(0),
        lambda: importlib.import_module("no_such_module"),
        raise_group,
    ],
)
def test_an_error_reads_as_it_does_from_a_thread(call):
    here, there = failure_of(FunctionAgent(call)), failure_of(apart(call))
    assert (type(there), str(there)) == (type(here), str(here))


def test_an_error_that_cannot_be_pickled_has_a_stand_in():
    def fail():
        error = Declined("visa", reason="locked")
        error.lock = threading.Lock()
        raise error

    error = failure_of(apart(fail))
    assert (type(error).__name__, str(error)) == ("Declined", "visa was declined: locked")
    assert isinstance(error, ValueError)
    assert "in fail" in error.__notes__[0]


class OneWay:
    def __reduce__(self):
        return int, ("not a number",)


def holding(lock):
    return lambda: lock.locked()


@pytest.mark.parametrize(
    ("call", "options", "words"),
    [
        (holding(threading.Lock()), {}, ["the step's function", "_thread.lock", "move it to a module"]),
        (str, {"input": threading.Lock()}, ["the step's input", "_thread.lock", "Pass plain data"]),
        (str, {"input": OneWay()}, ["the step's input", "cannot be unpickled", "not a number"]),
        (lambda ctx: ctx.deps, {"deps": threading.Lock()}, ["ctx.deps", "_thread.lock", "Keep in `deps`"]),
        (lambda: (n for n in "ab"), {}, ["the step's output", "generator", "Return plain data"]),
        (lambda: OneWay(), {}, ["the step's output", "cannot be unpickled"]),
        (lambda ctx: ctx, {}, ["the step's output", "ctx lasts only"]),
        (lambda ctx: ctx.loop, {}, ["not inside a loop"]),
        (lambda ctx: ctx.exit_loop(), {}, ["not inside a loop"]),
    ],
)
def test_what_cannot_cross_is_named_with_its_cure(call, options, words):
    error = failure_of(apart(call), **options)
    assert isinstance(error, loopwright.LoopwrightError)
    assert [word for word in words if word not in str(error)] == []


def test_every_member_of_a_context_works_or_is_refused_by_name():
    def refusals(names, ctx):
        found = {}
        for name in names:
            try:
                getattr(ctx, name)
            except loopwright.UsageError as error:
                found[name] = str(error)
        return found, [name for name in names if name not in vars(type(ctx))]

    names = [name for name in dir(Context) if not name.startswith("_")]
    refused, inherited = LoopAgent(apart(refusals), until=Fixed(1)).run_sync(names).output
    assert sorted(refused) == ["call", "gather", "get_partial", "items", "iterate", "records", "set_partial", "wait"]
    assert all(f"ctx.{name} is not available in a step with process=True" in refused[name] for name in refused)
    assert inherited == ["cancelled", "state"]


@pytest.mark.parametrize("before", [False, True])
def test_a_paused_run_resumes_after_process_is_turned_on_or_off(before, store):
    def build(process):
        step = functools.partial(FunctionAgent, process=process)
        first = LoopAgent(step(lambda ctx: ctx.state.append("pids", os.getpid()), name="first"), until=Fixed(2))
        return SequentialAgent([first, HumanAgent("Go on?"), step(os.getpid)], name="flow")

    paused = build(before).run_sync(store=store)
    result = build(not before).resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: "yes"})
    assert (result.status, result.state) == ("completed", paused.state)
    assert (result.output == os.getpid()) is before


STEPS = """
import dataclasses, os, threading
import helper

LOCK = threading.Lock()
calls = []

@dataclasses.dataclass
class Seen:
    word: str
    calls: int
    pid: int

def look(_):
    with LOCK:
        calls.append(1)
    return Seen(helper.WORD, len(calls), os.getpid())

def check(seen):
    assert type(seen) is Seen and seen.pid != os.getpid()
    return seen.word, seen.calls
"""
FLOW = """
type: sequential
steps:
  - {type: function, call: "steps.py:look", process: true}
  - {type: function, call: "steps.py:check"}
"""


def test_each_workflow_file_gets_its_own_modules_as_they_were_loaded(tmp_path, store):
    agents = []
    for word in ("one", "two"):
        (folder := tmp_path / word).mkdir()
        for name, text in {"steps.py": STEPS, "helper.py": f"WORD = {word!r}", "flow.yaml": FLOW}.items():
            (folder / name).write_text(text)
        agents.append(loopwright.load(folder / "flow.yaml"))
        (folder / "helper.py").write_text("WORD = 'edited'")
    outputs = [agent.run_sync(store=store).output for agent in agents * 2]
    assert outputs == [("one", 1), ("two", 1), ("one", 2), ("two", 2)]
