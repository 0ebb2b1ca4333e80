"""Critique and rewrite a short document until a judge accepts it, and print the best draft."""

import argparse
import sys

from steps import Critique, rank, read_draft

from loopwright import LlmAgent, LoopAgent, LoopwrightError, SequentialAgent
from loopwright.accumulators import Best
from loopwright.conditions import LlmJudge

critique = LlmAgent(
    name="critique",
    instructions="You are an editor. List the worst problems of spelling, grammar or tone, in a few words each.",
    output_type=Critique,
    output_key="critique",
    max_tokens=400,
    temperature=0,
)
rewrite = LlmAgent(
    name="rewrite",
    instructions="You are an editor. Reply with the rewritten text only.",
    prompt="Problems: ${state.critique.problems}\n\nRewrite this in correct, formal English:\n${loop.input}",
    max_tokens=1000,
    temperature=0,
)
refine = LoopAgent(
    SequentialAgent([critique, rewrite]),
    name="refine",
    until=LlmJudge("Is this text clear, correct and ready to publish?", max_tokens=400, temperature=0),
    max_iterations=3,
    accumulator=Best(rank),
)
refiner = SequentialAgent([read_draft, refine], name="refiner")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", nargs="?", help="a text file of up to about 600 words (default: draft.txt)")
    parser.add_argument("--model", help="such as ollama:qwen3 (default: $LOOPWRIGHT_MODEL)")
    args = parser.parse_args()
    try:
        result = refiner.run_sync(args.document, model=args.model)
    except LoopwrightError as error:
        sys.exit(str(error))
    if result.status != "completed":
        sys.exit(result.message)

    print(result.output)
    if result.stop_reason == "llm":  # otherwise a warning has already said that the judge was not satisfied
        print(result.message, file=sys.stderr)


if __name__ == "__main__":
    main()
