"""Reads the tokens and the cost that a server reports."""

from __future__ import annotations

import math
from typing import Any

from loopwright.core.base.usage import Usage
from loopwright.models.wire import Json

_CACHED_TOKENS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens")


def reported_tokens(reported: Json) -> Usage | None:
    """The tokens in a `usage` object, if it counts any."""
    prompt, completion, total = (reported.get(f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
    if not prompt or (completion is None and total is None):  # Servers that do not count send zeros.
        return None
    details = reported.get("prompt_tokens_details") or {}
    counts = (details.get("cached_tokens"), *map(reported.get, _CACHED_TOKENS))
    cached = min(prompt, next(filter(None, counts), 0))
    written = min(prompt - cached, details.get("cache_write_tokens") or 0)
    # Gemini bills thinking as output, but counts it only in the total.
    return Usage(prompt, max(completion or 0, (total or 0) - prompt), cached, written)


def reported_cost(reported: Json) -> float | None:
    """The dollars in a `usage` object, if it gives the whole bill."""
    bills: list[Any] = [reported.get("cost")]
    if reported.get("is_byok"):  # With the user's own upstream key, OpenRouter's `cost` is only its fee.
        bills.append((reported.get("cost_details") or {}).get("upstream_inference_cost"))
    return float(sum(bills)) if all(type(bill) in (int, float) and 0 <= bill < math.inf for bill in bills) else None
