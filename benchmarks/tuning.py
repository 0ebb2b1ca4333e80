"""Measure what `tune` saves and loses on problems that it has not seen, with answers that models really gave.

The file is the one that consensus.py takes: a JSON object on each line, with the `benchmark`, the `problem`, the `gold`
answer and `samples` of `[answer, tokens]`. docs/benchmarks.md uses the data of the paper "Best-of-Infinity", from
github.com/jkomiyama/BoInf-code-publish (MIT).

Each split tunes on half of the problems, with one order of 40 samples each. The advised rule then runs for real on the
other half, in new orders.
"""

import argparse
import functools
import json
import logging
import lzma
import random
import time
from collections import Counter
from pathlib import Path

import anyio
import numpy

from loopwright import Context, SampleAgent, Usage
from loopwright.accumulators import Vote
from loopwright.conditions import Consensus
from loopwright.evaluation import evaluate_sync

CAP = 40
ROWS: list[dict] = []


@functools.lru_cache(maxsize=64)
def drawn(number: int, seed: str) -> list:
    return random.Random(f"{seed}/{number}").sample(ROWS[number]["samples"], CAP)


async def recorded(case: list, ctx: Context) -> dict:
    """The next recorded answer, at its recorded cost."""
    answer, tokens = drawn(*case)[ctx.loop.iteration]
    ctx.add_usage(Usage(output_tokens=tokens))
    return {"answer": answer}


def voter(until: Consensus | None = None, cap: int = CAP) -> SampleAgent:
    # A problem with no answer at all counts as wrong.
    return SampleAgent(recorded, until=until, max_iterations=cap, accumulator=Vote("answer"), fallback=lambda _: {})


def right(output: dict, expected: str) -> bool:
    return output.get("answer") == expected


def evaluated(numbers: list[int], seed: str):
    return evaluate_sync(voter(), [{"input": [n, seed], "expected": ROWS[n]["gold"]} for n in numbers], scorers=right)


async def run_all(agent: SampleAgent, shuffles: int) -> numpy.ndarray:
    """Each row's accuracy and tokens in real runs."""
    figures = numpy.zeros((len(ROWS), 2))
    for number, row in enumerate(ROWS):
        for shuffle in range(shuffles):
            result = await agent.run([number, f"test/{shuffle}"])
            figures[number] += right(result.output, row["gold"]), result.usage.tokens
    return figures / shuffles


def held_out(splits: int, shuffles: int, max_loss: float) -> None:
    problems = sorted({(row["benchmark"], row["problem"]) for row in ROWS})
    measured, found, advised = {"full": anyio.run(run_all, voter(), shuffles)}, [], Counter()
    for split in range(splits):
        seen = set(random.Random(split).sample(problems, len(problems) // 2))
        is_seen = numpy.array([(row["benchmark"], row["problem"]) in seen for row in ROWS])
        advice = evaluated(numpy.flatnonzero(is_seen).tolist(), f"tune/{split}").tune(max_loss)
        if (rule := advice.rule.python) not in measured:
            measured[rule] = anyio.run(run_all, voter(advice.until, advice.max_iterations), shuffles)
        (full, full_tokens), (tuned, tokens) = (measured[name][~is_seen].mean(axis=0) for name in ("full", rule))
        low, high = advice.loss_interval
        found.append((full_tokens, tokens, full - tuned, advice.loss, advice.saving, low <= full - tuned <= high))
        advised[rule] += 1
        print(f"{split}: {full_tokens / tokens:.2f} times, {100 * (full - tuned):.3f} points: {rule}", flush=True)
    full_tokens, tokens, loss, stated, saving, covered = numpy.mean(found, axis=0)
    print(f"\nOn the other half: {full_tokens / tokens:.2f} times fewer tokens, and {100 * loss:.3f} points lost.")
    print(f"Stated beforehand: {1 / (1 - saving):.2f} times, and {100 * stated:.3f} points.")
    print(f"The stated interval held the other half's loss in {covered:.0%} of the splits.")
    print(*(f"{count} × {rule}" for rule, count in advised.most_common()), sep="\n")  # noqa: RUF001


def speed() -> None:
    started = time.perf_counter()
    report = evaluated(random.Random(0).choices(range(len(ROWS)), k=1000), "speed")
    print(f"1,000 cases of {CAP} samples: evaluating, with the replays, {time.perf_counter() - started:.1f} s")
    own = [Consensus("answer", confidence=level) for level in (0.75, 0.875, 0.92, 0.96, 0.995)]
    for name, until in ("the default rules", None), (f"{len(own)} listed conditions", own):
        started = time.perf_counter()
        report.tune(0.003, until=until)
        print(f"Tuning with {name}: {time.perf_counter() - started:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("answers", type=Path, help="the recorded answers")
    parser.add_argument("--splits", type=int, default=20, help="0 measures only the speed")
    parser.add_argument("--shuffles", type=int, default=20, help="orders to run each held-out problem in")
    parser.add_argument("--max-loss", type=float, default=0.003)
    arguments = parser.parse_args()
    logging.getLogger("loopwright").setLevel(logging.ERROR)  # each vote that reaches the cap warns
    with (lzma.open if arguments.answers.suffix == ".xz" else open)(arguments.answers, "rt") as lines:
        ROWS.extend(json.loads(line) for line in lines)
    speed()
    if arguments.splits:
        held_out(arguments.splits, arguments.shuffles, arguments.max_loss)


if __name__ == "__main__":
    main()
