"""Reading tagged JSON. What each tag becomes is up to the caller."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from loopwright.store.codec.packer import TAG

_TAGGED = f'{{"{TAG}":'


def parse(data: str, join: Callable[..., Any]) -> Any:
    """`data` with `join(tag, *parts)` in place of each tagged node, innermost first. What was shared stays shared."""
    shared: dict[int, Any] = {}

    def untag(node: dict[str, Any]) -> Any:
        if TAG not in node:
            return node
        tag, *parts = node[TAG]
        if tag == "shared":
            return shared.setdefault(*parts)
        return shared[parts[0]] if tag == "same" else join(tag, *parts)

    return json.loads(data, object_hook=untag) if _TAGGED in data else json.loads(data)
