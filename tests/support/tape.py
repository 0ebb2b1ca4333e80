"""Cutting a stored run off at any record, and a clock that makes timeouts and races instant and exact."""

import asyncio
import math
import os
import selectors
from unittest import mock

import anyio
import pytest

from loopwright.core.loops import notes as loop_samples
from loopwright.core.runtime import engine, threads
from loopwright.store import PostgresStore, SqliteStore
from loopwright.store.locations import is_url


class _VirtualTime(asyncio.SelectorEventLoop):
    """Jumps to the next timer when every task waits, unless one waits for a thread."""

    def __init__(self):
        self.now, self.threads = 0.0, 0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                if loop.threads:
                    return super().select(0.001 if timeout else timeout)
                assert timeout is not None, "every task waits for ever"
                loop.now += timeout
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


def run_in_virtual_time(work, *args):
    def in_thread(*args, real=engine.in_thread, **options):
        return _in_no_time(real(*args, **options))

    # Notes for reports go by the real clock, which would make the number of records differ from run to run.
    with (
        mock.patch.object(loop_samples, "_PERIOD", math.inf),
        mock.patch.object(engine, "in_thread", in_thread),
        mock.patch.object(threads, "_STREAK", math.inf),  # the clock does not know of waits for a borrowed thread
    ):
        return anyio.run(work, *args, backend_options={"loop_factory": _VirtualTime})


async def _in_no_time(awaitable):
    loop = asyncio.get_running_loop()
    loop.threads += 1
    try:
        return await awaitable
    finally:
        loop.threads -= 1


class _Taping:
    """The real store, which also keeps each change on a `tape`. `on_change` is called after each."""

    def __init__(self, location, **options):
        super().__init__(location, **options)
        self.tape = []
        self.on_change = lambda: None

    async def remember(self, key, data):
        await _in_no_time(super().remember(key, data))

    async def create(self, run_id, name, details, records):
        records = list(records)
        self.tape = [("create", name, details, records)]
        return _TapedLog(self, await _in_no_time(super().create(run_id, name, details, records)))

    async def claim(self, run_id):
        return _TapedLog(self, await _in_no_time(super().claim(run_id)))

    async def crash_after(self, run_id, tape, *, keep=lambda record: True):
        """Leave the run as a process would have that died with just these changes committed."""
        self.delete(run_id)
        log = await self.create(run_id, *tape[0][1:])
        for method, args, options in tape[1:]:
            if method != "put" or keep(args[0]):
                getattr(log, method)(*args, **options)
        await log.commit()
        log.close()


class TapedStore(_Taping, SqliteStore):
    def __init__(self, path, **options):
        super().__init__(path, synchronous="OFF", **options)


class _TapedPostgres(_Taping, PostgresStore):
    pass


def taped_store(location):
    return (_TapedPostgres if is_url(location) else TapedStore)(location)


def on_both_stores(seeds):
    """Sets `seed` and `location`. PostgreSQL is slower, so it gets every fourth seed unless others are asked for."""
    fewer = seeds if "LOOPWRIGHT_TEST_SEEDS" in os.environ else seeds[1::4]
    cases = [*((seed, "sqlite") for seed in seeds), *((seed, "postgres") for seed in fewer)]
    return pytest.mark.parametrize(("seed", "location"), cases, indirect=["location"])


class _TapedLog:
    def __init__(self, store, log):
        self._store, self._log = store, log

    def __getattr__(self, name):
        method = getattr(self._log, name)
        if name not in ("put", "drop", "update"):
            return method

        def change(*args, **options):
            method(*args, **options)
            self._store.tape.append((name, args, options))
            self._store.on_change()

        return change

    async def commit(self, *, share=False):
        await _in_no_time(self._log.commit(share=share))

    async def mail(self):
        return await _in_no_time(self._log.mail())
