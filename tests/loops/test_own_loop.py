"""The loop that docs/extending.md writes gets what `LoopAgent` has."""

import re
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopwright import BaseAgent, HumanAgent, RunFailed, SequentialAgent, WorkflowChanged
from loopwright.events import Progress
from loopwright.guards import MaxIterations, Stuck
from loopwright.store import SqliteStore
from tests.durable import test_any_interruption as interruptions
from tests.support.durable_workflows import Builder, Place, digest
from tests.support.reports import data_of, values
from tests.support.tape import TapedStore

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
SOURCE = re.search(r"class Bisect.*?return run.result", PAGE, re.DOTALL)[0]
exec(SOURCE, defined := {"BaseAgent": BaseAgent, "__name__": __name__})
Bisect = defined["Bisect"]


async def large(n):
    return n * n >= 2000


def test_it_is_short():
    assert len(SOURCE.splitlines()) < 30


@pytest.mark.parametrize(("guard", "iterations"), [(MaxIterations(2), 2), (Stuck(2), 3)])
def test_guards_stop_it_with_its_work_so_far(guard, iterations):
    result = Bisect(large, guards=[guard]).run_sync([0, 100])
    assert (result.status, result.stop_reason, result.iterations) == ("stopped", guard.type, iterations)
    assert result.output == 50


def test_it_is_bounded_by_default():
    assert Bisect(large).run_sync([0, 2**1010]).iterations == 1000


def test_a_step_can_leave_it():
    async def leave(n, ctx):
        if ctx.loop.iteration == 1:
            ctx.exit_loop("bisect")
        return True

    result = Bisect(leave).run_sync([0, 100])
    assert (result.output, result.iterations, result.stop_reason) == (50, 2, "exit")


@pytest.mark.anyio
async def test_progress_and_spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    async with Bisect(large).stream([0, 100], only=[Progress]) as running:
        assert [event.metric async for event in running] == [50, 24, 11, 5, 2, 1, 0]
    assert [span.name for span in exporter.get_finished_spans()].count("iteration bisect") == 7


def test_it_resumes_from_a_checkpoint_alone(store):
    agent = Bisect(large, guards=[MaxIterations(250, action="ask")])
    with SqliteStore(store, compact=True, synchronous="OFF") as opened:
        paused = agent.run_sync([0, 2**300], store=opened)
        assert "bisect/0/large" not in {record.address for record in opened.records(paused.run_id)}
        result = agent.resume_sync(paused.run_id, store=opened, answers={paused.pending[0].id: True})
    assert (result.output, result.iterations) == (
        45,
        agent.model_copy(update={"guards": []}).run_sync([0, 2**300]).iterations,
    )


def test_the_report_shows_it(store):
    (loop,) = data_of(Bisect(large).run_sync([0, 100], store=store), store)["loops"]
    assert loop["count"] == 7
    assert values(loop)[:2] == [("50", "true"), ("25", "false")]


class Counting(BaseAgent):
    """Carries a variable of its own, and writes the state between iterations."""

    is_loop = True
    body: BaseAgent

    async def execute(self, input, ctx):
        total = 0
        async with ctx.iterate(input, max_iterations=300) as run:
            while await run.step(self.body):
                total += 1
                ctx.state["seen"] = ctx.state["n"]
        return total


async def note(value, ctx):
    assert ctx.state.get("seen", 0) == ctx.state.get("n", 0)
    ctx.state["n"] = ctx.loop.iteration + 1


def test_with_no_memory_it_replays_in_full(store):
    agent = SequentialAgent([Counting(note), HumanAgent("Well?", output_mapping="${input}")])
    paused = agent.run_sync(0, store=store)
    result = agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: "yes"})
    assert (result.output, result.state) == (300, {"n": 300, "seen": 300})


def test_an_undeclared_loop_is_told_the_cure():
    class Undeclared(Counting):
        is_loop = False

    with pytest.raises(RunFailed, match="is_loop = True"):
        Undeclared(note).run_sync(0)


def test_a_map_of_ones_own_refuses_changed_data(store):
    class Each(BaseAgent):
        body: BaseAgent

        async def execute(self, input, ctx):
            return await ctx.gather([(self.body, row) for row in await ctx.items(lambda: ctx.deps)])

    agent = SequentialAgent([Each(large), HumanAgent("Well?")])
    paused = agent.run_sync(store=store, deps=[1, 50])
    assert agent.resume_sync(paused.run_id, store=store, deps=[1, 50]).status == "paused"
    with pytest.raises(RunFailed) as failed:
        agent.resume_sync(paused.run_id, store=store, deps=[50, 1])
    assert isinstance(failed.value.__cause__, WorkflowChanged)


async def is_even(value):
    return digest(value) % 2 == 0


class BisectBuilder(Builder):
    def workflow(self):
        root = super().workflow()
        return root.model_copy(update={"steps": [self.loop(Place(3)), *root.steps[1:]]})

    def loop(self, place):
        name = self.name("bisect")
        body = self.agent(place.below(loops=(*place.loops, name), in_loop=True))
        passes = SequentialAgent([body, is_even], input_mapping={"n": "${input}"})
        guards = [MaxIterations(2, action="exit" if place.timed else "ask")] * self.chance(0.3)
        search = Bisect(passes, name=name, guards=guards, input_mapping=[0, 7], output_mapping={"n": "${output}"})
        return SequentialAgent([search], name=self.name("around"))  # which may be given another mapping


@pytest.mark.slow
@pytest.mark.parametrize("seed", interruptions.SEEDS[::2])
@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        (interruptions.test_a_crash_after_any_record_resumes_to_the_unbroken_result, ["kept"]),
        (interruptions.test_a_crash_after_any_record_resumes_to_the_unbroken_result, ["compact"]),
        (interruptions.test_a_run_cancelled_at_any_record_resumes_to_the_unbroken_result, []),
        (interruptions.test_a_fork_from_any_point_gives_the_same_result_and_reuses_what_came_before, []),
    ],
    ids=["crash", "crash when compact", "cancel", "fork"],
)
def test_random_interruptions(monkeypatch, store, seed, check, arguments):
    monkeypatch.setattr(interruptions, "Builder", BisectBuilder)
    monkeypatch.setattr("loopwright.core.journal.checkpoints._SPACING", 2)
    with TapedStore(store) as taped:
        check(taped, seed, *arguments)
