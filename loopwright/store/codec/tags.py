"""Reading tagged JSON. What each tag becomes is up to the caller."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from loopwright.store.codec.packer import TAG

_TAGGED = f'{{"{TAG}":'
_read_at = json.JSONDecoder().raw_decode


def parse(data: str, join: Callable[..., Any]) -> Any:
    """`data` with `join(tag, *parts)` in place of each tagged node, innermost first. What was shared stays shared."""
    shared: dict[int, Any] = {}

    def untag(node: dict[str, Any]) -> Any:
        if TAG not in node:
            return node
        tag, *parts = node[TAG]
        if tag == "shared":
            return shared.setdefault(*parts)
        return shared[parts[0]] if tag == "same" and parts[0] in shared else join(tag, *parts)

    return json.loads(data, object_hook=untag) if _TAGGED in data else json.loads(data)


def finder(tags: str) -> re.Pattern[str]:
    """Finds the nodes whose tag fits this pattern. It cannot match within a string, whose quotes are escaped."""
    return re.compile(rf'{re.escape(_TAGGED)} ?\["(?:{tags})"')


def replace(data: str, nodes: re.Pattern[str], write: Callable[..., str]) -> str:
    """`data` with the JSON `write(tag, *parts)` in place of each outermost node that a `finder` finds."""
    pieces: list[str] = []
    done = 0
    while found := nodes.search(data, done):
        node, end = _read_at(data, found.start())
        pieces += data[done : found.start()], write(*node[TAG])
        done = end
    return "".join([*pieces, data[done:]]) if done else data
