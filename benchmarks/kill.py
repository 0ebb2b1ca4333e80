"""Kill real processes at random moments of a stored run, resume it, and count what went wrong.

Steps report to this process through a pipe, so the evidence does not rest on the store. Each report names the steps
whose outputs the step was given. Those had finished, and so must never start again. Nor may any step that the store
had recorded, and a payment is made exactly once.
"""

import argparse
import dataclasses
import multiprocessing
import random
import sys
import tempfile
import time
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

from loopwright import FunctionAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent, Usage
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed
from loopwright.store import SqliteStore

PROCESSES = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
PATIENCE = 120


def sources(value):
    if isinstance(value, dict) and "by" in value:
        return [value["by"]]
    return [path for item in (value.values() if isinstance(value, dict) else value or ()) for path in sources(item)]


def output_of(path, *seen):
    return {"by": path, "n": zlib.crc32(repr((path, seen)).encode())}


def pay(value, ctx):
    ctx.deps(("paid", ctx.path, sources(value)))
    return output_of(ctx.path)


async def work(value, ctx):
    ctx.deps(("ran", ctx.path, sources(value)))
    output = output_of(ctx.path, value, ctx.state["trail"])
    ctx.state.append("trail", output["n"])
    ctx.add_usage(Usage(input_tokens=output["n"] % 100))
    return output


async def fragile(value, ctx):
    if value["n"] % 3 == 0:
        raise ValueError(f"cannot take {value['n']}")
    return await work(value, ctx)


def workflow(interval):
    def step(name, call=work, **options):
        return FunctionAgent(call, name=name, **options)

    items = "[{'by': input.by, 'n': input.n}, {'by': input.by, 'n': input.n + 1}, {'by': input.by, 'n': input.n + 2}]"
    branches = [
        MapAgent(SequentialAgent([step("fetch"), step("parse", fragile)]), over=items, continue_on_error=True),
        LoopAgent(
            step("polish"), until=[lambda loop: loop.output["n"] % 4 == 0, Fixed(4)], checkpoint_interval=interval
        ),
        SequentialAgent([step("quote", fragile, retry=1, fallback=step("guess")), step("pay", pay, repeatable=False)]),
    ]
    body = SequentialAgent([step("plan", output_key="plan"), ParallelAgent(branches), step("merge")])
    rounds = LoopAgent(body, name="rounds", until=Fixed(5), accumulator=Collect(), checkpoint_interval=interval)
    return SequentialAgent([rounds, step("publish")], name="top")


def essence(result):
    return dataclasses.replace(result, run_id="", elapsed=0.0)


def sit(path, run_id, interval, compact, paid, pipe):
    """Start or resume a run. A payment that was cut off is settled from the reports, as if from a ledger."""
    agent = workflow(interval)
    with SqliteStore(path, compact=compact) as store:
        if paid is None:
            result = agent.run_sync(None, state={"trail": []}, store=store, run_id=run_id, deps=pipe.send)
        else:
            pipe.send(("resuming", run_id, []))
            result = agent.resume_sync(run_id, store=store, deps=pipe.send)
        while result.pending:
            answers = {p.id: {"output": output_of(p.path)} if p.path in paid else True for p in result.pending}
            result = agent.resume_sync(run_id, store=store, deps=pipe.send, answers=answers)
    pipe.send(("result", essence(result), []))


def watch(arguments, reports_before_kill, delay):
    """Run `sit` in a process, and kill it `delay` seconds after that many reports. Return all that it reported."""
    reader, writer = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=sit, args=(*arguments, writer))
    process.start()
    writer.close()
    reports = []
    with reader, suppress(EOFError, OSError):
        while reader.poll(PATIENCE):
            reports.append(reader.recv())
            if len(reports) == reports_before_kill:
                time.sleep(delay)
                process.kill()
    process.kill()
    process.join()
    return reports


def trial(path, run_id, dice, expected, steps, tally, kills):
    """Take one run to its end, through several kills."""
    options = dice.choice([(None, False), (1, False), (2, False), (1, True), (2, True)])
    finished, payments, paid = set(), Counter(), None
    while True:
        moment = dice.choice([1, dice.randint(1, steps), dice.randint(1, steps // 4)]) if tally["kills"] < kills else 0
        reports = watch((path, run_id, *options, paid), moment, dice.uniform(0, 0.003))
        for event, step, given in reports:
            if event in ("ran", "paid"):
                tally["finished steps repeated"] += step in finished or step in payments
                finished.update(given)
                payments.update([step] * (event == "paid"))
        if reports and reports[-1][0] == "result":
            tally["runs"] += 1
            tally["wrong results"] += reports[-1][1] != expected or len(payments) != 5
            return
        if not moment or len(reports) < moment:
            sys.exit(f"run {run_id} failed or hung without being killed")
        with SqliteStore(path) as store:
            tally["kills"] += store.info(run_id).status != "completed"
            finished.update(
                r.address.replace("/@fork", "").replace("/@fallback", "")
                for r in store.records(run_id)
                if r.kind == "done"
            )
        paid = set(payments)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=1000, help="how many kills must land before a run's end")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dice, reports, started = random.Random(options.seed), [], time.monotonic()
    expected = essence(workflow(None).run_sync(None, state={"trail": []}, deps=reports.append))
    tally = Counter({"kills": 0, "runs": 0, "wrong results": 0, "finished steps repeated": 0})
    with tempfile.TemporaryDirectory() as folder:
        while tally["kills"] < options.kills:
            trial(Path(folder, "runs.db"), str(tally["runs"]), dice, expected, len(reports), tally, options.kills)
    print(", ".join(f"{count:,} {what}" for what, count in tally.items()), f"({time.monotonic() - started:.0f} s)")
    return 1 if tally["wrong results"] or tally["finished steps repeated"] else 0


if __name__ == "__main__":
    sys.exit(main())
