"""A limit on tokens, dollars and calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from loopwright.core.base.errors import UsageError
from loopwright.core.base.interrupts import Fatal
from loopwright.core.base.usage import LONGEST_REPLY, NO_USAGE, Usage, UsageEstimate, greatest
from loopwright.core.definitions.fields import Count
from loopwright.core.strategies.guard import Guard, LeafWatch, Watch
from loopwright.core.strategies.reservations import Reservation

_NAMES = {"tokens": "tokens", "usd": "dollars", "model_calls": "model calls", "tool_calls": "tool calls"}
_WARN_AT = 0.8
_NO_NEED = UsageEstimate(NO_USAGE, NO_USAGE)


class Budget(Guard):
    """Trips before a call that would take the spending past a limit, and warns at 80% of one.

    Each call first reserves the most that it can spend, and starts only if what is running leaves room for it. So
    only the last call to start can pass a limit on tokens or dollars. A reply with no `max_tokens` counts as 128,000.
    """

    tokens: Count | None = None
    usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    model_calls: Count | None = None
    tool_calls: Count | None = None

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if all(getattr(self, name) is None for name in _NAMES):
            raise ValueError(f"a budget needs a limit: give one of {', '.join(_NAMES)}")
        return self

    def initialize(self) -> Any:
        return {"warned": False}

    def check(self, watch: Watch) -> str | None:
        return self._excess(watch)

    def _claim(self, watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> Reservation | None:
        if self.action == "warn":
            return None
        most = _forecast(watch, leaf, need).most
        if not any(getattr(most, name) for name, _ in self._limits(watch)):
            return None

        def size() -> Usage | None:
            expected, most = _forecast(watch, leaf, need)
            running = watch.reservations
            # With nothing running no room will come, and the check that follows trips.
            return None if running.holders and self._excess(watch, running.total + expected, most) else most

        return Reservation(size)

    async def _admit(self, watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> str | None:
        self._require_price(watch, watch.usage)
        if need is not None:
            self._require_price(watch, need.least)
        return self._excess(watch, *_forecast(watch, leaf, need))

    async def _after_leaf(self, watch: LeafWatch) -> None:
        self._require_price(watch, watch.usage)
        if self.action == "warn" and (problem := self._excess(watch)):
            await watch.act(problem)
        for name, limit in () if watch.memory["warned"] else self._limits(watch):
            if limit and (spent := getattr(watch.usage, name) or 0) >= limit * _WARN_AT:
                watch.memory["warned"] = True
                return await watch.warn(f"Spent {spent / limit:.0%} of the budget: {_amount(spent, limit, name)}.")

    def _needs_prices(self) -> bool:
        return self.usd is not None

    def _require_price(self, watch: LeafWatch, usage: Usage) -> None:
        if self.usd is not None and usage.usd is None:
            problem = "a dollar budget cannot cover a model with no known price"
            cure = "give the model a `price` or the step's Usage a `usd` (0 if it is free), or limit tokens instead"
            raise Fatal(watch.path, UsageError(f"{problem}: {cure}"))

    def _limits(self, watch: Watch) -> Iterator[tuple[str, float]]:
        for name in _NAMES:
            if (limit := getattr(self, name)) is not None:
                yield name, max(limit * watch.allowances, watch.allowances - 1 if name != "usd" or not limit else 0)

    def _excess(self, watch: Watch, more: Usage = NO_USAGE, most: Usage = NO_USAGE) -> str | None:
        """Why there is no room for a call that will probably spend `more`, and may spend `most`."""
        for name, limit in self._limits(watch):
            spent, extra = getattr(watch.usage, name) or 0, getattr(more, name) or 0
            if spent + extra > limit * (1 + 1e-9) or (getattr(most, name) and 0 < spent >= limit * (1 - 1e-9)):
                needs = f", and the next call needs {'about ' * (name in ('tokens', 'usd'))}{_figure(extra)}"
                return f"The budget is used up: spent {_amount(spent, limit, name)}{needs if extra else ''}."
        return None


def _forecast(watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> UsageEstimate:
    """What a leaf will probably spend and the most that it may, from what it declares and what it spent before."""
    need = need or _NO_NEED
    expected = _expected(need, watch.usage)
    if (before := watch.largest.get(leaf)) is not None:
        calls = Usage(model_calls=before.model_calls, tool_calls=before.tool_calls)
    elif (before := watch.usage.by_agent.get(leaf)) is not None:  # a checkpoint keeps only the sum of its calls
        calls = Usage(model_calls=min(before.model_calls, 1), tool_calls=min(before.tool_calls, 1))
    else:
        return UsageEstimate(expected, greatest(need.most, NO_USAGE))
    if need.most.tokens or need.most.usd or need.most.model_calls:
        return UsageEstimate(expected, greatest(need.most, before))
    # Short replies so far say nothing of the next one.
    growth = max(1.0, LONGEST_REPLY * max(calls.model_calls, 1) / before.tokens) if before.tokens else 1.0
    grown = Usage(round(before.tokens * growth), usd=(before.usd or 0) * growth)
    return UsageEstimate(greatest(expected, calls), greatest(need.most, calls + grown))


def _expected(need: UsageEstimate, spent: Usage) -> Usage:
    """What a call will probably cost: its reply is taken to be as long as the replies so far."""
    room = need.most.output_tokens - need.least.output_tokens
    if not room or not spent.model_calls:
        return need.least
    share = min(1.0, spent.output_tokens / spent.model_calls / room)
    usd = None if need.least.usd is None else need.least.usd + share * ((need.most.usd or 0) - need.least.usd)
    return dataclasses.replace(need.least, output_tokens=need.least.output_tokens + round(share * room), usd=usd)


def _amount(spent: float, limit: float, name: str) -> str:
    return f"{_figure(spent)} of {_figure(limit)} {_NAMES[name]}"


def _figure(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:,.6f}".rstrip("0").rstrip(".")
