"""The `cache` option: a leaf's outcome, keyed by its definition, its input and the state that it read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.interrupts import Fatal
from loopwright.core.journal.store import Store, off_loop
from loopwright.core.state.layers import Layer
from loopwright.core.state.view import State
from loopwright.core.values.cache_digest import CodeDigest, format_1_digest
from loopwright.core.values.copying import MISSING, Log, UncopyableValue, copy_value
from loopwright.core.values.fingerprint import strict_fingerprint

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call


class Key(NamedTuple):
    """The part of a key that is known before the leaf runs, and what it was made from."""

    digest: str
    parts: tuple[Any, ...]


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


def _entry_key(key: str, reads: list[list[str]], state: Layer, digest: Callable[[Any], str]) -> str:
    def look(how: str, name: str) -> Any:
        if how == "keys":
            return list(state)
        if how == "kind":
            return list if state.kind(name) is Log else state.kind(name)
        return () if (value := state.read(name)) is MISSING else (list(value) if type(value) is Log else value,)

    return digest((key, reads, [look(how, name) for how, name in reads]))


def key_of(ctx: Call, value: Any) -> Key | None:
    """A call's key, or None if the input hides its content."""
    parts = ctx._plan.agent._cache_key(value, ctx)
    try:
        copy_value(parts[-1])  # the input: an open file or a generator is known only by an id, which gets reused
    except UncopyableValue:
        return None
    # Samples of one input must differ, so each has an entry of its own.
    samples = [loop.iteration for loop in ctx._scope.enclosing_loops() if loop._is_independent or loop._holds_a_vote]
    parts = (*parts, samples) if samples else parts
    parts = (*parts, subrun._repeat) if (subrun := ctx._enclosing_subrun()) and subrun._repeat else parts
    current = tuple(part.by_format[2] if type(part) is CodeDigest else part for part in parts)
    return Key(strict_fingerprint(current), parts)


async def recall(ctx: Call, key: Key) -> dict[str, Any] | None:
    """The cached outcome. On a miss, start noting what the leaf reads."""
    outcome = await _find(ctx, key.digest, strict_fingerprint)
    if outcome is None and ctx._scope.run.journal is not None:
        parts = tuple(part.by_format[1] if type(part) is CodeDigest else part for part in key.parts)
        outcome = await _find(ctx, format_1_digest(parts), format_1_digest)
    if outcome is None:
        ctx._state = State(_Reads(ctx._scope.state))
    return outcome


async def _find(ctx: Call, key: str, digest: Callable[[Any], str]) -> dict[str, Any] | None:
    for reads in await _get(ctx, key) or ():
        if (outcome := await _get(ctx, _entry_key(key, reads, ctx._scope.state, digest))) is not None:
            return outcome  # type: ignore[no-any-return]
    return None


async def remember(ctx: Call, key: Key, outcome: dict[str, Any]) -> None:
    """Cache an outcome, unless it may depend on the loop, which is not in the key."""
    if ctx._read_loop or ctx._exit is not None:
        return
    assert ctx._state is not None and isinstance(ctx._state._base, _Reads)
    reads = [list(read) for read in sorted(ctx._state._base.seen)]
    await _put(ctx, _entry_key(key.digest, reads, ctx._scope.state, strict_fingerprint), outcome)
    if reads not in (known := await _get(ctx, key.digest) or []):
        await _put(ctx, key.digest, [reads, *known])


async def _get(ctx: Call, key: str) -> Any:
    run = ctx._scope.run
    if run.journal is None:
        return copy_value(run.cache.get(key))
    try:
        return await off_loop(run.journal.store, _stored, run.journal.store, key)
    except LoopwrightError as error:
        raise Fatal(ctx.path, error) from None


def _stored(store: Store, key: str) -> Any:
    data = store.recall(key)
    try:
        return None if data is None else store.decode(data)
    except LoopwrightError:
        return None  # its class has changed since, which makes it a miss


async def _put(ctx: Call, key: str, value: Any) -> None:
    run = ctx._scope.run
    if run.journal is None:
        run.cache[key] = copy_value(value)
        return
    try:
        await run.journal.store.remember(key, run.journal.encode(ctx, value))
    except LoopwrightError as error:
        raise Fatal(ctx.path, error) from None
