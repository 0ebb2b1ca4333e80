"""Random changes to random workflows, at random points of a run. LOOPWRIGHT_TEST_SEEDS, as `0-2000`, tries more."""

import copy
import os
import random

import pytest

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    SampleAgent,
    SequentialAgent,
    WorkflowChanged,
)
from loopwright.accumulators import Accumulator, Collect, LastN
from loopwright.conditions import Fixed
from loopwright.core.api import opening
from tests.durable import test_any_interruption as interrupted
from tests.support.durable_workflows import World, digest
from tests.support.tape import TapedStore, run_in_virtual_time

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("LOOPWRIGHT_TEST_SEEDS", "0-12").split("-")))
OPTIONS = {
    "input_mapping": [None, "${input}", {"a": "${input}"}, ["${input}", 1], "${state.get('x')}", 7],
    "output_mapping": [None, "${output}", {"b": "${output}"}, ["${output}", "${input}"], "${state.get('y')}"],
    "output_key": [None, "x", "y"],
}
KINDS = ["sequence", "sequence", "loop", "loop", "map", "parallel", "branch", "own", "sample"]


class Folding(Accumulator):
    salt: int

    def accumulate(self, total, output, loop):
        return digest(total, output, self.salt)


class Own(BaseAgent):
    child: BaseAgent
    salt: int

    async def execute(self, input, ctx):
        if self.salt % 2:
            ctx.state["x"] = self.salt
        output = await ctx.call(self.child, [input, self.salt // 2 % 2])
        return [output, self.salt // 4]


def reducer(salt):
    return lambda merged, value: digest(merged, value, salt)


class Plans:
    """Workflows as plain data, in which a step's output depends on all that it can see."""

    def __init__(self, seed):
        self.dice, self.count = random.Random(seed), 0

    def node(self, depth):
        dice, self.count = self.dice, self.count + 1
        kind = dice.choice(KINDS) if depth and dice.random() < 0.8 else dice.choice(["leaf"] * 5 + ["human"])
        node = {"kind": kind, "name": f"{kind}{self.count}", "salt": dice.randrange(8), "way": dice.randrange(60)}
        width = 0 if kind in ("leaf", "human") else 1 if kind == "own" else dice.randint(1, 3)
        node["options"] = {name: dice.choice(values) for name, values in OPTIONS.items() if dice.random() < 0.2}
        return node | {"children": [self.node(depth - 1) for _ in range(width)]}

    def changed(self, root):
        root, dice = copy.deepcopy(root), self.dice
        nodes = [root]
        for node in nodes:
            nodes += node["children"]
        how = dice.choice(["option", "option", "salt", "salt", "add", "add", "append", "remove", "swap"])
        if how == "option":
            name = dice.choice(list(OPTIONS))
            dice.choice(nodes)["options"][name] = dice.choice(OPTIONS[name])
        elif how == "salt":
            dice.choice([node for node in nodes if node["children"]])["salt"] = dice.randrange(8)
        else:
            children = dice.choice([node for node in nodes if node["children"] and node["kind"] != "own"])["children"]
            if how == "swap":
                dice.shuffle(children)
            elif how == "remove" and len(children) > 1:
                children.pop(dice.randrange(len(children)))
            else:
                children.insert(dice.randint(0, len(children)) if how == "add" else len(children), self.node(1))
        return root


def build(node, interval, in_loop=False, may_fail=False):
    kind, name, salt, way = node["kind"], node["name"], node["salt"], node["way"]
    options = {"name": name, **node["options"]}
    handles = way >= 40 and kind in ("sequence", "loop", "map", "parallel")
    may_fail = handles or (may_fail and kind not in ("map", "parallel", "sample"))
    children = [build(child, interval, in_loop or kind == "loop", may_fail) for child in node["children"]]
    reducers = dict.fromkeys("xy", reducer(salt))
    accumulator = [None, Collect(), LastN(1), Folding(salt=0), Folding(salt=1)][salt % 5]

    async def step(input, ctx):
        total = ctx.loop.accumulated if in_loop and way % 4 == 0 else None
        output = digest(name, input, sorted(ctx.state.items()), total)
        if way % 3 == 0:
            ctx.state["x"] = output
        if kind == "leaf" and may_fail and output % 3 == 0:
            raise ValueError(name)
        return output

    if handles:
        rescue = {"retry": way % 2, "fallback": FunctionAgent(step, name="rescue")}
        options |= rescue if kind == "sequence" else {"continue_on_error": True}
    match kind:
        case "leaf":
            return FunctionAgent(step, needs_approval=way % 7 == 0, **options)
        case "human":
            return HumanAgent("What of ${input} and ${state}?", **options)
        case "sequence":
            return SequentialAgent(children, **options)
        case "parallel":
            return ParallelAgent(children, reducers=reducers, **options)
        case "map":
            return MapAgent(SequentialAgent(children), over="[input, 1]", reducers=reducers, **options)
        case "own":
            return Own(child=children[0], salt=salt, **options)
        case "sample":
            body = SequentialAgent(children)
            return SampleAgent(body, until=Fixed(3), concurrency=2, accumulator=accumulator, **options)
        case "branch":
            cases = {int(child["name"][-1]) % 2: agent for child, agent in zip(node["children"], children, strict=True)}
            spare = FunctionAgent(step, name="spare")
            return BranchAgent(lambda value: digest(value) % 2, cases=cases, default=spare, **options)
    tests = [Fixed(2), "len(str(output)) % 2 == 0", lambda loop: digest(loop.accumulated) % 2 == 0]
    test = [*tests, Fixed(3), "len(str(loop.accumulated)) % 2 == 0"][way % 5]
    options |= {"accumulator": accumulator, "checkpoint_interval": interval}
    return LoopAgent(SequentialAgent(children), until=[test, Fixed(3)], **options)


def drawn(node, indent=""):
    line = f"{indent}{node['name']} salt={node['salt']} way={node['way']} {node['options']}\n"
    return line + "".join(drawn(child, f"{indent}  ") for child in node["children"])


async def to_the_end(agent, store, result):
    while result.status == "paused":
        answers = {p.id: p.kind == "approval" or digest(p.question) for p in result.pending}
        result = await agent.resume(result.run_id, store=store, answers=answers)
    return result.status, result.output, result.state


@pytest.mark.parametrize("seed", SEEDS)
def test_a_change_gives_the_result_of_the_new_code_or_is_refused_and_changes_nothing(seed, tmp_path):
    plans, interval = Plans(seed), [None, 1, 1][seed % 3]
    old = {**plans.node(0), "kind": "sequence", "name": "root", "children": [plans.node(2), plans.node(2)]}

    async def unbroken(agent, run_id):
        return await to_the_end(agent, store, await agent.run(0, store=store, run_id=run_id))

    async def check():
        before = build(old, interval)
        expected, whole = await unbroken(before, "run"), store.tape
        for attempt in range(8):
            plan = old
            await store.crash_after("run", whole[: plans.dice.randint(1, len(whole))])
            if attempt % 2:
                await before.resume("run", store=store)  # as far as the next question
            for deploy in range(2):  # the second change meets what the first has left
                new = plans.changed(plan)
                agent, stood = build(new, interval), (store.info("run"), list(store.records("run")))
                try:
                    await opening.check(store, agent, "run")
                except WorkflowChanged:
                    with pytest.raises(WorkflowChanged):
                        await agent.resume("run", store=store)
                    assert (store.info("run"), list(store.records("run"))) == stood
                    continue
                plan, _ = new, await agent.resume("run", store=store)
                fresh = await unbroken(agent, f"{attempt}/{deploy}")
            agent = build(plan, interval)
            ending = await to_the_end(agent, store, await agent.resume("run", store=store))
            assert ending == (expected if plan is old else fresh), f"{drawn(old)}became\n{drawn(plan)}"

    with TapedStore(tmp_path / "runs.db", compact=seed % 3 == 2) as store:
        run_in_virtual_time(check)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_step_may_be_added_at_the_end_after_a_crash_at_any_record(seed, tmp_path):
    """These workflows leave records that a replay passes by: of races, timeouts, failures and guards."""

    async def check():
        _, agent, _, expected = await interrupted.pick(f"{seed}longer", store, checkpoints=1 + seed % 2)
        longer, whole = agent.model_copy(update={"steps": [*agent.steps, FunctionAgent(repr, inline=True)]}), store.tape
        for cut in range(1 + seed % 2, len(whole) + 1, 2):
            await store.crash_after("run", whole[:cut])
            result = await interrupted.through(longer, store, World(), "resume", "run")
            assert (result.output, result.state) == (repr(expected.output), expected.state)

    with TapedStore(tmp_path / "runs.db", compact=seed % 2 == 1) as store:
        run_in_virtual_time(check)
