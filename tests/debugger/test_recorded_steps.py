"""A stored run can show each step's input, each failure, what a loop returned, and how far each tool call got."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import numpy as np
import pytest

from loopwright import (
    BaseAgent,
    FunctionAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    Retry,
    RunFailed,
    SampleAgent,
    SequentialAgent,
    tool,
)
from loopwright.accumulators import Best, Collect, Last, Vote
from loopwright.debugger.inputs import input_of
from loopwright.debugger.tool_calls import tool_calls_of
from loopwright.llm import Blocked
from loopwright.store import SqliteStore, open_store
from loopwright.testing import ScriptedModel, call

TWICE = Retry(times=1, delay=0)


@pytest.fixture
def store(location):
    with open_store(location) as opened:
        yield opened


def run(agent, input, store, **options):
    with contextlib.suppress(RunFailed):
        agent.run_sync(input, store=store, run_id="r", **options)


def given(store, address, run_id="r"):
    records = [r for r in store.records(run_id) if f"{r.address}/".startswith((f"{address}/", "@failure"))]
    return input_of(store, run_id, address, records)


def values(store, kind):
    return {record.address: store.decode(record.data) for record in store.records("r") if record.kind == kind}


class Meddler(BaseAgent):
    """Changes what it is given, and what its child gives, in place."""

    child: BaseAgent

    async def execute(self, input, ctx):
        input["log"].append("before")
        output = await ctx.call(self.child, input)
        output["log"].append("between")
        output = await ctx.call(self.child, output, key="again")
        output["log"].append("after")
        return output


def test_every_step_shows_what_it_was_given_though_steps_change_it_in_place(store):
    seen = []

    def step(name, **options):
        async def work(value, ctx):
            seen.append((ctx.path, copy.deepcopy(value)))
            value["log"].append(name)
            if name == "flaky" and len([path for path, _ in seen if path == ctx.path]) == 1:
                raise ConnectionError
            return value

        return FunctionAgent(work, name=name, **options)

    steps = [
        LoopAgent(SequentialAgent([step("a"), step("flaky", retry=TWICE)]), max_iterations=3),
        Meddler(child=step("inner")),
        step("mapped", input_mapping={"log": ["${len(input.log)}"]}),
        SequentialAgent([step("b"), step("c")], name="timed", timeout=60),
        SampleAgent(step("sampled"), max_iterations=2),
        ParallelAgent([step("left"), step("right")], output_mapping=["${output.left}", "${output.right}"]),
        MapAgent(SequentialAgent([step("item"), step("next")])),
        LoopAgent(step("each"), over="input", name="over"),
    ]
    SequentialAgent(steps, name="all").run_sync({"log": []}, store=store, run_id="r")
    addresses = [record.address for record in store.records("r") if record.kind in ("done", "failed")]
    found = [given(store, address) for address in addresses]
    assert sorted(map(repr, (each.value for each in found))) == sorted(repr(value) for _, value in seen)
    assert [each for each in found if each.missing or each.caveat] == []
    by_path = dict(seen)
    assert given(store, "all").value == given(store, "all/loop").value == {"log": []}
    assert given(store, "all/loop/2").value == by_path["all/loop/2/a"]
    assert given(store, "all/meddler").value["log"] == by_path["all/meddler/inner"]["log"][:-1]
    assert given(store, "all/map/@fork/1").value == by_path["all/map/1/item"]
    assert given(store, "all/over/1").value == by_path["all/over/1/each"]


def test_inputs_survive_a_checkpoint_a_resume_and_a_fork(store):
    async def grow(numbers):
        if len(numbers) == 12 and not mended:
            raise ConnectionError
        return [*numbers, len(numbers)]

    mended, agent = False, LoopAgent(grow, max_iterations=15, checkpoint_interval=4)
    run(agent, [], store)
    mended = True
    agent.resume_sync("r", store=store)
    assert not values(store, "failure")
    fork = agent.fork_sync("r", at="loop/14", store=store).run_id
    for run_id in ("r", fork):
        assert [given(store, f"loop/{n}/grow", run_id).value for n in range(15)] == [[*range(n)] for n in range(15)]


def test_a_failed_item_has_its_input_its_attempts_and_the_users_frames(store):
    async def parse(row):
        return int(row.pop("amount"))

    rows = [{"amount": amount, "note": "x" * 300} for amount in ("1", "two", "3")]
    run(LoopAgent(FunctionAgent(parse, retry=TWICE), over="input", continue_on_error=True), copy.deepcopy(rows), store)
    failures = values(store, "failed") | values(store, "passed_over")
    assert list(failures) == ["loop/1/parse", "loop/1/parse/@try2"]
    for failure in failures.values():
        assert given(store, failure["failed_at"]) == (rows[1], None, None)
        assert 'int(row.pop("amount"))' in failure["traceback"]
        assert "invocation.py" not in failure["traceback"]


@pytest.mark.slow
def test_inputs_that_grow_keep_the_store_linear_and_a_failed_one_is_still_kept(tmp_path):
    async def note(log, ctx):
        if len(log) == last:
            raise ValueError
        ctx.state.append("log", "x" * 200)

    sizes = []
    for last in (200, 800):
        with SqliteStore(tmp_path / f"{last}.db") as store:
            agent = LoopAgent(FunctionAgent(note, input_mapping="${state.log}"), max_iterations=1000)
            run(agent, None, store, state={"log": []})
            sizes.append(sum(len(record.data) for record in store.records("r")))
            assert given(store, f"loop/{last}/note").value == ["x" * 200] * last
            assert any("share of the store" in (given(store, f"loop/{last - n}/note").missing or "") for n in (1, 2))
    assert sizes[1] < 4 * sizes[0]


def test_a_mappings_constants_and_an_unstorable_input_are_not_kept(store):
    async def use(value):
        return 1

    inner = SequentialAgent([use], name="inner", retry=TWICE, input_mapping={"key": "SECRET", "n": "${input}"})
    run(SequentialAgent([inner, MapAgent(use, over=lambda: [iter(())])], name="all"), 7, store)
    assert store.info("r").status == "completed"
    assert not [record for record in store.records("r") if "SECRET" in record.data]
    found = given(store, "all/inner/use")
    assert found.value == {"key": "[hidden]", "n": 7} and "constant" in found.caveat
    assert "cannot be stored" in given(store, "all/map/@fork/0").missing


class Passing(BaseAgent):
    """Calls its child `times` times, with what `make` gives."""

    child: BaseAgent
    make: Callable = lambda input, ctx: input
    times: int = 1

    async def execute(self, input, ctx):
        for _ in range(self.times):
            await ctx.call(self.child, self.make(input, ctx))


@dataclass
class Login:
    token: str


def test_deps_and_constants_stay_hidden_in_the_inputs_beneath(store):
    def make(input, ctx):
        token = ctx.deps["login"].token = f"SECRET-{next(renewals)}-TOKEN"
        return [input, f"Bearer {token}", Login(token), ctx.deps["table"], ctx.deps["rows"][0], Login("open")]

    renewals, step = iter(range(2)), FunctionAgent(one)
    each = MapAgent(one, name="map", input_mapping=[{"pin": "SECRET", "n": "${input}"}])
    passing = Passing(child=step, name="own", make=make, times=2, input_mapping={"key": "SECRET", "n": 2})
    deps = {"login": Login(""), "table": [1, 2], "rows": ["row"]}
    run(ParallelAgent([passing, each], name="all"), 7, store, deps=deps)
    assert store.info("r").status == "completed"
    assert not [record for record in store.records("r") if "SECRET" in record.data]
    shown = [{"key": "[hidden]", "n": 2}, "Bearer [hidden]", "[hidden]", "[hidden]", "row", {"token": "open"}]
    assert given(store, "all/@fork/own/one").value == shown
    assert given(store, "all/@fork/map/@fork/0/one").value == {"pin": "[hidden]", "n": 7}


def test_an_input_is_noted_before_a_users_composite_beneath_changes_it(store):
    meddler = Meddler(child=FunctionAgent(lambda value: value, name="same"), name="meddler")
    run(SequentialAgent([meddler], name="all", input_mapping={"log": "${input}"}), [], store)
    assert given(store, "all").value == given(store, "all/meddler").value == {"log": []}
    assert given(store, "all/meddler/same").value == {"log": ["before"]}


def test_a_huge_input_is_not_kept_or_copied_and_an_unstorable_one_is_seldom_tried(tmp_path):
    class Opaque:
        def __deepcopy__(self, memo):
            tries.append("copy")

    class Counting(SqliteStore):
        def encode(self, value):
            tries.extend(["encode"] if value is rows else [])
            return super().encode(value)

    tries, rows, array = [], [*range(40_000), Opaque()], np.zeros(10**6)
    inner = Passing(name="inner", child=FunctionAgent(one), make=lambda *_: {"array": array})
    with Counting(tmp_path / "runs.db") as store:
        run(Passing(name="outer", child=inner, make=lambda *_: rows, times=20), None, store)
        assert store.info("r").status == "completed"
        assert tries == ["encode"]
        assert store.export_run("r").media == []
        assert "too large" in given(store, "outer/inner/one").missing


async def one(value):
    return 1


async def hang(value):
    await anyio.sleep_forever()


def broken(loop):
    return 1 / 0


@pytest.mark.parametrize(
    ("agent", "path", "kind"),
    [
        (LoopAgent(one, until=broken), "loop/0", "ZeroDivisionError"),
        (LoopAgent(FunctionAgent(one, input_mapping="${input.gone}")), "loop/0/one", "ExpressionError"),
        (LoopAgent(hang, timeout=0.01), "loop", "TimeoutError"),
    ],
)
@pytest.mark.parametrize("is_handled", [False, True])
def test_a_failure_outside_any_leaf_is_recorded(store, agent, path, kind, is_handled):
    run(SequentialAgent([agent], name="all", fallback=one if is_handled else None), {"a": 1}, store)
    recorded = values(store, "failure") | values(store, "failed") | values(store, "unfinished")
    [failure] = [value for value in recorded.values() if "error" in value]
    assert (failure["error"]["path"], failure["error"]["kinds"][0]) == (f"all/{path}", kind)
    if kind == "ZeroDivisionError":
        assert "1 / 0" in failure["traceback"]
    else:
        assert given(store, failure["failed_at"]).value == {"a": 1}


class Halved(Best):
    def finalize(self, total):
        return total[1] / 2


@pytest.mark.parametrize(
    ("accumulator", "returned"),
    [(Best(), 1), (Best(mode="min"), 2), (Vote(), 3), (Last(), 4), (None, 4), (Collect(), None), (Halved(), None)],
)
def test_a_loops_end_says_which_iteration_it_returned(store, accumulator, returned):
    async def read(text):
        return int(text)

    options = {"accumulator": accumulator, "continue_on_error": True, "checkpoint_interval": 1}
    agent = LoopAgent(FunctionAgent(read, needs_approval="input == 'last'"), over="input", **options)
    paused = agent.run_sync(["5", "9", "1", "4", "4", "bad", "last"], store=store, run_id="r")
    agent.resume_sync("r", store=store, answers={paused.pending[0].id: True})
    assert values(store, "end")["loop/@end"]["returned"] == returned


@pytest.mark.parametrize(("last_output", "returned"), [(9, 2), (None, 1)])
def test_so_does_a_loop_that_a_step_exits(store, last_output, returned):
    async def count(number, ctx):
        if number == 2:
            ctx.exit_loop()
            return last_output
        return number + 1

    run(LoopAgent(count), 0, store)
    assert values(store, "exit")["loop/@exit"]["returned"] == returned


def states(store, turn="llm/0"):
    return [each.state for each in tool_calls_of(turn, store.records("r"))]


def test_tool_calls_are_told_apart_in_a_turn_that_has_not_ended(store):
    during = []

    async def refund(order: int) -> str:
        if order == 2:
            raise ConnectionError("down")
        if order == 4:
            during.extend(states(store))  # what a crash here would leave
        return "refunded"

    def check(name, arguments):
        if arguments["order"] == 3:
            raise Blocked("not that one")

    orders = [1, 2, 3, "many", 9, 4, 5]
    model = ScriptedModel([[call("nothing"), *(call("refund", order=order) for order in orders)], "done"])
    gated = tool(refund, in_order=True, needs_approval=lambda order: order == 9)
    agent = LlmAgent(model, tools=[gated], before_tool=check)
    paused = agent.run_sync("Refund.", store=store, run_id="r")
    settled = ["invalid", "done", "failed", "blocked", "invalid"]
    assert states(store) == [*settled, "awaiting_approval", "requested", "requested"]
    agent.resume_sync("r", store=store, answers={paused.pending[0].id: False})
    assert during == [*settled, "denied", "unfinished", "requested"]
    assert states(store) == [*settled, "denied", "done", "done"]
    errors = [value["error"] for value in values(store, "unfinished").values()]
    assert [(error["path"], error["kinds"][0]) for error in errors] == [
        ("llm/0/0/nothing", "InvalidToolCall"),
        ("llm/0/3/refund", "Blocked"),
        ("llm/0/4/refund", "InvalidToolCall"),
    ]
    assert given(store, "llm/0/4").value == '{"order": "many"}'


def test_an_agent_that_is_a_tool_is_done_only_once_it_has_returned(store):
    quick = LlmAgent(ScriptedModel(["fine"]), name="quick")
    failing = LlmAgent(ScriptedModel([ValueError()]), name="failing")
    slow = SequentialAgent([one, FunctionAgent(one, name="gated", needs_approval=True)], name="slow")
    model = ScriptedModel([[call(name, input="go") for name in ("quick", "failing", "slow")], "done"])
    agent = LlmAgent(model, tools=[quick, failing, slow])
    paused = agent.run_sync("Go.", store=store, run_id="r")
    assert states(store) == ["done", "failed", "unfinished"]
    agent.resume_sync("r", store=store, answers={paused.pending[0].id: True})
    assert states(store) == ["done", "failed", "done"]
