"""ReAct: think, call a tool, read the result, and repeat. This is what an `LlmAgent` with tools does."""

import sys

from command_line import run

from loopwright import LlmAgent

STOCK = {"bolt": {"count": 412, "cents_each": 17}, "nut": {"count": 950, "cents_each": 6}}


def look_up(item: str) -> dict:
    """Get an item's count in stock, and its price."""
    if item not in STOCK:
        raise LookupError(f"there is no {item!r}. The items are: {', '.join(STOCK)}")
    return STOCK[item]


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


agent = LlmAgent(
    name="react",
    instructions="Before each tool call, say in a sentence why you make it. Take every number from a tool.",
    tools=[look_up, multiply],
    max_turns=8,
)

if __name__ == "__main__":
    result = run(agent, "How many cents are the bolts in stock worth?")
    for turn in result.turns[:-1]:
        print(f"Thought: {turn.reasoning or turn.text}", file=sys.stderr)
        for seen in turn.observations:
            print(f"Action: {seen.call.name} {seen.call.arguments}\nObservation: {seen.content}", file=sys.stderr)
    print(result.output)
