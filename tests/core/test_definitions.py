"""Building and naming agents."""

import functools
from datetime import timedelta

import pytest

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    Retry,
    SequentialAgent,
    UsageError,
)
from loopwright.accumulators import Best
from loopwright.conditions import Condition, Convergence, Fixed, LlmJudge
from loopwright.guards import Guard
from tests.support.steps import add_one, echo, named


def where(_, ctx):
    return ctx.path


def generator(value):
    yield value


def subclass(base, **methods):
    return type("Mine", (base,), {"__module__": __name__, **methods})


MISTAKES = [
    (lambda: SequentialAgent(echo, echo), "Put several items in a list"),
    (lambda: SequentialAgent([]), "at least 1 item"),
    (lambda: SequentialAgent([echo, 3]), r"(?s)steps\.1.*not int"),
    (lambda: SequentialAgent([LoopAgent]), r"LoopAgent is a class"),
    (lambda: SequentialAgent([named("a", echo), named("a", add_one)]), "two agents in sequential are named 'a'"),
    (lambda: SequentialAgent([echo], cache=True), "are for leaves"),
    (lambda: ParallelAgent([echo], first=2), "can never be reached"),
    (lambda: ParallelAgent([echo], concurrency=0), r"(?s)concurrency.*greater than or equal to 1"),
    (lambda: ParallelAgent([echo], reducers={"a": echo}), "not an async one"),
    (lambda: ParallelAgent([echo], reducers={"a": "sum"}), "expected a function"),
    (lambda: MapAgent(echo, over={"a": 1}), "the items are a dict"),
    (lambda: MapAgent(echo, over=3), "not int"),
    (lambda: MapAgent(echo, over=echo), "make it an async generator"),
    (lambda: BranchAgent("input"), "needs `cases`"),
    (lambda: FunctionAgent("echo"), "expected a function"),
    (lambda: FunctionAgent(generator), "is a generator"),
    (lambda: FunctionAgent(lambda a, b, c: 0), "nothing fills 'c'"),
    (lambda: FunctionAgent(echo, retries=2), r"(?s)retries.*not permitted"),
    (lambda: FunctionAgent(echo, name="a/b"), "cannot be a name"),
    (lambda: FunctionAgent(echo, name="3"), "cannot be a name"),
    (lambda: FunctionAgent(echo, timeout=0), r"(?s)timeout.*greater than 0"),
    (lambda: FunctionAgent(echo, timeout=True), "expected a number"),
    (lambda: FunctionAgent(echo, timeout="3 weeks"), "unknown unit of time"),
    (lambda: FunctionAgent(echo, retry=True), "expected a number"),
    (lambda: Retry(2, on=[404]), "404 would never match"),
    (lambda: LoopAgent(echo, while_=Convergence()), "Convergence is false at first"),
    (lambda: LoopAgent(echo, while_={"type": "plateau"}), "Plateau is false at first"),
    (lambda: LoopAgent(echo, while_=~LlmJudge("Done?"), accumulator={"a": Best("loop.verdict.score")}), "coming input"),
    (lambda: subclass(Guard, check=echo), "check must be written with `def`"),
    (lambda: subclass(Condition, observe=echo), "observe must be written with `def`"),
    (lambda: subclass(Condition, holds=where), "holds must be written with `async def`"),
    (lambda: subclass(BaseAgent, execute=where), "execute must be written with `async def`"),
    (lambda: FunctionAgent(echo, rate="fast"), "such as 500/min"),
    (lambda: subclass(BaseAgent)(), "needs an `async def execute"),
]


@pytest.mark.parametrize(("build", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_refused_when_built(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_a_mistake_in_a_call_is_refused():
    agent = FunctionAgent(echo)
    with pytest.raises(TypeError, match=r"unexpected keyword 'stat'.*state"):
        agent.run_sync(stat={})
    with pytest.raises(UsageError, match="`run_id` takes a string"):
        agent.run_sync(run_id=3)


@pytest.mark.parametrize("timeout", [90, "90", "90s", "1.5 min", "90000ms", timedelta(seconds=90)])
def test_a_duration_has_several_spellings(timeout):
    assert FunctionAgent(echo, timeout=timeout).timeout == 90


def test_a_definition_cannot_be_changed_but_can_be_copied():
    steps = [add_one]
    agent = SequentialAgent(steps)
    steps.append(add_one)
    with pytest.raises(ValueError, match="frozen"):
        agent.name = "other"
    assert agent.run_sync(0).output == 1
    assert agent.model_copy(update={"steps": steps}).run_sync(0).output == 2
    with pytest.raises(ValueError, match="timeout"):
        agent.model_copy(update={"timeout": -1})


def test_unnamed_siblings_get_distinct_names_and_a_given_name_is_kept():
    shared = FunctionAgent(where)
    agent = ParallelAgent([shared, shared, named("where_2", where), functools.partial(where), lambda _, ctx: ctx.path])
    names = ["where", "where_3", "where_2", "where_4", "function"]
    assert agent.run_sync().output == {name: f"parallel/{name}" for name in names}
    assert shared.name == "where"


def test_paths_number_iterations_and_items_from_zero_and_skip_an_unnamed_body():
    def note(_, ctx):
        ctx.state.append("paths", ctx.path)

    body = SequentialAgent([note, MapAgent(SequentialAgent([note], name="each"), over=["a"])])
    result = LoopAgent(body, name="refine", until=Fixed(2)).run_sync()
    assert result.state["paths"] == [f"refine/{n}/{rest}" for n in (0, 1) for rest in ("note", "map/0/each/note")]


@pytest.mark.parametrize(("kind", "option"), [(FunctionAgent, "spends"), (LoopAgent, "accelerate")])
def test_a_mixins_member_keeps_a_name_that_became_an_option(kind, option):
    for member in (lambda self: "mine", property(lambda self: "mine"), "mine"):
        agent = type("Own", (type("Mixin", (), {option: member}), kind), {})
        agent = agent(abs, **({"until": "true"} if kind is LoopAgent else {}))
        own = getattr(agent, option)
        assert (own() if callable(own) else own) == "mine"
        assert agent.run_sync(-2).output == 2
