"""The `over` option: what may stand for the items of a loop or a map."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator, ValidationInfo

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.definitions.fields import computed, is_async
from loopwright.core.runtime import engine
from loopwright.core.values.copying import MISSING, copy_value
from loopwright.core.values.tables import is_a, is_table


class ReadOnce:
    """An iterator in a definition. A second execution would find it empty and pass for a success, so it is refused."""

    def __init__(self, iterator: Any) -> None:
        self._unused = [iterator]
        self._rehearsed: list[tuple[Any, Exception | None]] = []
        """The items that a rehearsal has read, and any error that ended them."""

    def take(self, *, is_rehearsal: bool) -> Any:
        if not self._unused:
            raise LoopwrightError(
                "`over` is an iterator that was already read. Give a list, or a function that returns a new iterator"
            )
        source = self._unused[0] if is_rehearsal else self._unused.pop()
        return self._again(source, keep=is_rehearsal) if is_rehearsal or self._rehearsed else source

    async def _again(self, source: Any, *, keep: bool) -> AsyncIterator[Any]:
        for position in itertools.count():
            if position < len(self._rehearsed):
                item, error = self._rehearsed[position]
            else:
                try:
                    with engine.CancelScope(shield=keep):  # a generator that is cancelled would seem to have ended
                        is_async = isinstance(source, AsyncIterator)
                        item, error = await anext(source, MISSING) if is_async else next(source, MISSING), None
                except Exception as raised:
                    item, error = MISSING, raised
                if keep:
                    self._rehearsed.append((item if item is MISSING else copy_value(item), error))
            if error is not None:
                raise error
            if item is MISSING:
                return
            yield item


def _checked(value: Any, info: ValidationInfo) -> Any:
    if value is None or isinstance(value, ReadOnce):
        return value
    if isinstance(value, str) or (callable(value) and not isinstance(value, Iterable)):
        value = computed(value, info)
        if is_async(value):
            raise ValueError("an async function cannot give the items: make it an async generator, or an earlier step")
        if not isinstance(value, Iterable) or isinstance(value, str):
            return value
    if problem := why_not_items(value):
        raise ValueError(problem)
    return ReadOnce(value) if isinstance(value, Iterator | AsyncIterator) else value


def why_not_items(value: Any) -> str | None:
    """What keeps `value` from being gone through, if anything does."""
    if isinstance(value, str | bytes | bytearray):
        return "the items are text, which would be taken a character at a time: split it into a list first"
    if isinstance(value, Mapping):
        return "the items are a dict: choose its .keys(), .values() or .items(), or the key that holds the list"
    if isinstance(value, BaseModel) and type(value).__iter__ is BaseModel.__iter__:
        return f"the items are a {type(value).__name__}: choose the field that holds the list, as in `over: input.rows`"
    if is_a(value, "polars", "LazyFrame"):
        return "the items are a LazyFrame, which holds no rows yet: call its collect()"
    if not (isinstance(value, Iterable | AsyncIterable) or is_table(value)):
        return f"the items must be a list or another iterable, not {'None' if value is None else type(value).__name__}"
    return None


Over = Annotated[Any, PlainValidator(_checked)]
"""An iterable, an async iterable, an expression, or a function (of nothing, or of the input) that gives one."""
