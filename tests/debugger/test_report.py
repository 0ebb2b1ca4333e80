import enum
import html
import json
import math
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy
import pydantic
import pytest

from loopwright import HumanAgent, LlmAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent
from loopwright.accumulators import Best
from loopwright.conditions import Convergence, Fixed, Plateau
from loopwright.core.base.errors import UnknownRun
from loopwright.core.base.messages import Thinking
from loopwright.debugger import report
from loopwright.guards import MaxIterations
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call
from tests.support.command import in_child
from tests.support.reports import data_in, data_of, halve, loop_of, values


def test_the_curve_has_the_metric_its_change_the_tolerance_and_the_rate(store):
    loop = loop_of(LoopAgent(halve, until=Fixed(99) | Convergence(tolerance=0.3)), 8.0, store)
    assert loop["metric"] == [4, 2, 1, 0.5, 0.25, 0.125]
    assert loop["change"] == [None, 2, 1, 0.5, 0.25, 0.125]
    assert (loop["tolerance"], loop["rate"]) == (0.3, pytest.approx(0.5))
    assert (loop["best"], loop["returned"]) == (None, 5)
    assert values(loop)[:2] == [("8.0", "4.0"), ("4.0", "2.0")]


@pytest.mark.parametrize("options", [{"until": Plateau("score", mode="max")}, {"accumulator": Best("score")}])
def test_the_best_iteration_follows_the_loops_own_mode(options, store):
    loop = loop_of(LoopAgent(lambda n: {"score": n}, over=[5, 9, 1, 2], **options), None, store)
    assert (loop["name"], loop["best"]) == ("score", {"iteration": 1, "value": 9, "mode": "max"})
    assert values(loop)[1] == ("9", '{"score": 9}')


def test_a_composite_bodys_output_is_its_own_and_not_its_last_leafs(store):
    body = ParallelAgent([halve, abs], output_mapping="${output.halve + output.abs}")
    assert values(loop_of(LoopAgent(body, until=Fixed(2)), 4, store)) == [("4", "6.0"), ("6.0", "9.0")]


def test_an_unfinished_iteration_has_no_output(store):
    agent = LoopAgent(SequentialAgent([halve, HumanAgent("Go on?")]), until=Fixed(2))
    data = data_of(agent.run_sync(4, store=store), store)
    assert data["run"]["pending"][0]["question"] == "Go on?"
    assert values(data["loops"][0])[0][1] is None


def test_a_failure_counts_once_and_passes_its_input_on(store):
    def flaky(number, ctx):
        return number / (ctx.loop.iteration - 1)

    body = SequentialAgent([ParallelAgent([flaky, abs], name="both"), lambda both: both["abs"] + 1])
    data = data_of(LoopAgent(body, name="go", until=Fixed(3), continue_on_error=True).run_sync(1, store=store), store)
    assert [(path, text) for path, _, text, _ in data["errors"]] == [
        ("go/1/both/flaky", "ZeroDivisionError: division by zero")
    ]
    assert values(data["loops"][0]) == [("1", "2"), ("2", None), ("2", "3")]
    assert {row["step"]: (row["calls"], row["errors"]) for row in data["profile"]}["go/both/flaky"] == (3, 1)


def test_state_changes_come_with_the_value_before(store):
    def write(number, ctx):
        ctx.state["draft"] = f"draft {ctx.loop.iteration}"
        ctx.state.append("log", ctx.loop.iteration)

    loop = loop_of(LoopAgent(write, name="go", until=Fixed(2)), None, store, state={"draft": "blank"})
    assert loop["iterations"][0]["writes"][0]["before"] == {"text": "blank"}
    assert loop["iterations"][1]["writes"] == [
        {
            "step": "go/1/write",
            "key": "draft",
            "how": "set",
            "value": {"text": "draft 1"},
            "since": "go/0/write",
            "before": {"text": "draft 0"},
        },
        {"step": "go/1/write", "key": "log", "how": "appended", "value": {"text": "[1]"}},
    ]


def test_an_output_key_is_a_state_change_too(store):
    body = SequentialAgent([LlmAgent(output_key="feedback")])
    loop = loop_of(LoopAgent(body, until=Fixed(3)), "Go.", store, model=ScriptedModel(["Long.", "Good.", "Good."]))
    writes = [step.get("writes", []) for step in loop["iterations"]]
    changes = [[(write.get("before", {}).get("text"), write["value"]["text"]) for write in own] for own in writes]
    assert changes == [[(None, "Long.")], [("Long.", "Good.")], []]


def test_loops_inside_a_map_and_a_loop_are_told_apart(store):
    inner = LoopAgent(halve, name="inner", until=Fixed(2))
    agent = LoopAgent(MapAgent(inner, name="each"), name="outer", until=Fixed(2))
    loops = {loop["path"]: loop for loop in data_of(agent.run_sync([8, 80], store=store), store)["loops"]}
    assert next(iter(loops)) == "outer"
    assert len(loops) == 5
    assert loops["outer/1/each/1/inner"]["metric"] == [10, 5]


def test_turns_hold_reasoning_calls_and_results(store):
    def double(number: int) -> int:
        """Double a number."""
        return number * 2

    model = ScriptedModel([[Thinking("Use the tool."), call("double", number=4)], "It is 8.", "Eight."])
    agent = SequentialAgent([LlmAgent(name="work", tools=[double]), LlmAgent(name="polish")])
    data = data_of(agent.run_sync("Double 4", model=model, store=store), store)
    assert [(t["reasoning"], t["text"]) for t in data["turns"]] == [
        ("Use the tool.", ""),
        ("", "It is 8."),
        ("", "Eight."),
    ]
    assert data["turns"][0]["calls"] == [
        {"name": "double", "arguments": '{"number": 4}', "state": "done", "result": "8"}
    ]
    assert data["tokens"][1] == [15, 30, 45]
    assert data["memory"][1][0] > 10


def test_a_replay_writes_no_samples_and_a_resumed_run_has_one_curve(store):
    def agent(limit):
        return LoopAgent(halve, name="go", until=Convergence(tolerance=0.3), guards=[MaxIterations(limit)])

    def samples():
        with SqliteStore(store) as opened:
            return [record for record in opened.records("run") if record.kind == "samples"]

    agent(3).run_sync(8.0, store=store, run_id="run")
    first = samples()
    agent(3).resume_sync("run", store=store)
    assert samples() == first != []
    result = agent(9).resume_sync("run", store=store)
    assert samples()[: len(first)] == first
    assert data_of(result, store)["loops"][0]["metric"] == [4, 2, 1, 0.5, 0.25, 0.125]


@pytest.mark.slow
def test_thinning_keeps_the_extremes_and_every_error_in_under_10_mb(store):
    async def step(value, ctx):
        number = ctx.loop.iteration
        if number % 7 == 3:
            raise ValueError(f"no {number}")
        ctx.report(metric={4321: 1e6, 8765: -1e6}.get(number, number % 10))
        return f"<{number}> " * 150

    with SqliteStore(store, synchronous="OFF") as opened:
        result = LoopAgent(step, until=Fixed(10_000), continue_on_error=True).run_sync("", store=opened)
    page = report(result.run_id, store=store).html
    assert len(page.encode()) < 10_000_000
    data, failed = data_in(page), list(range(3, 10_000, 7))
    loop = data["loops"][0]
    assert len(loop["numbers"]) < 5000
    curve = dict(zip(loop["numbers"], loop["metric"], strict=True))
    assert (curve[4321], curve[8765]) == (1e6, -1e6)
    held = {number for number in range(10_000) if f"loop/{number}" in data["steps"]}
    assert {0, 4321, 8765, 9999, *failed} < held < set(range(10_000))
    assert loop["failed"] == failed
    assert [text for _, _, text, _ in data["errors"]] == [f"ValueError: no {number}" for number in failed]


class Colour(enum.Enum):
    RED = 1


@dataclass
class Point:
    at: object
    colour: Colour


class Order(pydantic.BaseModel, extra="allow"):
    total: int


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Row(NamedTuple):
    size: int


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Order(total=1, note="new"), '{"total": 1, "note": "new"}'),
        (pydantic.RootModel[list[int]]([1]), '{"root": [1]}'),
        (Row(1), '{"size": 1}'),
        (Access.READ | Access.WRITE, "Access.READ|WRITE"),
        ("a\ud800b", "a\ud800b"),
        ([b"ab", Decimal("9.90"), Fraction(1, 3), 1j, -math.inf], """["b'ab'", "9.90", "1/3", "1j", -Infinity]"""),
        ([datetime(2025, 1, 2, tzinfo=timezone(timedelta(hours=2)))], '["2025-01-02 00:00:00+02:00"]'),
        (
            [deque([1]), Counter("aa"), defaultdict(list, a=[]), {(1, 2): 3}],
            '[[1], {"a": 2}, {"a": []}, {"[1, 2]": 3}]',
        ),
        pytest.param(2**3000, str(2**3000), id="huge"),
    ],
)
def test_a_value_is_shown_as_what_it_is(value, text, store):
    assert values(loop_of(LoopAgent(lambda _: value, until=Fixed(1)), None, store)) == [("null", text)]


@pytest.mark.slow
def test_the_command_needs_none_of_the_runs_classes(store, tmp_path):
    def place(value):
        return Point((numpy.arange(2), numpy.float32(0.5), float("nan"), {1: b"a"}, "\ud800"), Colour.RED)

    LoopAgent(place, until=Fixed(2)).run_sync(store=store, run_id="run")
    assert in_child("report", "run", "--store", store, "--output", tmp_path / "run.html").code == 0
    data = data_in((tmp_path / "run.html").read_text("utf-8"))
    output = json.loads(data["steps"]["loop/0"]["output"]["text"])
    assert (output["at"][:2], output["colour"]) == ([[0, 1], 0.5], "Colour.RED")
    assert "store itself" in in_child("report", "run", "--store", store, "--output", store).err


@pytest.mark.slow
def test_long_errors_in_every_iteration_stay_under_10_mb(store):
    async def fail(value):
        raise ValueError("<é>" * 300)

    with SqliteStore(store, synchronous="OFF") as opened:
        result = LoopAgent(fail, until=Fixed(10_000), continue_on_error=True).run_sync("", store=opened)
    page = report(result.run_id, store=store).html
    assert len(page.encode()) < 10_000_000
    data = data_in(page)
    assert len(data["errors"]) == 10_000
    assert all("ValueError" in data["steps"][link]["error"]["frames"] for *_, link in data["errors"])


@pytest.mark.slow
def test_show_has_a_sparkline(store):
    LoopAgent(halve, until=Fixed(8)).run_sync(256, store=store, run_id="run")
    assert "█▇▆▅▄▃▂▁  output: 128 to 1 (log scale)" in in_child("show", "run", "--store", store).out


def test_a_notebook_gets_the_page_in_a_frame(store):
    page = report(LoopAgent(halve, until=Fixed(1)).run_sync(1, store=store).run_id, store=store)
    assert html.unescape(re.fullmatch(r'<iframe .*? srcdoc="([^"]*)"></iframe>', page._repr_html_())[1]) == page.html
    with pytest.raises(UnknownRun):
        report("other", store=store)
