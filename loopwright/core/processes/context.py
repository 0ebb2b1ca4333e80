"""`ctx` in a worker process. It asks the run for what the step reads, so nothing else is copied."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NoReturn

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import Usage
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.processes.channel import Channel
from loopwright.core.processes.pickling import Packer
from loopwright.core.state.layers import Layer
from loopwright.core.state.view import State
from loopwright.core.values.copying import MISSING


class CallEnded(UsageError):
    """A thread that a step left behind has used its `ctx`."""


class Caller:
    """The run that made the current call. Any of the step's threads may ask it."""

    def __init__(self, channel: Channel, packer: Packer) -> None:
        self.packer = packer
        self._channel: Channel | None = channel
        self._turn = threading.Lock()

    def ask(self, method: str, *arguments: Any) -> Any:
        """What that method of the run's `Host` gives."""
        parcel = self.packer.pack(arguments, "what the step gave to ctx or to a span")
        with self._turn:
            if self._channel is None:
                raise CallEnded("this step has returned, so its ctx is of no more use: wait for its threads first")
            self._channel.send("asks", (method, parcel))
            kind, content = self._channel.receive()
        if kind == "raised":
            raise self.packer.unpack_error(*content)
        return self.packer.unpack(content)

    def hang_up(self, kind: str, content: Any) -> None:
        with self._turn:
            channel, self._channel = self._channel, None
            assert channel is not None
            channel.send(kind, content)


class _RemoteState(Layer):
    __slots__ = ("_caller", "_keys", "_kinds", "_values")

    def __init__(self, caller: Caller) -> None:
        super().__init__()
        self._caller = caller
        self._values: dict[str, Any] = {}
        self._kinds: dict[str, type | None] = {}
        self._keys: list[str] | None = None

    def read(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = next(iter(self._caller.ask("state_value", key)), MISSING)
        return self._values[key]

    def kind(self, key: str) -> type | None:
        if key not in self._kinds:
            self._kinds[key] = self._caller.ask("state_kind", key)
        return self._kinds[key]

    def __iter__(self) -> Iterator[str]:
        if self._keys is None:
            self._keys = self._caller.ask("state_keys")
        return iter(self._keys)


class _RemoteLoop:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self.name = caller.ask("loop_member", "name")

    def __getattr__(self, name: str) -> Any:
        return self._caller.ask("loop_member", name)

    def __reduce__(self) -> NoReturn:
        raise TypeError("ctx.loop lasts only as long as the call")


def _fetched(name: str) -> Any:
    return cached_property(lambda self: self._caller.ask("context_member", name))


def _refused(name: str, cure: str) -> Any:
    def refuse(self: Any) -> NoReturn:
        raise UsageError(f"ctx.{name} is not available in a step with process=True: {cure}")

    return property(refuse)


_COMPOSE = "a leaf cannot call other agents, so compose them around this step"


class WorkerContext(Context[Any]):
    """Stands for the step's `Context`, and has none of a `Call`'s insides."""

    deps, path, run_id, idempotency_key = map(_fetched, ("deps", "path", "run_id", "idempotency_key"))
    call, gather, iterate = (_refused(name, _COMPOSE) for name in ("call", "gather", "iterate"))
    items = _refused("items", "put the step in a MapAgent")
    wait = _refused("wait", "put a WaitAgent beside the step")
    records = _refused("records", "keep the value in ctx.state")
    get_partial = _refused("get_partial", _COMPOSE)
    set_partial = _refused("set_partial", "an interrupted worker is ended, so split the work into a loop's iterations")

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._state = State(_RemoteState(caller))

    @cached_property
    def loop(self) -> Any:
        return _RemoteLoop(self._caller)

    def exit_loop(self, name: str | None = None) -> None:
        self._caller.ask("context_call", "exit_loop", {"name": name})

    def add_usage(self, usage: Usage) -> None:
        self._caller.ask("context_call", "add_usage", {"usage": usage})

    def report(self, *, stage: str | None = None, metric: float | None = None) -> None:
        self._caller.ask("context_call", "report", {"stage": stage, "metric": metric})

    def evaluate(self, source: str, input: Any = None) -> Any:
        return self._caller.ask("context_call", "evaluate", {"source": source, "input": input})

    def render(self, template: Any, input: Any = None) -> Any:
        return self._caller.ask("context_call", "render", {"template": template, "input": input})

    async def decide(self, choose: Callable[[], Any], *, key: str | None = None) -> Any:
        return await maybe_await(choose())  # as in any leaf, whose whole outcome is recorded

    def __reduce__(self) -> NoReturn:
        raise TypeError("ctx lasts only as long as the call")

    def _writes(self) -> Iterator[tuple[str, str, Any]]:
        """Each key that the step has changed, how, and the value or the new items."""
        self.state._land(changes := Layer(Layer()))
        for key, value in changes.written.items():
            yield (key, "deleted", None) if value is MISSING else (key, "set", value)
        for key, items in changes.appended.items():
            yield key, "appended", list(items)
