"""Seeded random workflows, and a plain interpreter that says what each one should do.

A workflow is a tree of `Node`s. `build` turns it into agents, and `interpret` walks it with no concurrency, copying
everything and sharing no code with the engine. Steps are pure functions of what they read, and they change in place
whatever they are handed, so a missing copy shows up as a different result.
"""

import random
import zlib
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

import anyio.lowlevel

from loopwright import BranchAgent, FunctionAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent
from loopwright.accumulators import Collect, Last, LastN
from loopwright.conditions import Fixed

STATE = {"count": 0, "box": {"seen": [0]}, "log": ["start"], "spare": 1}
INPUT = {"n": 1, "trail": []}


def digest(*values):
    return zlib.crc32(repr(values).encode()) % 1000


class Node(SimpleNamespace):
    """`kind`, `name`, the common `options`, and the settings of its kind."""


# Making workflows


def random_workflow(seed, depth=4):
    return _Maker(random.Random(seed)).node(depth, (), None)


class _Maker:
    """`turns` is how many turns of the event loop a step waits, or None for a random number."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()

    def chance(self, probability):
        return self.rng.random() < probability

    def node(self, depth, loops, turns):
        kinds = ["step", "sequence", "sequence", "parallel", "race", "map", "branch", "loop", "loop"]
        kind = self.rng.choice(kinds) if depth else "step"
        name = f"{kind}{next(self.numbers)}"
        settings = getattr(self, kind)(name, depth - 1, loops, turns)
        return Node(kind=kind, name=name, options=self.options(name, depth, loops, turns), **settings)

    def options(self, name, depth, loops, turns):
        choices = {
            "input_mapping": (0.12, [key for key in INPUT_MAPPINGS if loops or "loop" not in key]),
            "output_mapping": (0.12, list(OUTPUT_MAPPINGS)),
            "output_key": (0.15, [name, name, "kept"]),
            "retry": (0.2, [1, 2]),
            "timeout": (0.05, [600]),
        }
        options = {option: self.rng.choice(values) for option, (odds, values) in choices.items() if self.chance(odds)}
        if self.chance(0.12):
            options["fallback"] = self.node(min(depth, 1), loops, turns)
        return options

    def step(self, name, depth, loops, turns):
        return {
            "effects": self.rng.choices(list(EFFECTS), [odds for odds, _ in EFFECTS.values()], k=self.rng.randrange(4)),
            "fails": self.rng.choice([None] * 10 + ["on some inputs", "on some inputs", "at first", "always"]),
            "exits": self.rng.choice([None, *loops]) if loops and self.chance(0.15) else False,
            "reads_loop": bool(loops) and self.chance(0.15),
            "turns": turns,
        }

    def children(self, least, depth, loops, turns):
        return [self.node(depth, loops, turns) for _ in range(self.rng.randint(least, 3))]

    def sequence(self, name, depth, loops, turns):
        return {"children": self.children(1, depth, loops, turns)}

    def fork(self):
        return {
            "concurrency": self.rng.choice([None, None, 1, 2]),
            "reducers": {key: REDUCERS[key] for key in REDUCERS if self.chance(0.85)},
            "continue_on_error": self.chance(0.4),
        }

    def parallel(self, name, depth, loops, turns):
        return {"children": self.children(2, depth, loops, turns), "first": None, **self.fork()}

    def race(self, name, depth, loops, turns):
        """A race whose finishing `order` is known: single steps that wait their turn, or one branch at a time."""
        if self.chance(0.5):
            children = self.children(2, depth, loops, turns)
            order, concurrency = list(range(len(children))), 1
        else:
            order, concurrency = self.rng.sample(range(3), 3), None
            children = [
                Node(kind="step", name=f"{name}_{index}", options={}, **self.step(name, 0, loops, turns))
                for index in range(3)
            ]
            for place, index in enumerate(order):
                children[index].turns = 12 * place
        first = self.rng.randint(1, len(children))
        return {**self.fork(), "children": children, "first": first, "order": order, "concurrency": concurrency}

    def map(self, name, depth, loops, turns):
        return {"body": self.node(depth, loops, turns), "over": self.rng.choice(list(OVER)), **self.fork()}

    def branch(self, name, depth, loops, turns):
        default = self.node(depth, loops, turns) if self.chance(0.85) else None
        select = self.rng.choice(list(SELECT))
        return {"children": self.children(1, depth, loops, turns), "default": default, "select": select}

    def loop(self, name, depth, loops, turns):
        over = self.rng.choice(list(OVER)) if self.chance(0.3) else None
        return {
            "body": self.node(depth, (*loops, name), turns),
            "limit": self.rng.choice(["fixed", "max_iterations"]),
            "times": self.rng.choice([0, 1, 2, 3, 3, 4]),
            "until": self.rng.choice([None, None, *UNTIL]),
            "while_": self.rng.choice([None, None, None, *WHILE]),
            "over": over,
            "batch_size": self.rng.choice([None, None, 2]) if over else None,
            "accumulator": self.rng.choice([None, None, None, *ACCUMULATORS]),
            "continue_on_error": self.chance(0.4),
        }


# The parts. Each pairs what the engine is given with what that means in plain Python.

INPUT_MAPPINGS = {
    "wrap": ({"was": "${input}", "box": "${state.box}"}, lambda x, state, loop: {"was": x, "box": state["box"]}),
    "text": ("count is ${state.count}", lambda x, state, loop: f"count is {state['count']}"),
    "log": ("${state.log[-2:]}", lambda x, state, loop: state["log"][-2:]),
    "loop": (["${loop.iteration}", "${loop.initial}"], lambda x, state, loop: [loop.iteration, loop.initial]),
}
OUTPUT_MAPPINGS = {
    "pair": (["${input}", "${output}"], lambda x, output, state: [x, output]),
    "count": ({"out": "${output}", "count": "${state.count}"}, lambda x, out, s: {"out": out, "count": s["count"]}),
}
OVER = {
    "list": ([{"n": 1}, [2], {"n": 3}], lambda x, state: [{"n": 1}, [2], {"n": 3}]),
    "nothing": ([], lambda x, state: []),
    "twice": ("[input, input]", lambda x, state: [x, x]),
    "log": ("state.log[:3]", lambda x, state: state["log"][:3]),
    "generator": (lambda x: ([n] for n in range(digest(x) % 4)), lambda x, s: [[n] for n in range(digest(x) % 4)]),
}
SELECT = {
    "expression": ("state.count % 3", lambda x, state: state["count"] % 3),
    "function": (lambda x: digest(x) % 3, lambda x, state: digest(x) % 3),
}
UNTIL = {
    "expression": ("state.count % 3 == 1", lambda loop: loop.state["count"] % 3 == 1),
    "output": ("len(str(output)) % 3 == 0", lambda loop: len(str(loop.output)) % 3 == 0),
    "function": (lambda loop: digest(loop.input, loop.output) % 3 == 0,) * 2,
}
WHILE = {
    "expression": ("len(str(input)) % 5 != 0", lambda loop: len(str(loop.input)) % 5 != 0),
    "function": (lambda loop: digest(loop.input, loop.iteration) % 5 != 0,) * 2,
}
ACCUMULATORS = {
    "list": (Collect(), lambda outputs, initial: outputs),
    "last_two": (LastN(2), lambda outputs, initial: outputs[-2:]),
    "both": ({"all": Collect(), "last": Last()}, lambda seen, initial: {"all": seen, "last": [initial, *seen][-1]}),
}


def _extend(merged, value):
    merged.append(value[-1])
    return merged


REDUCERS = {
    "count": lambda merged, value: (merged * 3 + value) % 1000,
    "box": lambda merged, value: {"seen": _extend(merged["seen"], value["seen"])},
    "log": _extend,
    "kept": lambda merged, value: digest(merged, value),
}


def _count(state, name, n):
    state["count"] += n


def _own_key(state, name, n):
    state[name] = value = [n]
    value.append("changed after it was set")


def _replace_log(state, name, n):
    state["log"] = [f"{name} began again"]


EFFECTS = {
    "count": (3, _count),
    "own key": (1, _own_key),
    "append": (3, lambda state, name, n: state.append("log", [name, n])),
    "append in place": (2, lambda state, name, n: state["log"].append([name, n])),
    "append to a new list": (1, lambda state, name, n: state.append("new", n)),
    "replace the list": (0.5, _replace_log),
    "change in place": (2, lambda state, name, n: state["box"]["seen"].append(n)),
    "delete": (0.5, lambda state, name, n: state.pop("spare", None) and None),
    "read": (3, lambda state, name, n: [state["log"], state["box"], state["count"], state.get("kept"), sorted(state)]),
}


def _spoil(value):
    """Change every container in `value`, as its owner may."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _spoil(item)
        value.update(spoiled=len(value)) if isinstance(value, dict) else value.append("spoiled")


def _act(node, value, state, loop, path, calls):
    """A step's work. Return its output, and whether it exits a loop."""
    n = digest(node.name, value, node.reads_loop and (loop.iteration, loop.input, loop.output, loop.initial))
    _spoil(value)
    for effect in node.effects:
        n = digest(n, EFFECTS[effect][1](state, node.name, n))
    calls[path] += 1
    failing = {"always": True, "on some inputs": n % 3 == 0, "at first": calls[path] == 1}
    if failing.get(node.fails):
        raise ValueError(f"{node.name} failed")
    exits = node.exits is not False and n % 2 == 0
    if exits and n % 3 == 0:
        return None, True
    if type(value) is dict and n % 2:
        value.clear()
        value.update(n=n, trail=[node.name])
        return value, exits
    return {"n": n, "trail": [node.name]}, exits


# The real thing


def build(node):
    """The agent for `node`. Run it with `deps=Deps(seed)`, on a copy of `INPUT` and with `STATE`."""
    options = {"name": node.name, **node.options}
    for option, parts in (("input_mapping", INPUT_MAPPINGS), ("output_mapping", OUTPUT_MAPPINGS)):
        if option in options:
            options[option] = parts[options[option]][0]
    if "fallback" in options:
        options["fallback"] = build(options["fallback"])
    settings = ("concurrency", "reducers", "continue_on_error", "first", "batch_size")
    options |= {name: getattr(node, name) for name in settings if hasattr(node, name)}
    children = [build(child) for child in getattr(node, "children", ())]
    match node.kind:
        case "step":
            return FunctionAgent(_step_function(node), **options)
        case "sequence":
            return SequentialAgent(children, **options)
        case "parallel" | "race":
            return ParallelAgent(children, **options)
        case "map":
            return MapAgent(build(node.body), over=OVER[node.over][0], **options)
        case "branch":
            default = node.default and build(node.default)
            return BranchAgent(SELECT[node.select][0], cases=dict(enumerate(children)), default=default, **options)
    until = [UNTIL[node.until][0]] if node.until else []
    if node.limit == "fixed":
        until.append(Fixed(node.times))
    return LoopAgent(
        build(node.body),
        until=until or None,
        while_=node.while_ and WHILE[node.while_][0],
        over=node.over and OVER[node.over][0],
        max_iterations=None if node.limit == "fixed" else node.times,
        accumulator=node.accumulator and ACCUMULATORS[node.accumulator][0],
        **options,
    )


class Deps:
    """What differs between runs of one workflow: the order in which steps finish."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.calls = Counter()


def _step_function(node):
    async def step(value, ctx):
        for _ in range(ctx.deps.rng.randrange(4) if node.turns is None else node.turns):
            await anyio.lowlevel.checkpoint()
        output, exits = _act(node, value, ctx.state, node.reads_loop and ctx.loop, ctx.path, ctx.deps.calls)
        if exits:
            ctx.exit_loop(node.exits)
        return output

    return step


# The reference


class Ambiguous(Exception):
    """The outcome rightly depends on which branch gets how far."""


class Failure(Exception):
    def __init__(self, *paths):
        self.paths = set(paths)
        """Any one of these may be the failure that is reported."""


class Exit(Exception):
    def __init__(self, loop, output):
        self.loop, self.output = loop, output


@dataclass
class World:
    """The effects so far. `changes` holds, for each key changed since a fork, "written" or the items appended."""

    state: dict
    changes: dict = field(default_factory=dict)
    errors: list = field(default_factory=list)
    loops: dict = field(default_factory=dict)

    def write(self, key, value):
        self.state[key], self.changes[key] = deepcopy(value), "written"

    def extend(self, key, items):
        self.state.setdefault(key, []).extend(deepcopy(items))
        if self.changes.get(key) != "written":
            self.changes.setdefault(key, []).extend(deepcopy(items))

    def delete(self, key):
        self.state.pop(key, None)
        self.changes[key] = "written"

    def fork(self):
        return World(deepcopy(self.state))

    def take_state(self, other):
        for key, change in other.changes.items():
            if change != "written":
                self.extend(key, change)
            elif key in other.state:
                self.write(key, other.state[key])
            else:
                self.delete(key)

    def take_reports(self, other):
        self.errors += other.errors
        self.loops |= other.loops


class _StepState(dict):
    def __init__(self, state):
        super().__init__(deepcopy(state))
        self.assigned = set()

    def __setitem__(self, key, value):
        self.assigned.add(key)
        super().__setitem__(key, value)

    def append(self, key, item):
        self.setdefault(key, []).append(item)

    def land(self, world):
        for key in set(world.state) - set(self):
            world.delete(key)
        for key, value in self.items():
            before = world.state.get(key, [])
            if key in self.assigned or (value != before and not isinstance(value, list)):
                world.write(key, value)
            elif value != before:
                world.extend(key, value[len(before) :])


@dataclass
class Expected:
    output: object
    failed_at: set
    """Empty if the run completes."""
    state: dict
    errors: list
    """`(paths, index, input)`, where any one of `paths` may be reported."""
    loops: dict
    """`(iterations, stop_reason, last, accumulated)` by path."""
    calls: Counter | None
    """How often each step ran, unless some branch was cancelled."""


def interpret(node):
    """What running `node` on `INPUT` and `STATE` should give."""
    reference, world = _Reference(), World(deepcopy(STATE))
    output, failed_at = None, set()
    try:
        output = reference.call(node, INPUT, world, "", ())
    except Failure as failure:
        failed_at = failure.paths
    calls = None if reference.cut else reference.calls
    return Expected(output, failed_at, world.state, world.errors, world.loops, calls)


class _Reference:
    def __init__(self):
        self.calls = Counter()
        self.cut = set()
        """The forks that cancelled some of their branches."""

    def call(self, node, value, world, parent, loops):
        path, options = f"{parent}/{node.name}".lstrip("/"), node.options
        if "input_mapping" in options:
            value = INPUT_MAPPINGS[options["input_mapping"]][1](value, world.state, loops and loops[-1])
        value = _unshared(value)

        def finish(output):
            if "output_mapping" in options:
                output = _unshared(OUTPUT_MAPPINGS[options["output_mapping"]][1](value, output, world.state))
            if "output_key" in options:
                world.write(options["output_key"], output)
            return output

        try:
            return finish(self.attempts(node, value, world, path, loops))
        except Exit as leaving:
            raise Exit(leaving.loop, None if leaving.output is None else finish(leaving.output)) from None

    def attempts(self, node, value, world, path, loops):
        execute, options = getattr(self, node.kind), node.options
        if not {"retry", "fallback", "timeout"} & set(options):
            return execute(node, deepcopy(value), world, path, loops)
        for _ in range(1 + options.get("retry", 0)):
            attempt, failure = world.fork(), None
            try:
                return execute(node, deepcopy(value), attempt, path, loops)
            except Failure as error:
                failure = error
            finally:
                if failure is None:
                    world.take_state(attempt)
                    world.take_reports(attempt)
        if "fallback" not in options:
            raise failure
        return self.call(options["fallback"], value, world, path, loops)

    def step(self, node, value, world, path, loops):
        if node.fails == "at first" and any(path.startswith(f"{fork}/") for fork in self.cut):
            raise Ambiguous
        state = _StepState(world.state)
        try:
            output, exits = _act(node, value, state, loops and loops[-1], path, self.calls)
        except ValueError:
            raise Failure(path) from None
        state.land(world)
        if exits:
            raise Exit(next(loop for loop in reversed(loops) if node.exits in (None, loop.name)), output)
        return output

    def sequence(self, node, value, world, path, loops):
        for child in node.children:
            value = self.call(child, value, world, path, loops)
        return value

    def branch(self, node, value, world, path, loops):
        chosen = dict(enumerate(node.children)).get(SELECT[node.select][1](value, world.state), node.default)
        if chosen is None:
            raise Failure(path)
        return self.call(chosen, value, world, path, loops)

    def parallel(self, node, value, world, path, loops):
        def shape(outputs):
            won = len(outputs) == node.first
            return {child.name: outputs.get(i) for i, child in enumerate(node.children) if i in outputs or not won}

        return self.fork(node, [(child, value, path) for child in node.children], shape, world, path, loops)

    race = parallel

    def map(self, node, value, world, path, loops):
        items = OVER[node.over][1](value, world.state)
        calls = [(node.body, item, f"{path}/{index}") for index, item in enumerate(items)]
        return self.fork(node, calls, lambda done: [done.get(i) for i in range(len(items))], world, path, loops)

    def fork(self, node, calls, shape, world, path, loops):
        first = getattr(node, "first", None)
        worlds, outputs, failures, exits = {}, {}, {}, {}
        for index in getattr(node, "order", range(len(calls))):
            child, value, parent = calls[index]
            worlds[index] = world.fork()
            try:
                outputs[index] = self.call(child, value, worlds[index], parent, loops)
            except Exit as leaving:
                outputs[index], exits[index] = leaving.output, leaving
            except Failure as failure:
                failures[index] = failure
            if len(outputs) == first:
                break
            if first and len(calls) - len(failures) < first and not node.continue_on_error:
                raise next(iter(failures.values()))
        if failures and not first and not node.continue_on_error:
            self.cut.add(path)
            raise Failure(*(failed for failure in failures.values() for failed in failure.paths))
        kept = sorted(outputs if first else worlds)
        world.take_state(_join(world, [worlds[index] for index in kept], node.reducers, path))
        for index in sorted(worlds):
            if index in kept:
                world.take_reports(worlds[index])
            if index in failures:
                world.errors.append((failures[index].paths, index, deepcopy(calls[index][1])))
        if exits:
            outermost = min((leaving.loop for leaving in exits.values()), key=lambda loop: loop.depth)
            raise Exit(outermost, shape(outputs) if any(e.output is not None for e in exits.values()) else None)
        return shape(outputs)

    def loop(self, node, value, world, path, loops):
        loop = SimpleNamespace(name=node.name, depth=len(loops), iteration=0, initial=value, input=value, output=None)
        loop.state, outputs, leaving = world.state, [], None
        items = node.over and deepcopy(OVER[node.over][1](value, world.state))
        if node.batch_size:
            items = [items[start : start + node.batch_size] for start in range(0, len(items), node.batch_size)]

        def repeat():
            while True:
                if loop.iteration == node.times and node.limit == "fixed":
                    return "fixed"
                if loop.iteration == node.times and node.over == "generator":
                    return "max_iterations"  # a stream is not read just to see whether it has ended
                if node.over:
                    if not items:
                        return "exhausted"
                    loop.input = _unshared(items.pop(0))
                if node.while_ and not WHILE[node.while_][1](loop):
                    return "conditional"
                if loop.iteration == node.times:
                    return "max_iterations"
                try:
                    loop.output = self.call(node.body, loop.input, world, f"{path}/{loop.iteration}", (*loops, loop))
                except Failure as failure:
                    if not node.continue_on_error:
                        raise
                    world.errors.append((failure.paths, loop.iteration, deepcopy(loop.input)))
                    loop.iteration += 1
                    continue
                outputs.append(loop.output)
                loop.iteration += 1
                if node.until and UNTIL[node.until][1](loop):
                    return "conditional"
                loop.input = loop.output

        reason = None
        try:
            reason = repeat()
        except Exit as signal:
            reason, leaving = "exit", signal
            outputs += [] if signal.output is None else [signal.output]
            loop.iteration += 1
        finally:
            output = ACCUMULATORS[node.accumulator][1](outputs, value) if node.accumulator else [value, *outputs][-1]
            key = "/".join(part for part in path.split("/") if not part.isdigit())
            world.loops[key] = deepcopy((loop.iteration, reason, [None, *outputs][-1], output))
        if leaving and leaving.loop is not loop:
            raise Exit(leaving.loop, None if leaving.output is None else output)
        return output


def _join(world, branches, reducers, path):
    joined = world.fork()
    for branch in branches:
        for key, change in branch.changes.items():
            if change != "written" and joined.changes.get(key) != "written":
                joined.extend(key, change)
            elif key not in branch.state and (key not in joined.changes or key not in joined.state):
                joined.delete(key)
            elif key not in joined.changes:
                joined.write(key, branch.state[key])
            elif key in reducers:
                joined.write(key, reducers[key](deepcopy(joined.state[key]), deepcopy(branch.state[key])))
            else:
                raise Failure(path)
    return joined


def _unshared(value):
    """A copy in which no part is reached twice."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value
