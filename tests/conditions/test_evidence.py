"""The figures behind a stop: in the result, the events, the spans, `show` and the report."""

import json
import math

import numpy as np
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopwright import LoopAgent, RunFailed, SampleAgent, SequentialAgent
from loopwright.conditions import Condition, Consensus, Fixed, LlmJudge, Plateau
from loopwright.debugger.reader import RunReader
from loopwright.debugger.sparkline import loop_rows
from loopwright.debugger.tree import root_step
from loopwright.events import Progress
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel
from tests.support.reports import loop_of, values
from tests.support.tape import TapedStore, run_in_virtual_time


def down_to_two(n):
    return max(n - 1, 2)


def verdict(score):
    return json.dumps({"reason": "So.", "score": score, "met": score > 80})


def test_combined_conditions_merge_their_figures():
    until = Plateau(patience=2) | (Plateau("0 - output", patience=9) & Fixed(9))
    result = LoopAgent(down_to_two, until=until).run_sync(5)
    first = {"best": 2, "best_at": 3, "last": 2, "waited": 2}
    second = {"best_2": -4, "best_at_2": 1, "last_2": -2, "waited_2": 4}
    assert result.evidence == result.loops["loop"].evidence == first | second | {"limit": 9}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [LoopAgent, SampleAgent])
def test_it_is_the_same_after_a_crash_at_any_record(tmp_path, kind):
    def model():
        return ScriptedModel([verdict(90)] * 3)

    until = Plateau(patience=1) & LlmJudge("Good?")
    agent = SequentialAgent([kind(down_to_two, until=until), str])

    async def check():
        with TapedStore(tmp_path / "runs.db") as store:
            expected = await agent.run(4, store=store, run_id="run", model=model())
            assert {"waited": 1, "score": 90, "met": True}.items() <= expected.evidence.items()
            for cut in range(1, len(whole := store.tape) + 1):
                await store.crash_after("run", whole[:cut])
                assert (await agent.resume("run", store=store, model=model())).evidence == expected.evidence

    run_in_virtual_time(check)


class Now(Condition):
    async def holds(self, memory, loop):
        return True


def test_a_users_condition_gives_plain_json():
    class Measured(Now):
        def evidence(self, memory):
            return super().evidence(memory) | {"size": np.float32(2), "pair": (1, math.inf)}

    assert LoopAgent(str, until=Measured()).run_sync(1).evidence == {"size": 2, "pair": [1, None]}


def test_a_users_own_field_or_method_of_that_name_keeps_its_meaning():
    class WithField(Plateau):
        evidence: str

    class WithMethod(Now):
        def evidence(self, loop):
            pytest.fail("it was called")

    class WithCoroutine(Now):
        async def evidence(self, memory):
            pytest.fail("it was called")

    with pytest.raises(ValueError, match="evidence"):
        WithField()
    own = WithField(evidence="mine")
    assert own.evidence == "mine"
    result = LoopAgent(abs, until=own & WithMethod() & WithCoroutine()).run_sync(1)
    assert result.evidence == {"best": 1, "best_at": 1, "last": 1, "waited": 5}


def draw(_, ctx):
    return ctx.deps[ctx.loop.iteration]


VOTER = SampleAgent(draw, until=Consensus(), max_iterations=12, concurrency=5)
TALLIES = [{"b": 1}, *({"a": votes, "b": 1} for votes in range(1, 7))]


@pytest.mark.anyio
async def test_progress_and_spans_show_it_as_it_builds(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    async with VOTER.stream("q", deps="b" + "a" * 11, only=[Progress]) as run:
        assert [event.evidence["votes"] async for event in run] == TALLIES
    (span,) = (span for span in exporter.get_finished_spans() if "loopwright.stop_reason" in span.attributes)
    assert json.loads(span.attributes["loopwright.evidence"]) == run.result.evidence
    assert [json.loads(event.attributes["loopwright.evidence"])["votes"] for event in span.events] == TALLIES


def evidence_shown(store):
    return dict(loop_rows(root_step(RunReader(store, "run"))))["Evidence"]


def test_the_report_has_the_samples_that_counted(store):
    with SqliteStore(store) as opened:
        loop = loop_of(VOTER, "q", opened, deps="b" + "a" * 11, run_id="run")
        assert evidence_shown(opened) == "confidence 0.964844; votes a: 6, b: 1; abstained 0"
    assert (loop["name"], loop["count"], loop["metric"][:3]) == ("confidence", 7, [0.75, 0.5, 0.6875])
    assert values(loop) == [("q", out) for out in "baaaaaa"]
    assert ["votes", "a: 6, b: 1"] in loop["evidence"]


def test_a_run_that_has_not_ended_shows_its_evidence_so_far(store):
    with SqliteStore(store) as opened:
        with pytest.raises(RunFailed):
            VOTER.run_sync("q", deps="baa", store=opened, run_id="run")
        assert "votes a: 2, b: 1" in evidence_shown(opened)
