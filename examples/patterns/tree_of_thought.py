"""Tree of thought: branch into next steps, score each, and prune to the best few. The puzzle is to make 24."""

from collections import Counter
from typing import Literal

from command_line import run
from pydantic import BaseModel, Field

from loopwright import LlmAgent, LoopAgent, MapAgent, SequentialAgent

BEAM_WIDTH = 2
RULES = "Combine two numbers at a time with + - * or /, in whole numbers only, until just 24 is left."


class Move(BaseModel):
    a: int
    operator: Literal["+", "-", "*", "/"]
    b: int


class Moves(BaseModel):
    moves: list[Move] = Field(min_length=1, max_length=3)


class Rating(BaseModel):
    score: int = Field(ge=0, le=10)


def plant(text):
    if len(words := text.split()) < 2 or not all(word.isdecimal() for word in words):
        raise ValueError("give two or more whole numbers, such as 4 9 10 13")
    return [{"numbers": [int(word) for word in words], "steps": []}]


def children(node, moves):
    """The model chooses moves, and code does the sums, so a thought can be poor but never false."""
    for move in moves:
        a, b, left = move.a, move.b, Counter(node["numbers"])
        left.subtract([a, b])
        value = {"+": a + b, "-": a - b, "*": a * b, "/": a // b if b and not a % b else None}[move.operator]
        if value is not None and min(left.values()) >= 0:
            step = f"{a} {move.operator} {b} = {value}"
            yield {"numbers": sorted([*left.elements(), value]), "steps": [*node["steps"], step]}


def grow(proposals):
    nodes = {tuple(child["numbers"]): child for proposal in proposals for child in children(*proposal)}
    if not (alive := [node for numbers, node in nodes.items() if len(numbers) > 1 or numbers == (24,)]):
        raise ValueError("every branch was a dead end: try a wider beam or a stronger model")
    return alive


def prune(rated):
    return [node for node, _ in sorted(rated, key=lambda pair: -pair[1])[:BEAM_WIDTH]]


propose = LlmAgent(
    name="propose",
    instructions=f"{RULES} Propose three different next moves.",
    prompt="${input.numbers}",
    output_type=Moves,
    output_mapping=["${input}", "${output.moves}"],
)
rate = LlmAgent(
    name="rate",
    instructions=f"{RULES} Score these numbers from 0 (hopeless) to 10 (sure to work).",
    prompt="${input.numbers}",
    output_type=Rating,
    output_mapping=["${input}", "${output.score}"],
)
level = SequentialAgent([MapAgent(propose, name="branch"), grow, MapAgent(rate, name="score"), prune])
search = LoopAgent(level, name="search", while_="input[0].numbers != [24]")
agent = SequentialAgent([plant, search], name="tree_of_thought", output_mapping="${output[0].steps}")

if __name__ == "__main__":
    print(*run(agent, "4 9 10 13").output, sep="\n")
