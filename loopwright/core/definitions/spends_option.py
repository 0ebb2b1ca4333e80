"""The `spends` option of functions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from loopwright.core.base.errors import hint
from loopwright.core.base.usage import FIGURES, Usage, UsageEstimate


def _usage(value: Any) -> Usage | None:
    if isinstance(value, Mapping):
        for name in value:
            if name not in FIGURES:
                raise ValueError(f"a usage has no {name!r}.{hint(str(name), FIGURES)} It has {', '.join(FIGURES)}")
        value = Usage(**value)
    if value is None:
        return None
    if not isinstance(value, Usage):
        raise ValueError(f"expected a Usage, or its fields as in {{model_calls: 1, usd: 0.02}}, not {value!r}")
    for name in FIGURES:
        figure, kinds = getattr(value, name), (int, float) if name == "usd" else (int,)
        if not (name == "usd" and figure is None) and (type(figure) not in kinds or not 0 <= figure < math.inf):
            raise ValueError(f"{name} must be a {'whole ' * (name != 'usd')}number from 0 up, not {figure!r}")
    return value


Spends = Annotated[Usage | None, PlainValidator(_usage)]


def declared_need(spends: Usage) -> UsageEstimate:
    """What a budget reserves for a function that declares `spends`."""
    total = dataclasses.replace(spends, usd=None) if spends._is_unpriced else spends
    return UsageEstimate(total, total)
