"""Random workflows in which nothing happens twice the same way, and the order of their parts by structure alone.

Steps, tools, models and predicates roll dice for how long they take, what they answer and whether they fail. Each
execution of a step has a number, which it adds to `state["trail"]` and spends as a digit of its own.
"""

import random
import re
from itertools import count
from typing import NamedTuple

import anyio

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    Retry,
    SequentialAgent,
    StepFailed,
    Usage,
)
from loopwright.conditions import Fixed
from loopwright.guards import Budget, MaxIterations
from loopwright.testing import FunctionModel, call

BASE = 4
"""Execution `n` spends `BASE ** n`, so a total shows how often each was counted."""


class Execution(NamedTuple):
    address: str
    state: dict


class Fickle:
    """A workflow, and the world that it runs in."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.executions = []
        self.mended = False
        self._numbers = count(1)
        self.agent = SequentialAgent([self._agent(3), self._step(0)], name="root")

    def chance(self, probability):
        return self.dice.random() < probability

    def _mishap(self, probability):
        return not self.mended and self.chance(probability)

    def _name(self, kind):
        """Numbered in declared order among siblings."""
        return f"{kind}{next(self._numbers)}"

    async def _work(self, ctx, exits=False):
        await anyio.sleep(50 if self._mishap(0.05) else self.dice.uniform(0.001, 0.01))
        number = len(self.executions)
        self.executions.append(Execution(ctx._address, {**ctx.state, "trail": [*ctx.state["trail"]]}))
        ctx.add_usage(Usage(cache_write_tokens=BASE**number, tool_calls=1))
        if self._mishap(0.22):
            raise ConnectionError("down")
        ctx.state.append("trail", number)
        if exits and self.chance(0.3):
            ctx.exit_loop()
        return number

    def _agent(self, depth, in_loop=False):
        kinds = [self._sequence, self._loop, self._loop, self._parallel, self._map, self._branch, self._composite]
        if depth <= 0 or self.chance(0.15):
            kinds = [self._step] * 10 + [self._llm, self._llm, self._human]
        agent = self.dice.choice(kinds)(depth - 1, in_loop)
        options = {}
        if self.chance(0.25):
            options["retry"] = Retry(self.dice.randint(1, 2), delay=0)
        if self.chance(0.08):
            options["fallback"] = self._step(0)
        if self.chance(0.1) and not isinstance(agent, HumanAgent):
            options["timeout"] = 10
        if self.chance(0.05):
            options["needs_approval"] = True
        return agent.model_copy(update=options) if options else agent

    def _several(self, depth, in_loop):
        return [self._agent(depth, in_loop) for _ in range(self.dice.choice([2, 2, 3]))]

    def _step(self, depth, in_loop=False):
        exits = in_loop and self.chance(0.1)

        async def step(value, ctx):
            return await self._work(ctx, exits)

        return FunctionAgent(step, name=self._name("step"), repeatable=self.chance(0.8))

    def _human(self, depth, in_loop):
        return HumanAgent("And now?", name=self._name("human"))

    def _llm(self, depth, in_loop):
        async def look(ctx) -> int:
            return await self._work(ctx)

        async def reply(request):
            await anyio.sleep(0.001)
            if self._mishap(0.1):
                raise ConnectionError("down")
            if len(request.messages) < 5 and self.chance(0.5):
                return [call("look") for _ in range(self.dice.randint(1, 2))]
            return f"answer {self.dice.random()}"

        model = FunctionModel(reply, usage=Usage(input_tokens=3))
        return LlmAgent(model, tools=[look], input_mapping="go", name=self._name("llm"))

    def _sequence(self, depth, in_loop):
        return SequentialAgent(self._several(depth, in_loop), name=self._name("sequence"))

    def _body(self, depth, in_loop):
        return SequentialAgent(self._several(depth - 1, in_loop)) if self.chance(0.3) else self._agent(depth, in_loop)

    def _loop(self, depth, in_loop):
        options = self.dice.choice(
            [
                {"over": [0, 1, 2]},
                {"until": Fixed(2)},
                {"until": [lambda loop: self.chance(0.4), Fixed(3)]},
                {"while_": lambda loop: self.chance(0.8), "max_iterations": 3},
                {"until": Fixed(3), "guards": [Budget(tool_calls=3, action="exit")]},
                {"until": Fixed(3), "guards": [MaxIterations(2, action="ask")]},
            ]
        )
        options |= {"continue_on_error": self.chance(0.7), "checkpoint_interval": self.dice.choice([None, 1, 2])}
        return LoopAgent(self._body(depth, True), name=self._name("loop"), **options)

    def _fan_out(self):
        return {"continue_on_error": self.chance(0.6), "concurrency": self.dice.choice([None, None, 1])}

    def _parallel(self, depth, in_loop):
        first = self.dice.choice([None, None, 1, 2])
        return ParallelAgent(self._several(depth, in_loop), first=first, name=self._name("parallel"), **self._fan_out())

    def _map(self, depth, in_loop):
        return MapAgent(self._body(depth, in_loop), over=[0, 1], name=self._name("map"), **self._fan_out())

    def _branch(self, depth, in_loop):
        cases = {True: self._agent(depth, in_loop), False: self._agent(depth, in_loop)}
        return BranchAgent(lambda value: self.chance(0.5), cases=cases, name=self._name("branch"))

    def _composite(self, depth, in_loop):
        return _Gathering(risky=self._several(depth, in_loop), safe=self._step(0), name=self._name("own"))


class _Gathering(BaseAgent):
    """A user's composite, whose branches share a key, and which handles their failure itself."""

    risky: list[BaseAgent]
    safe: BaseAgent

    async def execute(self, input, ctx):
        try:
            return await ctx.gather([(agent, input, "key") for agent in self.risky])
        except StepFailed:
            return await ctx.call(self.safe, input)


# The order of addresses. It never looks at when anything was written.

END = "@passed"
"""Stands for the end of a call's first attempt."""
_STAGES = {"@approval": 0, "@before": 0, "@decision": 1, "model": 1, "@after": 3, END: 4, "@try": 5, "@fallback": 6}


def parts(address):
    return [part for part in re.findall(r"@?[^/@]+", address) if part != "key"]


def rank(part):
    word, number = re.fullmatch(r"(.*?)(\d*)", part).groups()
    return _STAGES.get(word, 2), int(number or 0)


def relation(address, other):
    """Whether `address` is "before", "after", "beside" or "within" `other`, or "around" it."""
    mine, theirs = parts(address), parts(other)
    for depth, (own, their) in enumerate(zip(mine, theirs, strict=False)):
        if own != their:
            if mine[depth - 1] == "@fork" and END not in (own, their):
                return "beside"
            return "before" if rank(own) < rank(their) else "after"
    return "within" if len(mine) >= len(theirs) else "around"


def without_attempts(address):
    return re.sub(r"/@try\d+", "", address)
