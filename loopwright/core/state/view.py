"""The state as one step sees it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, MutableMapping
from typing import Any

from loopwright.core.state.layers import Layer
from loopwright.core.values.copying import ATOMS, MISSING, UncopyableValue, copy_value, same


class State(MutableMapping[str, Any]):
    """The run's shared dict. A step's writes apply atomically when it succeeds, and not at all when it fails.

    Reading a list or a dict gives the step its own copy, and changing that copy in place counts as a write.
    """

    __slots__ = ("_appended", "_base", "_lent", "_written")

    def __init__(self, base: Layer) -> None:
        self._base = base
        self._written: dict[str, Any] = {}
        self._lent: dict[str, Any] = {}
        self._appended: dict[str, list[Any]] = {}

    def __getitem__(self, key: str) -> Any:
        value = self._written[key] if key in self._written else self._base.read(key)
        if type(value) in ATOMS:
            return value
        if key in self._written:
            if value is MISSING:
                raise KeyError(key)
            return value
        if key not in self._lent:
            if key in self._appended:
                self._lent[key] = ([] if value is MISSING else copy_value(value)) + self._appended.pop(key)
            elif value is MISSING:
                raise KeyError(key)
            else:
                self._lent[key] = copy_value(value)
        return self._lent[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"the state's keys are strings, not {type(key).__name__}: use str({key!r})")
        if self._lent or self._appended:
            if key in self._lent and self._lent[key] is value:
                return  # as after `+=`: what changed is worked out when the step ends
            self._lent.pop(key, None)
            self._appended.pop(key, None)
        self._written[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = MISSING

    def __contains__(self, key: Any) -> bool:
        if key in self._written:
            return self._written[key] is not MISSING
        return key in self._lent or key in self._appended or key in self._base

    def __iter__(self) -> Iterator[str]:
        keys = dict.fromkeys([*self._base, *self._written, *self._lent, *self._appended])
        return iter([key for key in keys if self._written.get(key) is not MISSING])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"State({dict(self)!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return copy.deepcopy(dict(self), memo)

    def to_dict(self) -> dict[str, Any]:
        """The state as a plain dict."""
        return dict(self)

    def append(self, key: str, item: Any) -> None:
        """Add `item` to the list under `key`, starting one if need be, at a cost that ignores the list's length."""
        if key in self._written or key in self._lent or not isinstance(key, str):
            target = self.setdefault(key, [])
            kind: type | None = type(target)
        else:
            kind = self._base.kind(key)
            target = None
        if kind is not None and not issubclass(kind, list):
            raise TypeError(f"cannot append to state[{key!r}]: it holds a {kind.__name__}, not a list")
        (self._appended.setdefault(key, []) if target is None else target).append(copy_value(item))

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The value under `key`, which is first set to `default` if it is missing."""
        if key not in self:
            if type(default) is list and not default and isinstance(key, str) and key not in self._written:
                self._lent[key] = default  # what is added counts as appended, so that parallel branches do not clash
            else:
                self[key] = default
        return self[key]

    def _land(self, layer: Layer) -> None:
        """Apply the step's changes to `layer` atomically."""
        written = self._written
        if self._lent:
            self._note_changes_in_place()
        for key in written:
            if type(written[key]) not in ATOMS and written[key] is not MISSING:
                written[key] = _keep(key, written[key])
        for key in written:
            layer.write(key, written[key])
        if self._appended:
            for key, items in self._appended.items():
                layer.extend(key, items)

    def _note_changes_in_place(self) -> None:
        for key, value in self._lent.items():
            before = self._base.read(key)
            known = [] if before is MISSING else before
            if type(value) is list and same(known, value[: len(known)]):
                if len(value) > len(known) or before is MISSING:
                    self._appended[key] = _keep(key, value[len(known) :])
            elif not same(before, value):
                self._written[key] = value


def _keep(key: str, value: Any) -> Any:
    try:
        return copy_value(value)
    except UncopyableValue as error:
        raise UncopyableValue(f"state[{key!r}]: {error}") from error.__cause__
