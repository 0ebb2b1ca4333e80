"""Measure what `Consensus` saves and loses, by running `SampleAgent` on answers that models really gave.

The file has a JSON object on each line, with the `gold` answer and `samples` of `[answer, tokens]`. It may be
compressed with xz. Some runs are also killed part-way, and must resume to the same stop.
"""

import argparse
import json
import logging
import lzma
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio

from loopwright import Context, Result, SampleAgent, Usage
from loopwright.accumulators import Vote
from loopwright.conditions import Consensus

CAP = 40


async def recorded(_: None, ctx: Context) -> object:
    """The next recorded answer, at its recorded cost."""
    samples, fatal = ctx.deps
    if ctx.loop.iteration == fatal:
        await anyio.sleep(0.2)  # so that the samples before it are on disk
        os.kill(os.getpid(), signal.SIGKILL)
    answer, tokens = samples[ctx.loop.iteration]
    ctx.add_usage(Usage(output_tokens=tokens))
    return {"answer": answer}


def voter(confidence: float | None, cap: int = CAP, concurrency: int = 1) -> SampleAgent:
    until = confidence and Consensus("answer", confidence=confidence)
    # A problem with no answer at all counts as wrong.
    options = {"accumulator": Vote("answer"), "fallback": lambda _: {"answer": None}}
    return SampleAgent(recorded, until=until, max_iterations=cap, concurrency=concurrency, **options)


RULES = {
    "After 1": voter(None, 1),
    f"After {CAP}": voter(None),
    "`Consensus()`": voter(0.95),
    "`Consensus(confidence=0.9)`": voter(0.9),
}


def shuffled(row: dict, seed: str) -> list:
    return random.Random(seed).sample(row["samples"], CAP)


async def measure(rows: list[dict], shuffles: int) -> None:
    print("| Stop | Accuracy | Samples | Tokens |\n|---|---|---|---|")
    for name, agent in RULES.items():
        right, samples, tokens = [], [], []
        for shuffle in range(shuffles):
            for number, row in enumerate(rows):
                drawn = shuffled(row, f"{shuffle}/{number}")
                result = await agent.run(None, deps=(drawn, None))
                right.append(result.output["answer"] == row["gold"])
                samples.append(result.iterations or agent.max_iterations)  # a failed vote reports none
                tokens.append(result.usage.output_tokens)
        means = map(statistics.fmean, (right, samples, tokens))
        print("| {} | {:.2%} | {:.2f} | {:,.0f} |".format(name, *means), flush=True)


def stop_of(result: Result) -> tuple:
    return result.output, result.iterations, result.stop_reason, result.evidence


def kill_and_resume(rows: list[dict], count: int) -> None:
    """Kill a process part-way through each of `count` contested votes, with four samples at a time."""
    killed = 0
    for number, row in enumerate(rows):
        drawn = shuffled(row, f"kill/{number}")
        unbroken = voter(0.95).run_sync(None, deps=(drawn, None))
        if killed == count:
            break
        if unbroken.iterations < 10:
            continue
        with tempfile.TemporaryDirectory() as folder:
            store, fatal = Path(folder, "runs.db"), random.Random(number).randrange(1, unbroken.iterations)
            child = subprocess.run([sys.executable, __file__, store, "--victim", json.dumps([drawn, fatal])])
            if child.returncode != -signal.SIGKILL:
                sys.exit(f"problem {number} was not killed")
            resumed = voter(0.95, concurrency=4).resume_sync("run", store=store, deps=(drawn, None))
        if stop_of(resumed) != stop_of(unbroken):
            sys.exit(f"problem {number} resumed to {stop_of(resumed)}, not {stop_of(unbroken)}")
        killed += 1
    print(f"\n{killed} runs were killed part-way, and each resumed to the same output, tally and stop.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=Path, help="the recorded answers")
    parser.add_argument("--shuffles", type=int, default=4, help="orders to try for each problem")
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--victim", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.getLogger("loopwright").setLevel(logging.ERROR)  # each vote that reaches the cap warns
    if arguments.victim:
        voter(0.95, concurrency=4).run_sync(
            None, store=arguments.answers, run_id="run", deps=json.loads(arguments.victim)
        )
        return
    with (lzma.open if arguments.answers.suffix == ".xz" else open)(arguments.answers, "rt") as lines:
        rows = [json.loads(line) for line in lines]
    print(f"{len(rows):,} problems, {arguments.shuffles} shuffles of each.\n")
    anyio.run(measure, rows, arguments.shuffles)
    kill_and_resume(rows, arguments.kills)


if __name__ == "__main__":
    main()
