"""A changed workflow takes over a run unless that displaces a record, or gives a recorded step other data."""

import shutil

import pytest

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
    WorkflowChanged,
    tool,
)
from loopwright.accumulators import Accumulator, Collect, LastN
from loopwright.conditions import Fixed
from loopwright.store import SqliteStore
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.durable.format_1 import make

WAIT = HumanAgent("On?", name="wait", output_mapping="${input}")


def top(*steps):
    return SequentialAgent(steps, name="top")


def go_on(agent, paused, store):
    """Answer under the ids that the old workflow gave, and then whatever else is asked."""
    while paused.status == "paused":
        paused = agent.resume_sync(paused.run_id, store=store, answers={each.id: True for each in paused.pending})
    return paused


def refused(agent, paused, store, words):
    with SqliteStore(store) as opened:
        before = opened.info(paused.run_id), list(opened.records(paused.run_id))
        with pytest.raises(WorkflowChanged, match=words):
            go_on(agent, paused, opened)
        assert (opened.info(paused.run_id), list(opened.records(paused.run_id))) == before


@tool(needs_approval=True)
def refund(amount: int) -> str:
    return "refunded"


def faq() -> str:
    return "faq"


def hours() -> str:
    return "9 to 5"


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("tools", [[refund, hours], [make.varied, hours, faq, refund]])
def test_tools_that_were_not_called_may_change(tools, compact, store):
    model = ScriptedModel([call("hours"), call("refund", amount=5), "done"])
    with SqliteStore(store, compact=compact) as opened:
        paused = LlmAgent(model, tools=[hours, refund, faq], checkpoint_interval=1).run_sync("Hi", store=opened)
    assert go_on(LlmAgent(model, tools=tools), paused, store).output == "done"
    assert {spec.name for spec in model.requests[-1].tools} == {tool(each).name for each in tools}


@pytest.mark.parametrize(
    ("tools", "words"), [([refund], "llm/hours: it was moved"), ([hours, refund, faq], "faq: it is new, and would run")]
)
def test_a_tool_that_the_model_has_called_cannot_come_or_go(tools, words, store):
    model = ScriptedModel([call("hours"), call("faq"), call("refund", amount=5)])
    paused = LlmAgent(model, tools=[hours, refund]).run_sync("Hi", store=store)
    refused(LlmAgent(model, tools=tools), paused, store, words)


AROUND = {
    "sequence": lambda body: body,
    "loop": lambda body: LoopAgent(body, until=Fixed(2), checkpoint_interval=1),
    "map": lambda body: MapAgent(body, over=[1, 2]),
    "parallel": lambda body: ParallelAgent([abs, body]),
    "branch": lambda body: BranchAgent("input", cases={1: body}),
}


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_a_step_may_be_added_after_the_pause_at_any_depth(around, steps, store):
    old, new = (top(around(SequentialAgent([steps("a"), WAIT, *more]))) for more in ([], [steps("b")]))
    output, ran = go_on(new, old.run_sync(1, store=store), store).output, dict(steps)
    steps.clear()
    assert (output, ran) == (go_on(new, new.run_sync(1, store=store), store).output, steps)


def test_a_step_cannot_be_added_to_an_iteration_that_others_followed(steps, store):
    def loop(*more):
        return LoopAgent(SequentialAgent([WAIT, *more]), until=Fixed(2), checkpoint_interval=1)

    first = loop().run_sync(1, store=store, run_id="r")
    second = loop().resume_sync("r", store=store, answers={first.pending[0].id: True})
    refused(loop(steps("b")), second, store, "loop/0/b: it is new, and would run before loop/1/wait")


def test_cases_that_were_not_taken_may_change_but_not_under_a_default(steps, store):
    old = BranchAgent("input", cases={1: top(WAIT), 2: steps("two")}, default=WAIT)
    new = BranchAgent("input", cases={1: top(WAIT), 3: steps("three")}, default=WAIT)
    assert go_on(new, old.run_sync(1, store=store), store).output == 1
    refused(new, old.run_sync(3, store=store), store, "it chose its default")


def test_a_lambda_may_be_added_but_not_take_the_place_of_another(store):
    first, second = (lambda n: n + 1), (lambda n: n * 10)
    paused = top(first, WAIT).run_sync(1, store=store)
    refused(top(second, WAIT, first), paused, store, "the unnamed agent that was there is now at")
    assert go_on(top(first, WAIT, second), paused, store).output == 20


def test_a_step_whose_outcome_is_unknown_cannot_be_renamed(store):
    def pay(name):
        return FunctionAgent(lambda _: object(), name=name, repeatable=False)

    with pytest.raises(RunFailed, match="Cannot store"):
        top(pay("pay")).run_sync(store=store, run_id="r")
    with pytest.raises(WorkflowChanged, match="top/pay"):
        top(pay("charge")).resume_sync("r", store=store)


@pytest.mark.slow
@pytest.mark.parametrize("run_id", ["kept", "compact"])
def test_a_format_1_run_takes_a_new_step_and_tool(run_id, store):
    old = make.workflow(ran := [])
    values, race, refine, rest = old.steps
    refine = refine.model_copy(update={"body": refine.body.model_copy(update={"tools": [faq, *refine.body.tools]})})
    new = top(values, race, refine, rest, lambda output: output["rounds"]["all"])
    with SqliteStore(shutil.copy(make.FILE, store), types=[make.Colour, make.Point, make.Order]) as opened:
        answers = {opened.info(run_id).details["pending"][0]["id"]: True}
        with pytest.raises(WorkflowChanged, match="top/abs: it is new"):
            top(values, abs, race, refine, rest).resume_sync(run_id, store=opened, answers=answers)
        assert new.resume_sync(run_id, store=opened, answers=answers).output == [1, 0.5, 0.25, 0.125]
    assert ran == ["top/parallel/rounds/3/branch/small"]


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(
    "options", [{"input_mapping": "${input * 2}"}, {"output_mapping": "${output * 2}"}, {"output_key": "other"}]
)
def test_other_wiring_is_refused_behind_a_checkpoint(options, compact, steps, store):
    def workflow(**options):
        return top(LoopAgent(steps("add", **options), until=Fixed(3), checkpoint_interval=1), WAIT)

    with SqliteStore(store, compact=compact) as opened:
        paused = workflow().run_sync(1, store=opened)
    refused(workflow(**options), paused, store, f"add: its {min(options)}.*Resume with the workflow as it was")
    assert (go_on(workflow(), paused, store).output, steps) == (4, {"add": 3})


def test_a_refusal_comes_before_any_branch_runs_or_any_answer_is_used(steps, store):
    def workflow(mapping):
        asks = LlmAgent(FunctionModel(lambda request: "hello"), input_mapping=mapping)
        return ParallelAgent([steps("pay", needs_approval=True), top(asks, WAIT)])

    paused = workflow("${input}").run_sync(1, store=store)
    refused(workflow("Say ${input}"), paused, store, "llm: its input_mapping gives another input")
    assert not steps


def test_a_step_that_failed_in_a_compact_loop_cannot_be_rewired(steps, store):
    def workflow(**options):
        return LoopAgent(steps("invert", lambda n: 1 / n, **options), over=[1, 0], checkpoint_interval=1)

    with SqliteStore(store, compact=True) as opened, pytest.raises(RunFailed):
        workflow().run_sync(store=opened, run_id="r")
    with pytest.raises(WorkflowChanged, match="kept only a checkpoint"):
        workflow(input_mapping="${input + 1}").resume_sync("r", store=store)


@pytest.mark.parametrize("compact", [False, True])
def test_a_mapping_may_be_mended_if_it_gives_what_it_gave(compact, steps, store):
    def workflow(mapping):
        body = steps("add", input_mapping=mapping)
        return LoopAgent(body, over=[{"n": 1}, {}], accumulator=Collect(), checkpoint_interval=1)

    with SqliteStore(store, compact=compact) as opened, pytest.raises(RunFailed):
        workflow("${input['n']}").run_sync(store=opened, run_id="r")
    assert workflow("${input.get('n', 5)}").resume_sync("r", store=store).output == [2, 6]


def test_the_constants_of_a_mapping_are_not_stored(steps, store):
    agent = steps("ask", len, input_mapping={"key": "hunter2", "text": "${input}"})
    with SqliteStore(store) as opened:
        agent.run_sync("hi", store=opened, run_id="r")
        assert not any("hunter2" in record.data for record in opened.records("r"))


def summing(rule):
    class Total(Accumulator):
        def accumulate(self, total, output, loop):
            return rule(total or 0, output)

    return Total()


@pytest.mark.parametrize("compact", [False, True])
def test_a_crashed_accumulator_may_be_mended(compact, steps, store):
    def workflow(rule):
        return LoopAgent(steps("same", abs), over=[1, 2, 0, 4], accumulator=summing(rule), checkpoint_interval=1)

    with SqliteStore(store, compact=compact) as opened, pytest.raises(RunFailed, match="ZeroDivision"):
        workflow(lambda total, n: total + 4 // n).run_sync(store=opened, run_id="r")
    assert workflow(lambda total, n: total + (n and 4 // n)).resume_sync("r", store=store).output == 7
    assert steps == {"same": 4}


def test_another_accumulator_applies_from_the_start_until_its_result_is_used(store):
    def workflow(factor):
        total = summing(lambda total, n: total + factor * n)
        body = FunctionAgent(abs, needs_approval="input == 3")
        return top(LoopAgent(body, over=[1, 2, 3], accumulator=total, checkpoint_interval=1), WAIT)

    [gate] = workflow(1).run_sync(store=store, run_id="r").pending
    paused = workflow(10).resume_sync("r", store=store, answers={gate.id: True})
    refused(workflow(1), paused, store, "top/loop: its accumulator gives another output")
    assert go_on(workflow(10), paused, store).output == 60


def test_an_accumulator_that_a_step_has_read_must_give_the_same(store):
    def workflow(accumulator):
        count = FunctionAgent(lambda _, ctx: len(ctx.loop.accumulated), needs_approval="loop.iteration == 3")
        return LoopAgent(count, until=Fixed(4), accumulator=accumulator)

    paused = workflow(Collect()).run_sync(0, store=store)
    refused(workflow(LastN(1)), paused, store, "another `loop.accumulated`, and the record of loop/2")
    assert go_on(workflow(LastN(3)), paused, store).output == [1, 2, 3]


def test_another_reducer_is_refused(store):
    def workflow(reducer):
        return top(MapAgent(FunctionAgent(abs, output_key="n"), reducers={"n": reducer}), WAIT)

    refused(workflow(min), workflow(max).run_sync([1, 2], store=store), store, "its reducer gives another state")


class Scaling(BaseAgent):
    child: BaseAgent
    factor: int
    label: str = ""

    async def execute(self, input, ctx):
        return await ctx.call(self.child, input * self.factor)


def test_a_composite_of_ones_own_may_change_if_it_gives_what_it_gave(steps, store):
    paused = top(Scaling(steps("add"), factor=2), WAIT).run_sync(1, store=store)
    refused(top(Scaling(steps("add"), factor=3), WAIT), paused, store, "top/scaling: its code gives another input")
    assert go_on(top(Scaling(steps("add"), factor=2, label="new"), WAIT), paused, store).output == 3


def test_a_failure_that_was_handled_rests_on_its_input_too(steps, store):
    def workflow(factor):
        return top(Scaling(steps("invert", lambda n: 1 / n), factor=factor, fallback=abs), WAIT)

    refused(workflow(2), workflow(0).run_sync(1, store=store), store, "the record of top/scaling/invert")


def test_a_fork_may_change_the_wiring_only_from_its_point_on(steps, store):
    def workflow(mapping):
        return top(steps("a"), steps("b", input_mapping=mapping), steps("c"))

    workflow("${input}").run_sync(0, store=store, run_id="r")
    new = workflow("${input * state.get('k', 2)}")
    with pytest.raises(WorkflowChanged, match=r"top/b: its input_mapping.*Fork from an earlier step"):
        new.fork_sync("r", at="top/c", store=store)
    assert new.fork_sync("r", at="top/b", state={"k": 10}, store=store, run_id="f").output == 12
    assert workflow("${input * state.k}").resume_sync("f", store=store).output == 12


def test_retry_failed_frees_the_steps_that_it_undoes(store):
    def workflow(mapping):
        invert = FunctionAgent(lambda n: 6 // n, input_mapping=mapping)
        return top(MapAgent(invert, continue_on_error=True), WAIT)

    paused, mended = workflow(None).run_sync([2, 0], store=store), workflow("${input or 1}")
    refused(mended, paused, store, "top/map/1/function: its input_mapping")
    assert mended.resume_sync(paused.run_id, store=store, retry_failed=True).pending[0].input == [3, 6]


def test_an_edited_approval_stands_over_a_deploy(steps, store):
    old = top(steps("pay", needs_approval=True, input_mapping="${input * 2}"), WAIT)
    [gate] = old.run_sync(1, store=store, run_id="r").pending
    paused = old.resume_sync("r", store=store, answers={gate.id: 50})
    new = top(steps("pay", needs_approval=True, input_mapping="${input + input}"), WAIT, steps("last"))
    assert go_on(new, paused, store).output == 52


@pytest.mark.parametrize("is_async", [False, True])
def test_a_rehearsal_loses_no_item_of_an_iterator(is_async, steps, store):
    async def stream():
        for item in (1, 2, 3):
            yield item

    def workflow(*more):
        body, items = FunctionAgent(abs, needs_approval="input == 2"), stream() if is_async else iter([1, 2, 3])
        return top(LoopAgent(body, over=items, accumulator=Collect(), prefetch=1), *more)

    assert go_on(workflow(steps("sum", sum)), workflow().run_sync(store=store), store).output == 6


UNSTEADY = """
    import threading, uuid
    from loopwright.accumulators import Accumulator
    from loopwright.conditions import Fixed
    from loopwright.store import SqliteStore
    SEEN = [os.getpid()]

    class Words(Accumulator):
        def accumulate(self, total, output, loop):
            SEEN.append(output)
            return list({*(total or "abcdefgh"), str(output)})

    class Tagging(BaseAgent):
        child: BaseAgent
        async def execute(self, input, ctx):
            return await ctx.call(self.child, [uuid.uuid4(), threading.Lock(), {(1, 2): input}])

    count = FunctionAgent(len, input_mapping={"at": "${loop.elapsed}", "tags": frozenset("abcdefgh")})
    loop = LoopAgent(Tagging(count), until=Fixed(3), accumulator=Words(), checkpoint_interval=1)
    steps, store = [loop, len, HumanAgent("On?")], SqliteStore(STORE, compact=True)
"""


@pytest.mark.slow
def test_unchanged_code_is_not_refused_though_its_values_differ_in_each_process(spawn, monkeypatch):
    last_lines = (
        "say(SequentialAgent(steps).run_sync(0, store=store, run_id='r').status)",
        "say(SequentialAgent([*steps, repr]).resume_sync('r', store=store).status)",
    )
    for seed, line in enumerate(last_lines):
        monkeypatch.setenv("PYTHONHASHSEED", str(seed))
        child = spawn(UNSTEADY, line)
        assert (child.stdout.readline(), child.wait()) == ("paused\n", 0)
