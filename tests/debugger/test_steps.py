"""One step by its path, through the API and the command, on both stores."""

import base64
import json
import shutil
import tracemalloc
import zlib
from pathlib import Path

import anyio
import pytest

from loopwright import (
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SampleAgent,
    SequentialAgent,
    Usage,
)
from loopwright.accumulators import Collect
from loopwright.cli.commands.runs import show
from loopwright.conditions import Fixed, LlmJudge
from loopwright.debugger import report
from loopwright.debugger.steps import UnknownStep, describe_step
from loopwright.guards import MaxIterations
from loopwright.store import PostgresStore, SqliteStore, open_store
from loopwright.testing import ScriptedModel, call
from tests.support.command import in_child
from tests.support.media import image
from tests.support.reports import data_in, halve, sides
from tests.support.views import served

FORMAT_1 = Path(__file__).parents[1] / "durable/format_1"


@pytest.fixture
def opened(location):
    with open_store(location) as store:
        yield store


@pytest.fixture
def step(opened):
    """Describes a step, which must be the same when it is read alone as in a report."""

    def step(path):
        alone = describe_step(opened, "run", path, limit=None, whole=True)
        assert alone == data_in(report("run", store=opened, at=path).html)["steps"][alone["path"]]
        return alone

    return step


def run(agent, store, *input, **options):
    try:
        return agent.run_sync(*input, store=store, run_id="run", **options)
    except RunFailed as failure:
        return failure.result


async def stall(value):
    await anyio.sleep_forever()


def double(number: int) -> int:
    """Double a number."""
    return number * 2


@pytest.mark.parametrize(
    ("agent", "path", "text"),
    [
        (LoopAgent(halve, name="go", until=lambda loop: 1 / 0), "go/0", "ZeroDivisionError"),
        (SequentialAgent([halve, FunctionAgent(abs, input_mapping="${input.x}")], name="go"), "go/abs", "input.x"),
        (LoopAgent(stall, name="go", timeout=0.01, max_iterations=2), "go", "TimeoutError"),
        (LlmAgent(name="go", tools=[double]), "go/0/0/double", "InvalidToolCall"),
        (
            MapAgent(FunctionAgent(abs, input_mapping="${input.x}"), name="go", over=[1], continue_on_error=True),
            "go/0/abs",
            "input.x",
        ),
    ],
    ids=["condition", "mapping", "timeout", "invalid tool call", "handled mapping"],
)
def test_every_kind_of_failure_is_listed_once_and_opens(agent, path, text, opened):
    run(agent, opened, 4, model=ScriptedModel([call("double", number="x"), "No."]))
    data = data_in(report("run", store=opened).html)
    [(listed, _, message, link)] = data["errors"]
    assert (listed, text in message) == (path, True)
    assert data["steps"][link]["error"]["text"] == describe_step(opened, "run", path)["error"]["text"] == message


def test_a_composites_output_is_shown_only_where_it_is_known(step, opened):
    both = ParallelAgent([halve, FunctionAgent(abs, output_mapping="${output * 10}")], name="both")
    each = MapAgent(halve, name="each", over=[2, 4])
    run(SequentialAgent([both, each, LoopAgent(len, until=Fixed(1), accumulator=Collect())], name="go"), opened, -4)
    assert step("go/both/abs")["output"] == {"text": "4", "caveat": "Before its output_mapping."}
    assert step("go/both")["output"] == {"text": '{"halve": -2.0, "abs": 40}', "caveat": "As go/each was given it."}
    assert sides(step("go/each"))[1] == "[1.0, 2.0]"
    assert "missing" in step("go/loop")["output"]
    assert sides(step("go")) == ("-4", "[2]")


def test_a_merged_output_is_the_next_steps_input_unless_that_is_mapped(step, opened):
    def halves(name):
        return LoopAgent(halve, name=name, until=Fixed(2), accumulator=Collect())

    body = SequentialAgent([halves("first"), sum, halves("second"), FunctionAgent(max, input_mapping="${input[:1]}")])
    run(LoopAgent(body, name="go", until=Fixed(2)), opened, 64)
    assert [sides(step(f"go/{number}/first"))[1] for number in (0, 1)] == ["[32.0, 16.0]", "[12.0, 6.0]"]
    assert "missing" in step("go/0/second")["output"]


def test_a_step_says_when_it_is_too_large_to_list_its_writes(step, opened):
    async def write(_, ctx):
        ctx.state["n"] = ctx.loop.iteration

    run(LoopAgent(write, name="go", until=Fixed(201)), opened)
    assert ("writes" in step("go"), "State changes are not listed" in step("go")["notes"][0]) == (False, True)
    assert ("writes" in step("go/200"), "notes" in step("go/200")) == (True, False)


def test_a_step_that_has_not_ended_is_not_done(step, opened):
    body = SequentialAgent([halve, HumanAgent("Sure?", name="ask"), abs])
    run(
        SequentialAgent([ParallelAgent([halve, abs], name="both"), MapAgent(body, name="each", over=[2])], name="go"),
        opened,
        4,
    )
    statuses = [step(path)["status"] for path in ("go", "go/both", "go/each", "go/each/0/halve", "go/each/0/ask")]
    assert statuses == ["paused", "done", "waiting", "done", "waiting"]
    assert "output" not in step("go/each/0")
    assert "Sure?" in step("go/each/0/ask")["message"]


@pytest.mark.parametrize("limit", [5, 99])
def test_usage_is_summed_beneath_a_step_whether_or_not_its_loop_ended(limit, step, opened):
    async def spend(value, ctx):
        ctx.add_usage(Usage(input_tokens=1))

    loop = LoopAgent(spend, name="fit", until=Fixed(7), checkpoint_interval=2, guards=[MaxIterations(limit)])
    result = run(SequentialAgent([spend, SequentialAgent([spend, loop], name="inner")], name="go"), opened)
    tokens = [step(path)["usage"]["input_tokens"] for path in ("go", "go/inner", "go/inner/fit", "go/inner/fit/3")]
    assert tokens == [result.usage.tokens, min(limit, 7) + 1, min(limit, 7), 1]
    assert step("go/inner/fit")["status"] == ("done" if limit > 7 else "unfinished")


def test_a_write_is_not_compared_with_that_of_a_branch_beside_it(step, opened):
    def write(number, ctx):
        ctx.state["n"] = number

    run(MapAgent(write, name="go", reducers={"n": max}), opened, [1, 2], state={"n": 0})
    assert [write["before"]["text"] for write in step("go")["writes"]] == ["0", "0"]


def test_a_value_that_is_stored_as_an_edit_is_shown_whole(step, opened):
    def grow(text, ctx):
        ctx.state["notes"] = text
        return text + f"line {ctx.loop.iteration} " * 500

    result = run(LoopAgent(grow, name="go", until=Fixed(8)), opened, "")
    last, [write] = step("go/7/grow"), step("go/7")["writes"]
    assert sides(last) == (write["value"]["text"], result.output) == (sides(step("go/6"))[1], sides(step("go"))[1])
    assert write["before"]["text"] == sides(step("go/5"))[1]


def test_a_samples_verdict_is_under_its_sample(step, opened):
    verdicts = [json.dumps({"reason": "So.", "score": score, "met": score > 50}) for score in (10, 90)]
    run(
        SampleAgent(halve, name="go", until=LlmJudge("Good?"), max_iterations=3),
        opened,
        4,
        model=ScriptedModel(verdicts),
    )
    assert [verdict["score"] for number in (0, 1) for verdict in step(f"go/{number}")["verdicts"]] == [10, 90]
    assert "Good?" in step("go/1/judge/model")["prompt"]["messages"][0]["parts"][0]["text"]


@pytest.mark.parametrize(
    ("path", "nearest"),
    [
        ("go/1/halv", "go/1/halve"),
        ("go/70/halve", "go/1/halve, go/2/halve, go/3/halve"),
        ("2/halve", "go/2/halve"),
        ("go/1/halve/more", "go/1/halve"),
        ("go/%", "go/0, go/1, go/2"),
        ("go/\0\ud800\\", "go/0, go/1, go/2"),
        ("other", "go"),
        ("go/1@2", "go/1@1"),
    ],
    ids=ascii,
)
def test_a_wrong_path_names_the_nearest(path, nearest, opened):
    run(LoopAgent(halve, name="go", until=Fixed(4)), opened, 8)
    for read in (lambda: describe_step(opened, "run", path), lambda: report("run", store=opened, at=path)):
        with pytest.raises(UnknownStep) as refusal:
            read()
        assert str(refusal.value).endswith(f" {nearest}")


@pytest.mark.slow
def test_the_api_pages_children_and_refuses_what_is_not_there(location):
    MapAgent(halve, name="go").run_sync(list(range(60)), store=location, run_id="a/step")
    with served([FunctionAgent(abs)], location) as client:
        children = client.get("/api/steps/a/step", params={"offset": 57, "limit": 2}).json()["children"]
        assert ([row["path"] for row in children["rows"]], children["count"]) == (["go/57", "go/58"], 60)
        wrong = client.get("/api/steps/a/step", params={"at": "go/60"})
        assert (wrong.status_code, wrong.json()["detail"].endswith("go/57, go/58, go/59")) == (404, True)
        assert client.get("/api/steps/other").status_code == 404
        assert client.get("/api/steps/a/step", params={"offset": -1}).status_code == 400


@pytest.mark.slow
def test_the_commands_take_a_path(location, tmp_path):
    text = "\x1b[2J" + "word " * 6000 + "the end"
    LlmAgent(name="go", instructions="Be long.").run_sync(
        "Go.", model=ScriptedModel([text]), store=location, run_id="run"
    )
    assert "show run" in (overview := in_child("show", "run", "--store", location).out)
    assert ("--at=go" in overview, "the end" in overview) == (True, False)
    shown = in_child("show", "run", "--store", location, "--at", "go/model").out
    assert "[instructions]\n    Be long.\n  [user]\n    Go." in shown
    assert ("word the end" in shown, "\x1b" in shown) == (True, False)
    assert json.loads(in_child("show", "run", "--store", location, "--at", "/", "--json").out)["output"]["text"] == text
    file = tmp_path / "run.html"
    assert in_child("report", "run", "--store", location, "--at", "go/model", "--at", "go", "--output", file).code == 0
    data = data_in(file.read_text("utf-8"))
    assert (data["opens_at"], data["steps"]["go/model"]["output"]["text"]) == ("go/model", text)


@pytest.mark.slow
def test_show_reads_little_of_a_large_run(location, capfd):
    async def write(_, ctx):
        return f"{ctx.loop.iteration:03}" * 70_000

    LoopAgent(write, name="go", until=Fixed(100)).run_sync(store=location, run_id="run")
    show("run", store=location, at="go/0")  # so that imports are not counted
    for at in (None, "go/50"):
        tracemalloc.start()
        try:
            show("run", store=location, at=at)
            assert tracemalloc.get_traced_memory()[1] < 100 * 210_000 / 4
        finally:
            tracemalloc.stop()
    assert "of 100 steps" in capfd.readouterr().out


class Compressing:
    def encode(self, value):
        return base64.b64encode(zlib.compress(super().encode(value).encode())).decode()

    def decode(self, data):
        return super().decode(zlib.decompress(base64.b64decode(data)).decode())


class OnlyReleased:
    """A store of a user's own, with none of the optional abilities."""

    compact = False

    def __init__(self, inner):
        writing = ("encode", "create", "claim", "cancel", "prune", "remember")
        for name in (*writing, "decode", "info", "runs", "records", "recall"):
            setattr(self, name, getattr(inner, name))


@pytest.mark.parametrize("wrap", [lambda store: store, OnlyReleased], ids=["subclass", "own"])
def test_a_users_store_is_read_through_its_own_decode(wrap, location):
    kind = type("Compressed", (Compressing, PostgresStore if "://" in location else SqliteStore), {})
    with kind(location) as inner:
        store = wrap(inner)
        agent = LoopAgent(LlmAgent(name="look"), name="go", until=Fixed(2))
        run(agent, store, image(), model=ScriptedModel(["One.", "Two."]))
        assert sides(describe_step(store, "run", "go/1")) == ("One.", "Two.")
        for path in ("go", "go/0/look/model"):
            assert [media["base64"] for media in describe_step(store, "run", path)["media"].values()] == [
                image().base64
            ]


@pytest.mark.parametrize("file", ["runs.db", "cases.db"])
def test_every_step_of_a_run_in_format_1_opens_and_says_what_it_lacks(file, store):
    prompts = []
    with SqliteStore(shutil.copy(FORMAT_1 / file, store)) as opened:
        for info in opened.runs():
            described = [describe_step(opened, info.run_id, limit=3)]
            for step in described:
                described += [describe_step(opened, info.run_id, r["path"], limit=3) for r in step["children"]["rows"]]
            assert all("An earlier release stored this run" in step["notes"][0] for step in described)
            prompts += [step["prompt"] for step in described if step["type"] == "model"]
    assert prompts
    assert all("missing" in prompt for prompt in prompts)
