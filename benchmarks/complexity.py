"""Score the complexity gate on model-labelled prompts, and time it: python benchmarks/complexity.py"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from loopwright.llm.complexity import needs_tools

PROMPTS = Path(__file__).with_name("complexity_prompts.jsonl")
# Each is repeated to a million characters. None holds a phrase, so no early match cuts the work short.
FILLERS = {
    "English": "the quick brown fox ",
    "Arabic": "ذَهَبَ الوَلَدُ ",
    "Korean": "가을 하늘이 맑다 ",
    "blank": " ",
    "digits": "1 ",
    "punctuation": "a.",
    "unfinished phrases": "haz ",
    "ligatures": "\ufdfa ",
    "stacked accents": "\u0f73",
}
FIRST_CALL = """
import time
from loopwright.llm.complexity import needs_tools
start = time.perf_counter()
needs_tools("Grüß dich, 안녕, مرحبا")
print((time.perf_counter() - start) * 1e6)
"""


def share(part, whole):
    return f"{part / whole:.0%}" if whole else "n/a"


def score(rows):
    print("| Language | Prompts | Accuracy | Precision | Recall |\n|---|---|---|---|---|")
    for language in [*dict.fromkeys(row["language"] for row in rows), "all"]:
        pairs = [(needs_tools(r["prompt"]), r["needs_tools"]) for r in rows if language in (r["language"], "all")]
        hits = pairs.count((True, True))
        accuracy = share(hits + pairs.count((False, False)), len(pairs))
        precision = share(hits, hits + pairs.count((True, False)))
        recall = share(hits, hits + pairs.count((False, True)))
        print(f"| {language} | {len(pairs)} | {accuracy} | {precision} | {recall} |")


def microseconds(prompt):
    start = time.perf_counter()
    needs_tools(prompt)
    return (time.perf_counter() - start) * 1e6


def speed(rows):
    samples = {"the labelled prompts": [microseconds(row["prompt"]) for row in rows * 10]}
    samples["first call in a process"] = [
        float(subprocess.check_output([sys.executable, "-c", FIRST_CALL])) for _ in range(5)
    ]
    for name, filler in FILLERS.items():
        prompt = filler * (1_000_000 // len(filler))
        samples[f"a million characters: {name}"] = [microseconds(prompt) for _ in range(300)]
    print("| Input | Median µs | 99th percentile µs |\n|---|---|---|")
    for name, times in samples.items():
        print(f"| {name} | {statistics.median(times):.0f} | {sorted(times)[int(0.99 * len(times))]:.0f} |")


if __name__ == "__main__":
    labelled = [json.loads(line) for line in PROMPTS.read_text(encoding="utf-8").splitlines()]
    score(labelled)
    print()
    speed(labelled)
