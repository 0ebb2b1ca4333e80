"""Random nested workflows whose result is fixed by their seed, and depends on all that each step can see."""

import dataclasses
import json
import random
import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    SequentialAgent,
    StepFailed,
    Usage,
)
from loopwright.accumulators import Best, Collect, LastN, Statistical
from loopwright.conditions import Fixed, LlmJudge, Plateau
from loopwright.guards import Budget, Failures, MaxIterations, Stuck
from loopwright.testing import FunctionModel


def digest(*values):
    return zlib.crc32(repr(values).encode()) % 1000


def number(loop):
    return digest(loop.output)


REDUCERS = dict.fromkeys(["a", "b", "box", "out"], lambda merged, value: {"n": digest(merged, value)})


@dataclass
class World:
    """What is outside the run, passed as `deps`. A step that succeeds is known by the ticket in its usage."""

    ran: Counter = field(default_factory=Counter)
    paths: list = field(default_factory=list)
    tried: set = field(default_factory=set)
    judged: int = 0
    mended: bool = False
    """Whether the steps that `retry_failed` is meant for have stopped failing."""

    def model(self):
        def judge(request):
            score = digest(request.messages[0].text) % 100
            if score % 4 == 0 and len(request.messages) == 1:
                return "not a verdict"
            self.judged += 1
            return json.dumps({"reason": f"scored {score}", "score": score, "met": score > 70})

        return FunctionModel(judge, usage=Usage(cached_tokens=3))


class Catching(BaseAgent):
    """A user's composite, which handles failures itself, writes state and calls one child twice."""

    risky: BaseAgent
    safe: BaseAgent

    async def execute(self, input, ctx):
        try:
            input = await ctx.call(self.risky, input)
        except StepFailed as failure:
            ctx.state.append("log", [failure.path, failure.error_type, failure.message])
            input = await ctx.call(self.safe, {"n": 0})
        ctx.state["a"] = {"n": digest(input)}
        return await ctx.call(self.safe, input) if await ctx.decide(lambda: digest(input) % 2) else input


class Place(NamedTuple):
    """What an agent may do where it stands, such that timing never decides the result."""

    depth: int
    may_fail: bool = False
    loops: tuple = ()
    """The loops that it may exit."""
    in_loop: bool = False
    in_fork: bool = False
    timed: bool = False
    may_fork: bool = True

    def below(self, **changes):
        return self._replace(depth=self.depth - 1, **changes)


class Builder:
    def __init__(self, seed, *, checkpoints=None, mendable=False):
        """With `mendable`, steps fail only under `continue_on_error`, and only until the world is mended."""
        self.random = random.Random(seed)
        self.checkpoints = checkpoints
        self.mendable = mendable
        self.names = 0
        self.cuts = False
        """Whether any work is cut short."""

    def workflow(self):
        return SequentialAgent([self.agent(Place(3)), self.leaf(Place(0))], name="root")

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, kind):
        self.names += 1
        return f"{kind}{self.names}"

    def agent(self, place):
        if place.depth <= 0 or self.chance(0.1):
            return self.leaf(place)
        kinds = [self.sequence, self.loop, self.loop, self.loop, self.branch]
        kinds += [self.parallel, self.map] * place.may_fork
        if not self.mendable:
            kinds += [self.catching, self.handled, *[self.race, self.failing_fork] * place.may_fork]
            kinds += [self.timed_out] * (not place.timed)
        return self.dressed(self.random.choice(kinds)(place), place)

    def dressed(self, agent, place):
        options = {}
        if self.chance(0.15):
            options["output_key"] = "out"
        if self.chance(0.1):
            options["input_mapping"] = {"n": 1, "was": "${input}"}
        if self.chance(0.07) and not place.timed:
            options["needs_approval"] = True if self.chance(0.5) else lambda value: digest(value) % 2 == 0
        return agent.model_copy(update=options) if options else agent

    def leaf(self, place):
        if self.chance(0.04) and not place.timed:
            return HumanAgent("What of ${input}?", name=self.name("human"))
        name = self.name("leaf")
        effects = [effect for effect in ("a", "b", "append", "grow", "box", "mutate") if self.chance(0.3)]
        effects += [effect for effect in ("delete", "reset") if not place.in_fork and self.chance(0.1)]
        fails = place.may_fail and self.chance(0.6)
        exits = self.random.choice(place.loops) if place.loops and self.chance(0.25) else None
        flaky = not fails and not self.mendable and self.chance(0.1)

        async def step(input, ctx):
            world, state = ctx.deps, ctx.state
            seen = (ctx.loop.input, ctx.loop.params, ctx.loop.accumulated, ctx.loop.verdict) if place.in_loop else ()
            n = digest(name, ctx.path, input, sorted(state.items()), seen)
            if flaky and ctx.idempotency_key not in world.tried:
                world.tried.add(ctx.idempotency_key)
                raise ConnectionError("try again")
            for effect in effects:
                _have(effect, n, input, state)
            if n % 3 == 0:
                await anyio.lowlevel.checkpoint()
            if fails and n % 2 and not world.mended:
                ctx.add_usage(Usage(output_tokens=1))
                raise ValueError(f"{name} failed on {n}")
            ticket = digest(name, n) + 1000 * zlib.crc32(ctx.idempotency_key.encode())
            ctx.add_usage(Usage(input_tokens=n + 1, usd=0.25, tool_calls=1, cache_write_tokens=ticket))
            world.ran[ticket] += 1
            world.paths.append(ctx.path)
            if exits and n % 3 == 1:
                ctx.exit_loop(exits)
                if n % 2:
                    return None
            return input if "mutate" in effects and isinstance(input, dict) else {"n": n}

        return self.dressed(FunctionAgent(step, name=name, retry=3 if flaky else None), place)

    def children(self, place, most=3):
        return [self.agent(place) for _ in range(self.random.randint(2, most))]

    def sequence(self, place):
        return SequentialAgent(self.children(place.below()), **{"name": self.name("seq")} if self.chance(0.6) else {})

    def branch(self, place):
        left, right = self.children(place.below(), 2)
        return BranchAgent(lambda value: digest(value) % 2, cases={0: left}, default=right, name=self.name("branch"))

    def _forking(self, kind, place):
        passes = self.chance(0.8 if self.mendable else 0.4)
        options = {"name": self.name(kind), "reducers": REDUCERS, "continue_on_error": passes}
        return place.below(may_fail=passes, in_fork=True), options | {"concurrency": self.random.choice([1, 2, None])}

    def parallel(self, place):
        inside, options = self._forking("parallel", place)
        return ParallelAgent(self.children(inside), **options)

    def map(self, place):
        inside, options = self._forking("map", place)
        return MapAgent(self.agent(inside), over=_items, **options)

    def loop(self, place):
        name, passes = self.name("loop"), self.chance(0.8 if self.mendable else 0.3)
        budgeted, count = self.chance(0.15) and not self.mendable, self.random.randint(1, 3)
        options = self.random.choice(
            [
                {"until": Fixed(count)},
                {"until": [lambda loop: number(loop) % 3 == 0, Fixed(3)]},
                {"until": LlmJudge("Is it good?") | Fixed(3)},
                {"until": Plateau(number, patience=1, mode="min"), "max_iterations": 4},
                {"while_": lambda loop: digest(loop.input) % 4 != 0, "max_iterations": count},
                {"over": _items},
                {"over": lambda value: iter(_items(value) * 2), "batch_size": 2, "max_iterations": 3},
                {"until": Fixed(4), "guards": [Stuck(2, by=lambda loop: number(loop) % 2, action="exit")]},
                {"until": Fixed(4), "guards": [Failures(2, action="exit")]},
                {"until": Fixed(3), "guards": [MaxIterations(2, action="exit" if place.timed else "ask")]},
            ]
        )
        if budgeted:
            self.cuts = True
            options["guards"] = [Budget(tool_calls=self.random.randint(0, 3), action="exit")]
        if self.chance(0.3):
            key = "batch_size" if "batch_size" in options else "rate"
            options["adapt"] = lambda loop: {key: 1 + number(loop) % 3}
        several = {"best": Best(number, mode="max"), "all": Collect(), "stats": Statistical(track={"n": number})}
        options["accumulator"] = self.random.choice([None, None, Collect(), LastN(2), several])
        inside = place.below(may_fail=passes or place.may_fail, loops=(*place.loops, name), in_loop=True)
        body = self.agent(inside._replace(may_fork=place.may_fork and not budgeted))
        return LoopAgent(body, name=name, continue_on_error=passes, checkpoint_interval=self.checkpoints, **options)

    def catching(self, place):
        risky, safe = self.agent(place.below(may_fail=True)), self.agent(place.below())
        return Catching(risky=risky, safe=safe, name=self.name("catching"))

    def _rescued(self, agent, place, **options):
        options |= {"retry": self.random.choice([None, 1]), "fallback": self.leaf(place.below())}
        return SequentialAgent([agent], name=self.name("rescued"), **options)

    def handled(self, place):
        agent = self.agent(place.below(may_fail=True))
        if agent.retry is None and agent.fallback is None and self.chance(0.5):
            return agent.model_copy(update={"retry": 1, "fallback": self.leaf(place.below())})
        return self._rescued(agent, place)

    def _cut(self, place):
        self.cuts = True
        return place.below(may_fail=False, loops=(), in_fork=True, timed=True)

    def _doomed(self, place):
        return SequentialAgent([self.agent(self._cut(place)), _hang], name=self.name("doomed"))

    def _after_a_wait(self, place, agent):
        async def wait(value):
            await anyio.sleep(1e-8 * 100**place.depth)  # longer than all the waits beneath
            return value

        return SequentialAgent([wait, agent], name=self.name("late"))

    def race(self, place):
        winners = [self._after_a_wait(place, self.agent(self._cut(place))) for _ in range(self.random.randint(1, 2))]
        agents = [*winners, self._doomed(place)]
        self.random.shuffle(agents)
        agents[:0] = [_fail] * self.chance(0.4)  # anywhere else, a resumed race might be over before it fails
        options = {"reducers": REDUCERS, "continue_on_error": self.chance(0.3)}
        return ParallelAgent(agents, first=len(winners), name=self.name("race"), **options)

    def failing_fork(self, place):
        agents = [self._after_a_wait(place, _fail), self._doomed(place), self.agent(self._cut(place))]
        self.random.shuffle(agents)
        fork = ParallelAgent(agents, name=self.name("failing"))
        return fork if place.may_fail else self._rescued(fork, place)

    def timed_out(self, place):
        agent = self._doomed(place) if self.chance(0.7) else FunctionAgent(_hang, name=self.name("hang"))
        return agent.model_copy(update={"timeout": 2}) if place.may_fail else self._rescued(agent, place, timeout=2)


def _have(effect, n, input, state):
    if effect in ("a", "b"):
        state[effect] = {"n": n}
    elif effect == "append":
        state.append("log", n)
    elif effect == "grow":
        state.setdefault("log", []).append(n)
    elif effect == "box":
        state.setdefault("box", {})[n % 3] = (n,)
    elif effect == "delete":
        state.pop("a", None)
    elif effect == "reset":
        state["log"] = [n]
    elif isinstance(input, dict):
        input["n"] = n
    elif isinstance(input, list):
        input.append(n)


def _items(value):
    return [{"n": digest(value, index)} for index in range(digest(value) % 4)]


async def _hang(value):
    await anyio.sleep_forever()


async def _fail(value):
    raise KeyError("always")


def answer_to(pending):
    n = digest(pending.path, pending.input)
    if pending.kind == "question" or (pending.kind == "approval" and type(pending.input) is dict and n % 2):
        return {"n": n}
    return True


def essence(result):
    """All of a result that must not depend on how the run was interrupted, but for its usage."""
    loops = [(path, dataclasses.replace(loop, usage=Usage())) for path, loop in result.loops.items()]
    return dataclasses.replace(result, run_id="", elapsed=0.0, usage=Usage(), loops=loops)
