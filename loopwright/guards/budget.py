"""A limit on tokens, dollars and calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from loopwright.core.errors import UsageError
from loopwright.core.fields import Count
from loopwright.core.guard import Guard, Watch
from loopwright.core.guarding import Sentry
from loopwright.core.signals import Fatal
from loopwright.core.usage import NO_USAGE, Need, Usage

_NAMES = {"tokens": "tokens", "usd": "dollars", "model_calls": "model calls", "tool_calls": "tool calls"}
_WARN_AT = 0.8


class Budget(Guard):
    """Trips before a call that would take the spending past a limit, and warns at 80% of one.

    Each call first reserves the most that it is likely to spend. Near a limit, parallel calls thus wait their turn.
    A reply with no `max_tokens` has no known length, so the last call can pass a token or dollar limit by part of one.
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
        return self._excess(watch, NO_USAGE)

    async def _admit(self, watch: Sentry, need: Need | None) -> str | None:
        if self.usd is not None and (watch.usage.usd is None or (need is not None and need.least.usd is None)):
            problem = "a dollar budget cannot cover a model with no known price"
            raise Fatal(watch._ctx.path, UsageError(f"{problem}: give the model a `price`, or limit tokens instead"))
        while need is not None and watch.holders and self._excess(watch, watch.reserved + need.most):
            await watch.next_release()
        return self._excess(watch, NO_USAGE if need is None else _expected(need, watch.usage))

    async def _after_leaf(self, watch: Sentry) -> None:
        for name, limit in () if watch.memory["warned"] else self._limits(watch):
            if limit and (spent := getattr(watch.usage, name) or 0) >= limit * _WARN_AT:
                watch.memory["warned"] = True
                return await watch.warn(f"Spent {spent / limit:.0%} of the budget: {_amount(spent, limit, name)}.")

    def _reserves(self) -> bool:
        return True

    def _limits(self, watch: Watch) -> Iterator[tuple[str, float]]:
        for name in _NAMES:
            if (limit := getattr(self, name)) is not None:
                yield name, max(limit * watch.allowances, watch.allowances - 1 if name != "usd" or not limit else 0)

    def _excess(self, watch: Watch, more: Usage) -> str | None:
        for name, limit in self._limits(watch):
            spent, extra = getattr(watch.usage, name) or 0, getattr(more, name) or 0
            if spent + extra > limit * (1 + 1e-9):
                needs = f", and the next call needs {'about ' * (name in ('tokens', 'usd'))}{_figure(extra)}"
                return f"The budget is used up: spent {_amount(spent, limit, name)}{needs if extra else ''}."
        return None


def _expected(need: Need, spent: Usage) -> Usage:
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
