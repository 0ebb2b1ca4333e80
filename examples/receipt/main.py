"""Read a receipt's fields from an image, and have the model repair them until they add up."""

import argparse
import sys

from steps import Receipt, adds_up, read_scan

from loopwright import LlmAgent, LoopwrightError, SequentialAgent

extract = LlmAgent(
    name="extract",
    prompt="${input}\nCopy the shop, every item and the total from this receipt, exactly as printed.",
    output_type=Receipt,
    verify=adds_up,
    max_turns=4,
    max_failed_turns=None,
)
reader = SequentialAgent([read_scan, extract], name="receipt")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", help="an image or a PDF (default: receipt.png)")
    parser.add_argument("--model", help="one that takes images (default: $LOOPWRIGHT_MODEL)")
    args = parser.parse_args()
    try:
        result = reader.run_sync(args.scan, model=args.model)
    except LoopwrightError as error:
        sys.exit(str(error))
    if result.status != "completed":
        sys.exit(result.message)
    print(result.output.model_dump_json(indent=2))


if __name__ == "__main__":
    main()
