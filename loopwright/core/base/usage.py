"""Usage accounting: tokens, dollars and calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

LONGEST_REPLY = 128_000
"""The output limit of the large hosted models, assumed for a reply with no other bound."""
_NO_COST_GIVEN = float(0)
"""A sentinel that distinguishes an omitted `usd` from `usd=0.0`, which means free."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, dollars and calls.

    `cached_tokens` (read from a prompt cache) and `cache_write_tokens` are parts of `input_tokens`. `usd` is None
    once any call has no known price. `estimated_calls` counts the model calls whose provider reported no usage:
    their tokens are estimated from the length of the text. `by_agent` splits the total by the path of the agent
    that made each call, without iteration numbers, and `by_model` by the "provider:NAME" that answered.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = _NO_COST_GIVEN
    model_calls: int = 0
    tool_calls: int = 0
    estimated_calls: int = 0
    by_agent: Mapping[str, Usage] = field(default_factory=dict, compare=False, repr=False)
    by_model: Mapping[str, Usage] = field(default_factory=dict, compare=False, repr=False)

    @property
    def tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return self if other is NO_USAGE else other if self is NO_USAGE else _sum((self, other))

    def __sub__(self, other: Usage) -> Usage:
        return self if other is NO_USAGE else _sum((self, other._negated()))

    @property
    def _is_unpriced(self) -> bool:
        """Whether it reports tokens or model calls but no cost."""
        return self.usd is _NO_COST_GIVEN and bool(self.tokens or self.model_calls)

    def _by(self, agent: str, model: str | None = None) -> Usage:
        """The same figures, as spent by one agent, and on `model` if that is given."""
        figures = _figures_of(self)
        share = Usage(*figures) if self.by_agent or self.by_model else self
        return _usage(*figures, {agent: share}, self.by_model if model is None else {model: share})

    def _pack(self) -> dict[str, Any]:
        """Plain JSON, without the zeros."""
        packed = {name: figure for name in FIGURES if (figure := getattr(self, name)) != 0}
        for split in _SPLITS:
            if shares := getattr(self, split):
                packed[split] = {key: share._pack() for key, share in shares.items()}
        return packed

    @classmethod
    def _unpack(cls, packed: Mapping[str, Any]) -> Usage:
        splits = {name: {key: cls._unpack(share) for key, share in packed.get(name, {}).items()} for name in _SPLITS}
        return cls(**{"usd": 0.0, **packed, **splits})

    def _negated(self) -> Usage:
        figures: Any = {name: None if (figure := getattr(self, name)) is None else 0 - figure for name in FIGURES}
        splits: Any = {name: {key: share._negated() for key, share in getattr(self, name).items()} for name in _SPLITS}
        return Usage(**figures, **splits)


class _Unfrozen:
    """Builds a `Usage` from all its fields in a quarter of the time that a frozen dataclass takes."""

    __slots__ = Usage.__slots__

    def __init__(self, *values: Any) -> None:
        (
            self.input_tokens, self.output_tokens, self.cached_tokens, self.cache_write_tokens, self.usd,
            self.model_calls, self.tool_calls, self.estimated_calls, self.by_agent, self.by_model,
        ) = values  # fmt: skip
        self.__class__ = Usage  # type: ignore[assignment]


_usage: Callable[..., Usage] = _Unfrozen  # type: ignore[assignment]
NO_USAGE = Usage()
ONE_TOOL_CALL = Usage(tool_calls=1)
FIGURES = [figure.name for figure in fields(Usage) if figure.compare]
_SPLITS = ("by_agent", "by_model")
_figures_of = attrgetter(*FIGURES)
_MOST_UNSUMMED = 64
_Summed = tuple[list[Usage], int, Usage]


def priced(usage: Usage, usd: float | None) -> Usage:
    """The same tokens and calls, at that cost."""
    figures = _figures_of(usage)
    return _usage(*figures[:4], usd, *figures[5:], usage.by_agent, usage.by_model)


def _sum(parts: Sequence[Usage], *, splits: bool = True) -> Usage:
    """Add from left to right, so that the dollars round the same way however the parts were grouped before."""
    if len(parts) == 1:
        return parts[0]
    sent = received = cached = cache_written = model_calls = tool_calls = estimated = 0
    usd: float | None = _NO_COST_GIVEN
    agents: dict[str, list[Usage]] = {}
    models: dict[str, list[Usage]] = {}
    for part in parts:
        sent += part.input_tokens
        received += part.output_tokens
        cached += part.cached_tokens
        cache_written += part.cache_write_tokens
        if part.usd is not _NO_COST_GIVEN:
            usd = None if usd is None or part.usd is None else usd + part.usd
        model_calls += part.model_calls
        tool_calls += part.tool_calls
        estimated += part.estimated_calls
        if not splits:
            continue
        for agent in part.by_agent:
            agents.setdefault(agent, []).append(part.by_agent[agent])
        for model in part.by_model:
            models.setdefault(model, []).append(part.by_model[model])
    by_agent = {agent: _sum(own) for agent, own in agents.items()} if agents else {}
    by_model = {model: _sum(own) for model, own in models.items()} if models else {}
    return _usage(sent, received, cached, cache_written, usd, model_calls, tool_calls, estimated, by_agent, by_model)


class UsageEstimate(NamedTuple):
    """What a leaf that has not started is expected to spend."""

    least: Usage
    most: Usage


def declared_need(spends: Usage) -> UsageEstimate:
    """What a budget reserves for a function that declares `spends`."""
    total = replace(spends, usd=None) if spends._is_unpriced else spends
    return UsageEstimate(total, total)


class UsageMeter:
    """The running total of everything beneath one agent. Adding to it adds to every meter above.

    Most totals are seldom read, so they are summed lazily. Steps in threads read too, so a read changes only a cache.
    """

    __slots__ = ("_parts", "_summed", "_summed_figures", "parent")

    def __init__(self, parent: UsageMeter | None = None) -> None:
        self.parent = parent
        self._parts: list[Usage] = []
        self._summed = self._summed_figures = self._parts, 0, NO_USAGE
        """A list of parts, how many of them were summed, and their sum."""

    @property
    def total(self) -> Usage:
        summed = self._summed = self._catch_up(self._summed, True)
        return summed[2]

    @property
    def figures(self) -> Usage:
        """The total, for a reader that ignores its splits, which are most of the cost of summing."""
        summed = self._summed_figures = self._catch_up(self._summed_figures, False)
        return summed[2]

    def _catch_up(self, summed: _Summed, splits: bool) -> _Summed:
        parts = self._parts
        count = summed[1] if summed[0] is parts else 0
        if not (new := parts[count:]):
            return summed
        return parts, count + len(new), _sum([summed[2], *new] if count else new, splits=splits)

    def add(self, usage: Usage) -> None:
        meter: UsageMeter | None = self
        while meter is not None:
            meter._parts.append(usage)
            if len(meter._parts) > _MOST_UNSUMMED:
                meter._parts = [meter.total]
            meter = meter.parent

    def raise_to(self, total: Usage) -> None:
        """Account for recorded work that a replay skips."""
        if total != self.total:
            self.add(total - self.total)
