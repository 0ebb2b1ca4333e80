"""The tags for data frames and their parts. A library is imported only to rebuild one of its values."""

from __future__ import annotations

from loopwright.store.codec.frames import pandas_tags, polars_tags
from loopwright.store.codec.packer import Split

JOINS = pandas_tags.JOINS | polars_tags.JOINS


def splitter(kind: type) -> Split | None:
    """How to split a value of type `kind`, if it is one of those libraries' own."""
    match str(kind.__module__).partition(".")[0]:
        case "pandas":
            return pandas_tags.splitter(kind)
        case "polars":
            return polars_tags.splitter(kind)
    return None
