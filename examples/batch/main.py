"""Add up a CSV file of orders in batches, and list the records that could not be used."""

import argparse
import sys

from steps import add, cents, parse, read_orders, region, require_orders, summarise

from loopwright import LoopAgent, MapAgent, ParallelAgent, RunFailed, SequentialAgent
from loopwright.accumulators import Merge
from loopwright.guards import MaxIterations

one_order = SequentialAgent([parse, ParallelAgent([cents, region])])
batches = LoopAgent(
    SequentialAgent([MapAgent(one_order, concurrency=4, continue_on_error=True), summarise]),
    name="batches",
    over=read_orders,
    batch_size=5,
    guards=[MaxIterations(1_000_000)],  # the most batches to take
    accumulator=Merge(add),
)
orders = SequentialAgent([batches, require_orders], name="orders")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="columns: id,country,quantity,unit_price (default: orders.csv)")
    try:
        result = orders.run_sync(parser.parse_args().csv)
    except RunFailed as failure:
        sys.exit(str(failure))
    if result.status != "completed":
        sys.exit(result.message)

    totals = result.output
    print(f"{totals['accepted']} accepted, {totals['rejected']} rejected")
    for name, amount in sorted(totals["cents"].items()):
        print(f"{name}: {amount // 100:,}.{amount % 100:02}")
    for error in result.errors:
        print(f"line {error.input['line']}: {error.message}", file=sys.stderr)


if __name__ == "__main__":
    main()
