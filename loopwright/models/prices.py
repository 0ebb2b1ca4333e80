"""What tokens cost."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields

from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """Dollars per million tokens. `cached` (read from a prompt cache) and `cache_write` default to `input`."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            rate = getattr(self, name)
            if rate is None and name.startswith("cache"):
                continue
            if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
                raise UsageError(f"Price({name}={rate!r}): give dollars per million tokens, as a number from 0 up.")

    def of(self, usage: Usage) -> float:
        """What these tokens cost in dollars."""
        return (
            (usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens) * self.input
            + usage.cached_tokens * (self.input if self.cached is None else self.cached)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


def listed_price(name: str, url: str | None, usage: Usage) -> float | None:
    """What the host at `url` charges for these tokens, by the list bundled with genai-prices. None if not listed."""
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        found = genai_prices.calc_price(tokens, name, provider_api_url=url)
    except LookupError:
        return None
    # The list also has entries with no token prices, which would come out as free.
    if found.model_price.input_mtok is None and not name.endswith(":free"):
        return None
    return float(found.total_price)
