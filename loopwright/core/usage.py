"""What a run has spent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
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
        return self if other is NO_USAGE else other if self is NO_USAGE else _sum((self, other))

    def __sub__(self, other: Usage) -> Usage:
        return self if other is NO_USAGE else _sum((self, other._negated()))

    def _by(self, agent: str) -> Usage:
        """The same figures, as spent by one agent."""
        figures = _figures_of(self)
        return Usage(*figures, {agent: Usage(*figures) if self.by_agent else self})  # type: ignore[call-arg]

    def _pack(self) -> dict[str, Any]:
        """Plain JSON, without the zeros."""
        packed = {name: figure for name in _FIGURES if (figure := getattr(self, name)) != 0}
        shares = {agent: share._pack() for agent, share in self.by_agent.items()}
        return {**packed, "by_agent": shares} if shares else packed

    @classmethod
    def _unpack(cls, packed: Mapping[str, Any]) -> Usage:
        shares = {agent: cls._unpack(share) for agent, share in packed.get("by_agent", {}).items()}
        return cls(**{**packed, "by_agent": shares})

    def _negated(self) -> Usage:
        figures: Any = {name: None if (figure := getattr(self, name)) is None else 0 - figure for name in _FIGURES}
        return Usage(**figures, by_agent={agent: share._negated() for agent, share in self.by_agent.items()})


NO_USAGE = Usage()
_FIGURES = [figure.name for figure in fields(Usage) if figure.compare]
_figures_of = attrgetter(*_FIGURES)
_MOST_UNSUMMED = 64


def _sum(parts: Sequence[Usage]) -> Usage:
    """Strictly from the left, so that the dollars come out the same however the parts were grouped before."""
    if len(parts) == 1:
        return parts[0]
    sent = received = cached = cache_written = model_calls = tool_calls = estimated = 0
    usd: float | None = 0.0
    shares: dict[str, list[Usage]] = {}
    for part in parts:
        sent += part.input_tokens
        received += part.output_tokens
        cached += part.cached_tokens
        cache_written += part.cache_write_tokens
        usd = None if usd is None or part.usd is None else usd + part.usd
        model_calls += part.model_calls
        tool_calls += part.tool_calls
        estimated += part.estimated_calls
        for agent in part.by_agent:
            shares.setdefault(agent, []).append(part.by_agent[agent])
    by_agent = {agent: _sum(own) for agent, own in shares.items()} if shares else {}
    return Usage(sent, received, cached, cache_written, usd, model_calls, tool_calls, estimated, by_agent)


class Need(NamedTuple):
    """What a leaf that has not started is expected to spend."""

    least: Usage
    most: Usage


class Meter:
    """The running total of everything beneath one agent. Adding to it adds to every meter above.

    Most totals are seldom read, so the summing is put off. Reading changes only a cache, since steps in threads read.
    """

    __slots__ = ("_parts", "_summed", "parent")

    def __init__(self, parent: Meter | None = None) -> None:
        self.parent = parent
        self._parts: list[Usage] = []
        self._summed = self._parts, 0, NO_USAGE
        """A list of parts, how many of them were summed, and their sum."""

    @property
    def total(self) -> Usage:
        parts, (summed, count, total) = self._parts, self._summed
        if summed is not parts:
            count = 0
        if new := parts[count:]:
            total = _sum([total, *new] if count else new)
            self._summed = parts, count + len(new), total
        return total

    def add(self, usage: Usage) -> None:
        meter: Meter | None = self
        while meter is not None:
            meter._parts.append(usage)
            if len(meter._parts) > _MOST_UNSUMMED:
                meter._parts = [meter.total]
            meter = meter.parent

    def raise_to(self, total: Usage) -> None:
        """Account for recorded work that a replay skips."""
        if total != self.total:
            self.add(total - self.total)
