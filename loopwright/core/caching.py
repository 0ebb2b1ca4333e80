"""The `cache` option: a leaf's outcome, keyed by its definition, its input and the state that it read."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from loopwright.core.errors import LoopwrightError
from loopwright.core.fingerprint import fingerprint, globals_of, held_by
from loopwright.core.layers import Layer
from loopwright.core.signals import Fatal
from loopwright.core.state import State
from loopwright.core.values import MISSING, Log, UncopyableValue, copy_value

if TYPE_CHECKING:
    from loopwright.core.context import Context


class CodeDigest:
    """A function's fingerprint, taken when an agent is built: before its calls can change what it refers to.

    Its module may not have run to the end by then. What is defined further down is added at the first use.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._early = fingerprint(function, ordered=True)
        self._known = set(self._reached())

    @functools.cached_property
    def value(self) -> tuple[str, str]:
        late = {name: value for name, value in self._reached().items() if name not in self._known}
        return self._early, fingerprint(sorted(late.items()), ordered=True)

    def _reached(self) -> dict[str, Any]:
        """The module's names that the function uses, also through its helpers and its decorators."""
        reached: dict[str, Any] = {}
        waiting, seen = [self._function], set()
        for value in waiting:
            if id(value) in seen or not callable(value):
                continue
            seen.add(id(value))
            waiting += [getattr(value, name) for name in {"func", "__func__", "__wrapped__"}.intersection(dir(value))]
            if isinstance(value, types.FunctionType):
                reached |= (named := globals_of(value))
                waiting += named.values()
                waiting += [held for cell in value.__closure__ or () for held in held_by(cell)]
        return reached


class _Reads(Layer):
    """The state, noting how a leaf looks at it."""

    __slots__ = ("seen",)

    def __init__(self, parent: Layer) -> None:
        super().__init__(parent)
        self.seen: set[tuple[str, str]] = set()

    def read(self, key: str) -> Any:
        self.seen.add(("value", key))
        return super().read(key)

    def kind(self, key: str) -> type | None:
        self.seen.add(("kind", key))
        return super().kind(key)

    def __iter__(self) -> Iterator[str]:
        self.seen.add(("keys", ""))
        return super().__iter__()


def _entry_key(key: str, reads: list[list[str]], state: Layer) -> str:
    def look(how: str, name: str) -> Any:
        if how == "keys":
            return list(state)
        if how == "kind":
            return list if state.kind(name) is Log else state.kind(name)
        return () if (value := state.read(name)) is MISSING else (list(value) if type(value) is Log else value,)

    return fingerprint((key, reads, [look(how, name) for how, name in reads]), ordered=True)


def key_of(ctx: Context, value: Any) -> str | None:
    """The part of the key that is known before the leaf runs, or None if the input hides its content."""
    parts = ctx._plan.agent._cache_key(value, ctx)
    try:
        copy_value(parts[-1])  # the input: an open file or a generator is known only by an id, which gets reused
    except UncopyableValue:
        return None
    return fingerprint(parts, ordered=True)


def recall(ctx: Context, key: str) -> dict[str, Any] | None:
    """The cached outcome. On a miss, start noting what the leaf reads."""
    for reads in _get(ctx, key) or ():
        if (outcome := _get(ctx, _entry_key(key, reads, ctx._scope.state))) is not None:
            return outcome  # type: ignore[no-any-return]
    ctx._state = State(_Reads(ctx._scope.state))
    return None


async def remember(ctx: Context, key: str, outcome: dict[str, Any]) -> None:
    """Cache an outcome, unless it may depend on the loop, which is not in the key."""
    if ctx._read_loop or ctx._exit is not None:
        return
    assert ctx._state is not None and isinstance(ctx._state._base, _Reads)
    reads = [list(read) for read in sorted(ctx._state._base.seen)]
    await _put(ctx, _entry_key(key, reads, ctx._scope.state), outcome)
    if reads not in (known := _get(ctx, key) or []):
        await _put(ctx, key, [reads, *known])


def _get(ctx: Context, key: str) -> Any:
    run = ctx._scope.run
    if run.journal is None:
        return copy_value(run.cache.get(key))
    try:
        data = run.journal.store.recall(key)
    except LoopwrightError as error:
        raise Fatal(ctx.path, error) from None
    try:
        return None if data is None else run.journal.store.decode(data)
    except LoopwrightError:
        return None  # its class has changed since, which makes it a miss


async def _put(ctx: Context, key: str, value: Any) -> None:
    run = ctx._scope.run
    if run.journal is None:
        run.cache[key] = copy_value(value)
        return
    try:
        await run.journal.store.remember(key, run.journal.encode(ctx, value))
    except LoopwrightError as error:
        raise Fatal(ctx.path, error) from None
