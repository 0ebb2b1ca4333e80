"""What one call of a stored run was given."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from loopwright.core.journal.addresses import CONTENTS, ERROR, START
from loopwright.core.journal.records import LEAF_KINDS
from loopwright.core.journal.store import Record, Store
from loopwright.core.values.parts import HIDDEN
from loopwright.debugger.lookup import Lookup
from loopwright.store.codec import plain

_MISSING = {
    "large": "It was not kept: it is too large, or this step's inputs had used up their share of the store.",
    "unstorable": "It is a value that cannot be stored.",
}
_LATE = "It was too large to keep before the step ran. This is how the step left it when it failed."
_MASKED = f"{HIDDEN} stands for a constant of an `input_mapping` or a part of `deps`, which are never stored."


class Input(NamedTuple):
    """A call's input, with any `caveat` on it, or else a sentence on why it is `missing`."""

    value: Any = None
    missing: str | None = None
    caveat: str | None = None


def input_of(
    store: Store,
    run_id: str,
    address: str,
    records: Iterable[Record],
    read: Callable[[str], Any] = plain.read,
    lookup: Lookup | None = None,
) -> Input:
    """The input of the call, iteration or item at `address`, after any mapping. `records` are at and beneath it."""
    lookup = lookup or Lookup(store, run_id)
    values = ((record, read(record.data)) for record in records if record.kind in (*LEAF_KINDS, "failure"))
    sources = (_source(address, record, value) for record, value in values if isinstance(value, dict))
    source = None
    for source in filter(None, sources):
        if source != {"missing": "large"}:  # the record of a failure may have it all the same
            break
    if source is None:
        return Input(missing=lookup.why_no_content() or "No record holds it.")
    if isinstance(source, list):
        return _with_caveat(source[0])
    if isinstance(source, dict) and "missing" in source:
        return Input(missing=_MISSING[source["missing"]])
    if (holder := lookup.get(source if isinstance(source, str) else CONTENTS + source["content"])) is None:
        return Input(missing="The record that held it is gone.")
    value = read(holder.data)
    if isinstance(source, str):
        return Input(value["input" if source == START else "output"])
    return Input(value, caveat=_LATE) if source.get("late") else _with_caveat(value)


def _source(address: str, record: Record, value: dict[str, Any]) -> Any:
    own = {record.address.removesuffix(ERROR): value["input"]} if "input" in value else {}
    sources = own | value.get("inputs", {})
    if address in sources or not address.rpartition("/")[2].isdigit():
        return sources.get(address)
    # An iteration or an item with a named body has no call of its own.
    return next(
        (
            source
            for call, source in sources.items()
            if call.rpartition("/")[0] == address and "/@" not in call[len(address) :]
        ),
        None,
    )


def _with_caveat(value: Any) -> Input:
    return Input(value, caveat=_MASKED if _has_hidden(value) else None)


def _has_hidden(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_hidden, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and HIDDEN in value
