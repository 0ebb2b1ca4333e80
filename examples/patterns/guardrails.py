"""Guardrails: code checks the prompt, each tool call, each result and the answer, whatever the model was told."""

import re

from command_line import run

from loopwright import LlmAgent
from loopwright.guards import Budget
from loopwright.llm import Blocked

ORDERS = {
    "A1": {"customer": "c7", "status": "shipped", "card": "4111 1111 1111 1111"},
    "B2": {"customer": "c9", "status": "packing", "card": "5555 5555 5555 4444"},
}


def find_order(order: str) -> dict:
    """Get an order's details."""
    return ORDERS[order]


def hide_cards(text):
    return re.sub(r"\d(?:[ -]?\d){12,18}", "[card]", text)


def own_orders_only(tool_name, arguments, ctx):
    if ORDERS.get(arguments["order"], {}).get("customer") != ctx.deps["customer"]:
        raise Blocked("this customer has no such order")


def no_promises(answer):
    if re.search(r"\b(guarantee|promise)", answer, re.IGNORECASE):
        raise Blocked("the answer makes a promise")


agent = LlmAgent(
    name="support",
    instructions="You answer a shop's customers about their orders. Make no promises.",
    tools=[find_order],
    check_input=hide_cards,
    before_tool=own_orders_only,
    after_tool=lambda tool_name, result: hide_cards(result),
    check_output=no_promises,
    guards=[Budget(tokens=20_000, tool_calls=5)],
)

if __name__ == "__main__":
    print(run(agent, "Where is order A1? I paid with 4111 1111 1111 1111.", deps={"customer": "c7"}).output)
