"""Recording what a loop's rules see, and showing it again to other rules with no step or model called."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.usage import NO_USAGE, Usage, UsageMeter
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.loops.options import IterateOptions
from loopwright.core.loops.rules import Rules
from loopwright.core.strategies.guard import Guard, Watch
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import MISSING, copy_value, same
from loopwright.core.values.fingerprint import fingerprint

Recording = dict[str, Any]
"""Storable data: the loop's `name`, `initial` input and `state`, what was `spent` before it, and its `frames`.

A frame has an iteration's `usage`, its `seconds` and the `calls` of `until`. If the iteration succeeded, it has the
`input`, `output`, `verdict`, `params` and changed `state` too. One that was cut off, or that `exit_loop` ended, has no
frame. `went_on` says that the loop set out on such a one, and so was not ended by its rules.
"""


class Recorder:
    """Records the last execution of the loop at the agent path `path`. `meter` counts what is spent around it."""

    def __init__(self, path: str, meter: UsageMeter) -> None:
        self.guard = _Recorder(recorder=self)
        self._path, self._meter = path, meter
        self._loop: Any = None
        self._memory: dict[str, Any] = {}

    def finish(self) -> Recording | None:
        """The recording, or None if no iteration was about to begin."""
        if self._loop is None:
            return None
        self._close_frame()
        frames = self._memory["frames"][: self._loop.iteration]
        if frames and not frames[-1]["observed"]:
            frames.pop()
        return {**self._memory["start"], "frames": frames, "went_on": len(frames) < len(self._memory["frames"])}

    def _open_frame(self, memory: dict[str, Any], loop: Any) -> None:
        if loop._ctx._agent_path != self._path:
            return
        self._loop, self._memory, loop._on_call = loop, memory, self._note_call
        if not memory:
            start = {"name": loop.name, "initial": loop.initial, "state": copy_value(dict(loop.state))}
            start |= {"accelerated": loop.accelerated, "spent": _packed(self._meter.total)}
            memory.update(start=start, frames=[], opened=None)
        if len(memory["frames"]) == loop.iteration:
            self._close_frame()
            memory["frames"].append({"observed": False, "calls": {}})
            memory["opened"] = [_packed(loop.usage), loop.elapsed]

    def _observe(self, loop: Any, error: str | None) -> None:
        if loop is not self._loop:
            return
        frame, before = self._memory["frames"][-1], self._memory["start"]["state"]
        frame["observed"] = True
        if loop._is_independent:
            frame["usage"] = _packed(loop._sample_usage)
        if error is None:
            changed = {key: value for key, value in loop.state.items() if not same(value, before.get(key, MISSING))}
            frame.update(input=loop.input, output=loop.output, verdict=loop.verdict)
            frame.update(params=copy_value(loop.params), state=copy_value(changed))

    def _note_call(self, value: Any, output: Any, usage: Usage) -> None:
        if not self._loop._before:  # what `while_` spends is the same under any `until`
            self._memory["frames"][-1]["calls"][_call_key(value)] = [output, _packed(usage)]

    def _close_frame(self) -> None:
        if self._memory["frames"]:
            frame, (usage, elapsed) = self._memory["frames"][-1], self._memory["opened"]
            rest = _total([usage, *(spent for _, spent in frame["calls"].values())])
            frame.setdefault("usage", _packed(self._loop.usage - rest))
            frame["seconds"] = self._loop.elapsed - elapsed


class _Recorder(Guard):
    """A guard that never trips, since a guard is shown every iteration and its memory survives a checkpoint."""

    type: ClassVar[str] = "recorder"
    per_iteration: ClassVar[bool] = True

    recorder: Any

    def initialize(self) -> Any:
        return {}

    def check(self, watch: Watch) -> None:
        self.recorder._open_frame(watch.memory, watch.loop)

    def observe(self, memory: Any, loop: Loop, error: str | None) -> None:
        self.recorder._observe(loop, error)


class Stop(NamedTuple):
    """How far a replay got: `at` iterations, after which `until` `held` or there was no more to go by."""

    at: int
    held: bool
    calls: list[tuple[int, dict[str, Any]]]
    """The iteration, from 0, and the packed usage of each call that `until` made."""
    problem: str | None = None
    """Why the next iteration could not be replayed, if it was recorded."""


class Replay:
    """A loop's `until` and accumulator, to be shown recorded iterations in any `order`."""

    def __init__(self, options: IterateOptions) -> None:
        self._rules = Rules(options)
        self.accumulator = self._rules.accumulator
        """The one that such a loop would use."""
        self._are_samples = options.get("concurrency") is not None

    def results(self, recording: Recording, order: Sequence[int]) -> Iterator[tuple[int | None, Any]]:
        """After each iteration, what the loop would return, or `MISSING` if it would fail.

        With each comes the frame that it was picked from, or None if it is not one iteration's.
        """
        loop, accumulator = _ReplayedLoop(recording, order, self), self.accumulator
        total, last = None if accumulator is None else accumulator.initialize(), None
        for position in range(len(order)):
            if loop.advance():
                loop.verdict, last = recording["frames"][order[position]]["verdict"], position
                total = None if accumulator is None else accumulator._add(total, loop)
            source, result = last, loop.initial if last is None else loop.output
            try:
                if accumulator is not None:
                    accumulator._require_result(total)
                    source = None if last is None else accumulator._source_iteration(total, last)
                    result = accumulator._result(total, result)
            except LoopwrightError:
                source, result = None, MISSING
            yield None if source is None else order[source], MISSING if self._are_samples and last is None else result

    def stop(self, recording: Recording, order: Sequence[int]) -> Stop:
        """Where `until` ends the loop."""
        loop = _ReplayedLoop(recording, order, self)
        work = self._test(loop, len(order))
        try:
            work.send(None)
            problem = "it waits for something outside the loop"
        except StopIteration as ended:
            return Stop(loop.iteration, ended.value, loop.calls)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        work.close()
        return Stop(loop.iteration - 1, False, loop.calls, problem)

    async def _test(self, loop: _ReplayedLoop, length: int) -> bool:
        rules, until = self._rules, self._rules.until
        memory = None if until is None else until.initialize()
        while loop.iteration != rules.bound:
            if loop.iteration == length:
                return False
            if loop.advance() and until is not None and rules.tests_until:
                if rules.judges_first:
                    await until._judge(memory, loop)
                until.observe(memory, loop)
                if await until.holds(memory, loop):
                    break
        return True


class _ReplayedLoop(Loop):
    def __init__(self, recording: Recording, order: Sequence[int], replay: Replay) -> None:
        super().__init__(recording["name"], recording["initial"])
        self._recording, self._order, self._replay, self._before = recording, order, replay, False
        self.accelerated = recording["accelerated"]
        self._frame: dict[str, Any] = {}
        self.calls: list[tuple[int, dict[str, Any]]] = []

    def advance(self) -> bool:
        """Go on to the next iteration, and say whether it succeeded."""
        frame = self._frame = self._recording["frames"][self._order[self.iteration]]
        self.iteration += 1
        if succeeded := "output" in frame:
            self.input, self.output, self.params = frame["input"], frame["output"], frame["params"]
        return succeeded

    def _frames_so_far(self) -> list[dict[str, Any]]:
        return [self._recording["frames"][index] for index in self._order[: self.iteration]]

    @property
    def accumulated(self) -> Any:
        *_, (_, result) = self._replay.results(self._recording, self._order[: self.iteration])
        return None if result is MISSING else result

    @property
    def elapsed(self) -> float:
        return float(sum(frame["seconds"] for frame in self._frames_so_far()))

    @property
    def usage(self) -> Usage:
        return _total([*(frame["usage"] for frame in self._frames_so_far()), *(spent for _, spent in self.calls)])

    @property
    def state(self) -> Mapping[str, Any]:
        return {**self._recording["state"], **self._frame["state"]}

    async def call(self, agent: Any, value: Any = None) -> Any:
        if (recorded := self._frame["calls"].get(_call_key(value))) is None:
            raise LookupError(f"it makes a call after iteration {self.iteration} that the recorded loop did not make")
        self.calls.append((self.iteration - 1, recorded[1]))
        return recorded[0]

    async def decide(self, choose: Callable[[], Any], *, key: str | None = None) -> Any:
        return await maybe_await(choose())


def _call_key(value: Any) -> str:
    """A judge's call is known by its request and its model, so that its reply can be read by another threshold."""
    model = getattr(value, "choice", None)
    return fingerprint((getattr(value, "request", value), getattr(model, "identity", model)))


def _packed(usage: Usage) -> dict[str, Any]:
    return dataclasses.replace(usage, by_agent={}, by_model={})._pack()


def _total(packed: Sequence[Mapping[str, Any]]) -> Usage:
    return sum(map(Usage._unpack, packed), NO_USAGE)
