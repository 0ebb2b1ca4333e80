"""The items that a loop or a map goes `over`."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sized
from typing import Any

from loopwright.core.base.errors import WorkflowChanged
from loopwright.core.base.interrupts import Fatal
from loopwright.core.definitions.over import ReadOnce, why_not_items
from loopwright.core.execution.call import Call
from loopwright.core.execution.leaves import reading_outside
from loopwright.core.expressions.templates import expression
from loopwright.core.journal.addresses import FORK, ITEMS, OVER
from loopwright.core.journal.format_1_names import names_in
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.records import FAILURES
from loopwright.core.runtime import engine
from loopwright.core.values import format_1_digests
from loopwright.core.values.copying import MISSING, copy_value
from loopwright.core.values.fingerprint import fingerprint
from loopwright.core.values.tables import Rows, is_table


def changed_item(ctx: Call, index: int) -> Fatal:
    """The error for data that is not what a resumed run had worked on."""
    problem = f"the data differs from what this run worked on, at or before index {index}"
    return Fatal(ctx.path, WorkflowChanged(f"{problem}. Restore it, or fork the run from before that item"))


class Items:
    """One reading of `over`. Each item is the reader's own copy."""

    def __init__(self, source: Any, ctx: Call, *, closes: bool = False) -> None:
        if problem := why_not_items(source):
            raise TypeError(problem)
        if isinstance(source, set | frozenset):  # a set's order differs between processes, and resuming needs one
            source = _in_order(source)
        elif is_table(source):  # left to itself, it gives its columns
            source = Rows(source)
        self.size = len(source) if isinstance(source, Sized) else None
        self.is_in_memory = type(source) in (list, tuple, range)
        """Whether reading it runs no code of a user's."""
        self.taken = 0
        self._ctx = ctx
        self._is_async = isinstance(source, AsyncIterable)
        self._iterator: Any = aiter(source) if self._is_async else iter(source)
        self._closes = closes or self._iterator is not source
        self._ahead: collections.deque[tuple[Any, Exception | None]] | None = None
        self._ended = False

    @classmethod
    def of(cls, over: Any, input: Any, ctx: Call) -> Items:
        """Start reading what the field `over` stands for."""
        with reading_outside(ctx, OVER):
            if isinstance(over, ReadOnce):
                source = over.take(is_rehearsal=(is_rehearsal := ctx._scope.run.rehearsal is not None))
                return cls(source, ctx, closes=is_rehearsal or bool(over._rehearsed))
            if callable(over) and not isinstance(over, Iterable):
                read = functools.partial(over, input) if _takes_input(over) else over
                source = ctx._scope.run.executor.items(ctx, read)
                return cls(source, ctx, closes=source is not input)
            source = input if over is None else expression(over)(ctx._names(input)) if isinstance(over, str) else over
            return cls(list(source) if isinstance(source, list) else source, ctx)  # a list in the state may yet grow

    async def read_all(self) -> list[Any]:
        async with self.reading(0):
            with reading_outside(self._ctx, f"{OVER}0"):
                return await self._take(None) if self._is_async else [copy_value(item) for item in self._iterator]

    async def take(self, count: int) -> list[Any]:
        """The next `count` items, or fewer at the end."""
        if self._ctx._scope.run.journal is None:
            return await self._take(count)
        with reading_outside(self._ctx, f"{OVER}{self.taken}"):
            return await self._take(count)

    async def _take(self, count: int | None) -> list[Any]:
        items: list[Any] = []
        while len(items) != count and not self._ended:
            item = await (self.read_one(threaded=False) if self._ahead is None else self._take_read_ahead())
            if item is MISSING:
                self._ended = True
            else:
                items.append(item)
        self.taken += len(items)
        return items

    @contextlib.asynccontextmanager
    async def reading(self, ahead: int) -> AsyncIterator[None]:
        """Within the block, keep up to `ahead` items ready. Afterwards, close a generator that was opened here."""
        try:
            if not ahead or self._ctx._scope.run.rehearsal is not None:
                yield
                return
            self._ahead, self._room, self._ready = collections.deque(), engine.Semaphore(ahead), engine.Semaphore(0)
            async with engine.alongside(self._read_ahead):
                yield
        finally:
            if self._closes and inspect.isasyncgen(self._iterator):
                with engine.CancelScope(shield=True):
                    await self._iterator.aclose()
            elif self._closes and inspect.isgenerator(self._iterator) and not self._iterator.gi_running:
                self._iterator.close()

    async def read_one(self, *, threaded: bool) -> Any:
        """A copy of the next item, or `MISSING` at the end."""
        if self._is_async:
            item = await anext(self._iterator, MISSING)
        else:
            item = await engine.in_thread(next, self._iterator, MISSING) if threaded else next(self._iterator, MISSING)
        return item if item is MISSING else copy_value(item)

    async def _read_ahead(self) -> None:
        assert self._ahead is not None
        item = None
        while item is not MISSING:
            await self._room.acquire()
            try:
                item = await self.read_one(threaded=True)
                self._ahead.append((item, None))
            except Exception as error:  # raised when the loop gets this far
                item = MISSING
                self._ahead.append((item, error))
            self._ready.release()

    async def _take_read_ahead(self) -> Any:
        assert self._ahead is not None
        await self._ready.acquire()
        self._room.release()
        item, error = self._ahead.popleft()
        if error is not None:
            raise error
        return item


async def read_checked(ctx: Call, over: Any, input: Any) -> list[Any]:
    """All the items that `over` stands for, checked against those that the run worked on before it resumed."""
    items = await Items.of(over, input, ctx).read_all()
    _require_same_items(ctx, items)
    return items


def _require_same_items(ctx: Call, items: list[Any]) -> None:
    if (journal := ctx._scope.run.journal) is None:
        return
    mark = ctx._numbered(f"/{ITEMS}")
    digests = [fingerprint(item) for item in items]
    entry = journal.read(ctx, mark)
    old_names = names_in(journal.log)
    for index, (stored, item) in enumerate(zip(entry.value if entry else (), items, strict=False)):
        if stored != digests[index] and format_1_digests.matches(stored, item, old_names):
            digests[index] = stored
    if entry is None or entry.value != digests:
        for index, digest in enumerate(entry.value if entry else ()):
            if digests[index : index + 1] != [digest] and _was_worked_on(ctx, journal, index):
                raise changed_item(ctx, index)
        journal.write(ctx, mark, "items", digests)


def _was_worked_on(ctx: Call, journal: Journal, index: int) -> bool:
    if not ctx._plan.is_user_composite:
        return journal.has(ctx, f"/{FORK}/{index}")
    # A user's composite may have used any item in any of its calls.
    return any(record.kind in ("done", *FAILURES) for record in journal.log.beneath(ctx._address))


def _takes_input(function: Any) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return True  # some built-ins, such as `range`, do not say
    return any(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)


def _in_order(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)
