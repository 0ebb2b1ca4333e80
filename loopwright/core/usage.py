"""What a run has spent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, dollars and calls.

    `cached_tokens` (read from a prompt cache) and `cache_write_tokens` are parts of `input_tokens`. `usd` is None
    once any call has no known price. `estimated_calls` counts the model calls whose provider reported no usage:
    their tokens are estimated from the length of the text. `by_agent` splits the total by the path of the agent
    that made each call, without iteration numbers.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = 0.0
    model_calls: int = 0
    tool_calls: int = 0
    estimated_calls: int = 0
    by_agent: Mapping[str, Usage] = field(default_factory=dict, compare=False, repr=False)

    @property
    def tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return self._plus(other, 1)

    def __sub__(self, other: Usage) -> Usage:
        return self._plus(other, -1)

    def _by(self, agent: str) -> Usage:
        """The same figures, as spent by one agent."""
        own: Any = {name: getattr(self, name) for name in _FIGURES}
        return Usage(**own, by_agent={agent: Usage(**own) if self.by_agent else self})

    def _pack(self) -> dict[str, Any]:
        """Plain JSON, without the zeros."""
        packed = {name: figure for name in _FIGURES if (figure := getattr(self, name)) != 0}
        shares = {agent: share._pack() for agent, share in self.by_agent.items()}
        return {**packed, "by_agent": shares} if shares else packed

    @classmethod
    def _unpack(cls, packed: Mapping[str, Any]) -> Usage:
        shares = {agent: cls._unpack(share) for agent, share in packed.get("by_agent", {}).items()}
        return cls(**{**packed, "by_agent": shares})

    def _plus(self, other: Usage, sign: int) -> Usage:
        if other is NO_USAGE or (self is NO_USAGE and sign == 1):
            return self if other is NO_USAGE else other
        shares = dict(self.by_agent)
        for agent, share in other.by_agent.items():
            shares[agent] = shares.get(agent, NO_USAGE)._plus(share, sign)
        return Usage(
            self.input_tokens + sign * other.input_tokens,
            self.output_tokens + sign * other.output_tokens,
            self.cached_tokens + sign * other.cached_tokens,
            self.cache_write_tokens + sign * other.cache_write_tokens,
            None if self.usd is None or other.usd is None else self.usd + sign * other.usd,
            self.model_calls + sign * other.model_calls,
            self.tool_calls + sign * other.tool_calls,
            self.estimated_calls + sign * other.estimated_calls,
            shares,
        )


NO_USAGE = Usage()
_FIGURES = [figure.name for figure in fields(Usage) if figure.compare]


class Need(NamedTuple):
    """What a leaf that has not started is expected to spend."""

    least: Usage
    most: Usage


class Meter:
    """The running total of everything beneath one agent. Adding to it adds to every meter above."""

    __slots__ = ("parent", "total")

    def __init__(self, parent: Meter | None = None) -> None:
        self.parent = parent
        self.total = NO_USAGE

    def add(self, usage: Usage) -> None:
        meter: Meter | None = self
        while meter is not None:
            meter.total += usage
            meter = meter.parent

    def raise_to(self, total: Usage) -> None:
        """Account for recorded work that a replay skips."""
        if total != self.total:
            self.add(total - self.total)
