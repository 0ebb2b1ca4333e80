"""A limit on tokens, dollars and calls."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

from pydantic import Field, model_validator

from loopwright.core.base.errors import UsageError
from loopwright.core.base.interrupts import Fatal
from loopwright.core.base.usage import LONGEST_REPLY, NO_USAGE, Usage, UsageEstimate
from loopwright.core.definitions.fields import Count
from loopwright.core.strategies.guard import Guard, LeafWatch, Watch
from loopwright.core.strategies.reservations import NOTHING, Amount, Reservation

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
        return self._excess(watch, watch.usage)

    def _claim(self, watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> Reservation | None:
        if self.action == "warn":
            return None
        if not (self._covers((need or _NO_NEED).most) or self._covers(_forecast(watch, leaf, need)[1])):
            return None

        def size() -> Amount | None:
            running, spent = watch.reservations, watch.figures
            # With nothing running no room will come, and the check that follows trips.
            if running.holders and self._limit_passed(watch, spent, running.total, NOTHING):
                return None
            expected, most = _forecast(watch, leaf, need)
            is_too_much = running.holders and self._limit_passed(watch, spent, running.total.plus(expected), most)
            return None if is_too_much else most

        return Reservation(size)

    async def _admit(self, watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> str | None:
        self._require_price(watch, spent := watch.figures)
        if need is not None:
            self._require_price(watch, need.least)
        return self._excess(watch, spent, *_forecast(watch, leaf, need))

    async def _after_leaf(self, watch: LeafWatch) -> None:
        self._require_price(watch, watch.figures)
        if self.action == "warn" and (problem := self._excess(watch, watch.figures)):
            await watch.act(problem)
        for name, limit in () if watch.memory["warned"] else self._limits(watch):
            if limit and (spent := getattr(watch.figures, name) or 0) >= limit * _WARN_AT:
                watch.memory["warned"] = True
                return await watch.warn(f"Spent {spent / limit:.0%} of the budget: {_amount(spent, limit, name)}.")

    def _needs_prices(self) -> bool:
        return self.usd is not None

    def _require_price(self, watch: LeafWatch, usage: Usage) -> None:
        if self.usd is not None and usage.usd is None:
            problem = "a dollar budget cannot cover a model with no known price"
            cure = "give the model a `price` or the step's Usage a `usd` (0 if it is free), or limit tokens instead"
            raise Fatal(watch.path, UsageError(f"{problem}: {cure}"))

    @cached_property
    def _given(self) -> list[tuple[str, float]]:
        return [(name, limit) for name in _NAMES if (limit := getattr(self, name)) is not None]

    def _covers(self, spending: Usage | Amount) -> bool:
        return any(getattr(spending, name) for name, _ in self._given)

    def _limits(self, watch: Watch) -> list[tuple[str, float]]:
        if (times := watch.allowances) == 1:
            return self._given
        return [
            (name, max(limit * times, times - 1 if name != "usd" or not limit else 0)) for name, limit in self._given
        ]

    def _excess(self, watch: Watch, usage: Usage, more: Amount = NOTHING, most: Amount = NOTHING) -> str | None:
        """Why there is no room for a call that will probably spend `more`, and may spend `most`."""
        if (passed := self._limit_passed(watch, usage, more, most)) is None:
            return None
        name, limit = passed
        spent, extra = getattr(usage, name) or 0, getattr(more, name)
        needs = f", and the next call needs {'about ' * (name in ('tokens', 'usd'))}{_figure(extra)}"
        return f"The budget is used up: spent {_amount(spent, limit, name)}{needs if extra else ''}."

    def _limit_passed(self, watch: Watch, usage: Usage, more: Amount, most: Amount) -> tuple[str, float] | None:
        for name, limit in self._limits(watch):
            spent, extra = getattr(usage, name) or 0, getattr(more, name)
            if spent + extra > limit * (1 + 1e-9) or (getattr(most, name) and 0 < spent >= limit * (1 - 1e-9)):
                return name, limit
        return None


def _forecast(watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> tuple[Amount, Amount]:
    """What a leaf will probably spend and the most that it may, from what it declares and what it spent before."""
    need = need or _NO_NEED
    expected, most = _expected(need, watch.figures), Amount.of(need.most)
    if (before := watch.largest.get(leaf)) is not None:
        model_calls, tool_calls = before.model_calls, before.tool_calls
    elif (recorded := watch.usage.by_agent.get(leaf)) is not None:  # a checkpoint keeps only the sum of its calls
        before = Amount.of(recorded)
        model_calls, tool_calls = min(before.model_calls, 1), min(before.tool_calls, 1)
    else:
        return expected, most.at_least(NOTHING)
    if most.tokens or most.usd or most.model_calls:
        return expected, most.at_least(before)
    # Short replies so far say nothing of the next one.
    growth = max(1.0, LONGEST_REPLY * max(model_calls, 1) / before.tokens) if before.tokens else 1.0
    grown = Amount(round(before.tokens * growth), 0, before.usd * growth, model_calls, tool_calls)
    return expected.at_least(Amount(model_calls=model_calls, tool_calls=tool_calls)), most.at_least(grown)


def _expected(need: UsageEstimate, spent: Usage) -> Amount:
    """What a call will probably cost: its reply is taken to be as long as the replies so far."""
    least, most = need
    room = most.output_tokens - least.output_tokens
    if not room or not spent.model_calls:
        return Amount.of(least)
    share = min(1.0, spent.output_tokens / spent.model_calls / room)
    usd = 0 if least.usd is None else least.usd + share * ((most.usd or 0) - least.usd)
    return Amount(
        least.input_tokens, least.output_tokens + round(share * room), usd, least.model_calls, least.tool_calls
    )


def _amount(spent: float, limit: float, name: str) -> str:
    return f"{_figure(spent)} of {_figure(limit)} {_NAMES[name]}"


def _figure(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:,.6f}".rstrip("0").rstrip(".")
