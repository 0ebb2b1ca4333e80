"""Four processes wake runs on one PostgreSQL, while they are killed at random and the database crashes and restarts.

Each run takes signals, sleeps and asks for approvals. Steps note their starts in a file, so the evidence does not rest
on the store. A step had finished if the store held its record, or if a later step was given its output.

    python -m benchmarks.kill_wakers --kills 1000 --restarts 8
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import sys
import tempfile
import time
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio

from loopwright import (
    Approval,
    FunctionAgent,
    InvalidAnswer,
    LoopAgent,
    ParallelAgent,
    RunConflict,
    SequentialAgent,
    StoreError,
    WaitAgent,
    wake,
)
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed
from loopwright.store import PostgresStore
from tests.support.postgres import Postgres

WAKERS, RUNS_AT_ONCE, ROUNDS, LEASE, PATIENCE = 4, 24, 4, 2.0, 120
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # it warns of every try to reach a database that is down


def output_of(run, path, *given):
    return {"by": path, "n": zlib.crc32(repr((run, path, [each["n"] for each in given])).encode())}


async def work(value, ctx):
    store, notes = ctx.deps
    given = [value] if "n" in value else list(value.values())
    was_recorded = False
    with suppress(StoreError):
        record = await anyio.to_thread.run_sync(store.record, ctx.run_id, ctx.path)
        was_recorded = record is not None and record.kind == "done"
    start = [ctx.run_id, ctx.path, [each["by"] for each in given], was_recorded]
    os.write(notes, json.dumps(start).encode() + b"\n")
    await anyio.sleep(random.uniform(0, 0.02))
    return output_of(ctx.run_id, ctx.path, *given)


def workflow():
    def step(name, **options):
        return FunctionAgent(work, name=name, **options)

    later = SequentialAgent([WaitAgent("10ms"), step("check")], name="later")
    body = [
        WaitAgent("1h", signal="item"),
        step("take"),
        ParallelAgent([step("price"), later], name="both"),
        step("pay", needs_approval=Approval(expires="1h")),
    ]
    return LoopAgent(SequentialAgent(body), until=Fixed(ROUNDS), accumulator=Collect(), name="order")


def item(run, number):
    return output_of(run, f"signal {number}")


def expected(run):
    outputs = []
    for number in range(ROUNDS):
        taken = output_of(run, f"order/{number}/take", item(run, number))
        both = [output_of(run, f"order/{number}/both/{name}", taken) for name in ("price", "later/check")]
        outputs.append(output_of(run, f"order/{number}/pay", *both))
    return outputs


def keep_waking(url, notes):
    async def main():
        agent, file = workflow(), os.open(notes, os.O_WRONLY | os.O_APPEND)
        with PostgresStore(url, lease=LEASE) as store:
            while True:
                with suppress(StoreError):
                    await wake([agent], store=store, deps=(store, file), concurrency=4)
                await anyio.sleep(0.02)

    with suppress(StoreError):  # the database was down at its start, and it will be replaced
        anyio.run(main)


class Customers:
    """Starts runs and sends their mail, each signal more than once, as webhooks do."""

    def __init__(self, store, rng):
        self.store, self.rng, self.agent = store, rng, workflow()
        self.sent, self.ended = {}, {}

    def act(self, *, may_start):
        if may_start and len(self.sent) < RUNS_AT_ONCE:
            run = self.agent.run_sync(store=self.store).run_id
            self.sent[run] = 0
        for run in self.rng.sample(sorted(self.sent), min(4, len(self.sent))):
            if (status := self.store.info(run).status) not in ("paused", "running", "crashed"):
                self.ended[run] = status
                del self.sent[run]
                continue
            number = min(self.sent[run], ROUNDS - 1)
            for repeated in {number, self.rng.randint(0, number)}:
                self.store.signal(run, "item", item(run, repeated), key=str(repeated))
            self.sent[run] = number + 1
            for question in self.store.pending(run):
                with suppress(InvalidAnswer, RunConflict):  # it was answered before
                    self.store.answer(run, question.id, True)


def repeats(notes):
    """How many starts there were, how many were second starts, and how many of those were of a finished step."""
    finished, starts, repeated = set(), Counter(), 0
    for run, path, given, was_recorded in map(json.loads, Path(notes).read_text().splitlines()):
        repeated += was_recorded or (run, path) in finished
        finished.update((run, source) for source in given)
        starts[run, path] += 1
    return starts.total(), starts.total() - len(starts), repeated


def trial(kills, restarts, seed):
    rng, processes = random.Random(seed), multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["loopwright.store.postgres.store", "psycopg_pool", "anyio._backends._asyncio"])
    restart_at = {kills * (number + 1) // (restarts + 1) for number in range(restarts)}
    with Postgres() as server, tempfile.NamedTemporaryFile() as notes, PostgresStore(url := server.url()) as store:

        def start():
            (waker := processes.Process(target=keep_waking, args=(url, notes.name), daemon=True)).start()
            return waker

        wakers, customers = [start() for _ in range(WAKERS)], Customers(store, rng)
        try:
            for kill in range(kills):
                customers.act(may_start=True)
                time.sleep(rng.uniform(0, 0.15))
                if kill in restart_at:
                    server.restart()
                wakers[victim := rng.randrange(WAKERS)].kill()
                wakers[victim].join()
                wakers[victim] = start()
            deadline = time.monotonic() + PATIENCE
            while customers.sent and time.monotonic() < deadline:
                customers.act(may_start=False)
                time.sleep(0.02)
        finally:
            for waker in wakers:
                waker.kill()
                waker.join()
        done = [run for run, status in customers.ended.items() if status == "completed"]
        starts, restarted, repeated = repeats(notes.name)
        wrong = sum(customers.agent.resume_sync(run, store=store).output != expected(run) for run in done)
        lost = [store.info(run) for run in {*customers.sent, *customers.ended} - {*done}]
    print(
        f"{kills:,} kills, {len(restart_at)} restarts of the database, {len(done) + len(lost):,} runs, "
        f"{ROUNDS * len(done):,} signals, {starts:,} starts of steps ({restarted:,} after being cut off): "
        f"{len(lost)} runs lost, {wrong} wrong results, {repeated} finished steps repeated"
    )
    for run in lost:
        print(f"lost: {run.run_id} is {run.status}: {run.details.get('message')}")
    return bool(done) and not (lost or wrong or repeated)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--restarts", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(not trial(**vars(parser.parse_args())))
