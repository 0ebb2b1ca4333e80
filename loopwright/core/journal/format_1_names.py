"""The names under which a run stored its classes, which format 1's digests depend on."""

from __future__ import annotations

import functools
import re

from loopwright.core.journal.addresses import START
from loopwright.core.journal.store import RunLog
from loopwright.core.values.format_1_digests import OldNames


def names_in(log: RunLog) -> OldNames:
    """The classes in a run's input and state, which are looked for only when first wanted."""

    @functools.cache
    def names() -> set[tuple[str, str]]:
        start = log.get(START)
        return set(re.findall(r'"([\w.]+):([\w.<>]+)"', start.data if start else ""))

    return names
