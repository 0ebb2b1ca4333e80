"""The state's storage: layers of changes, which a branch or an attempt can keep or drop whole."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from loopwright.core.base.errors import StateConflict
from loopwright.core.values.copying import MISSING, Log, copy_value

Reducer = Callable[[Any, Any], Any] | Callable[[Any, Any, Any], Any]
"""`(merged, value)`, or `(merged, value, before)` to be given the value at the fork too."""


class Layer(Mapping[str, Any]):
    """Changes over a parent layer, readable as the state that they give.

    A layer owns its values and never changes one in place, except to extend a `Log`. A key is in at most one of
    `written` (where `MISSING` marks a deletion) and `appended`.
    """

    __slots__ = ("appended", "parent", "written")

    def __init__(self, parent: Layer | None = None, written: dict[str, Any] | None = None) -> None:
        self.parent = parent
        self.written: dict[str, Any] = {} if written is None else written
        self.appended: dict[str, Log] = {}

    def read(self, key: str) -> Any:
        """The value under `key`, not copied, or `MISSING`."""
        if key in self.written:
            return self.written[key]
        value, tails = self._parts(key)
        return list(chain(() if value is MISSING else value, *reversed(tails))) if tails else value

    def kind(self, key: str) -> type | None:
        """The type of the value under `key`, found without building it, or None if there is none."""
        value, tails = self._parts(key)
        return list if tails else None if value is MISSING else type(value)

    def _parts(self, key: str) -> tuple[Any, list[Log]]:
        """What was last written under `key`, and what the layers above it appended, from the top down."""
        layer: Layer | None = self
        tails: list[Log] = []
        while layer is not None:
            if key in layer.written:
                return layer.written[key], tails
            if key in layer.appended:
                tails.append(layer.appended[key])
            layer = layer.parent
        return MISSING, tails

    def write(self, key: str, value: Any) -> None:
        if key in self.appended:
            del self.appended[key]
        if value is MISSING and self.parent is None:
            self.written.pop(key, None)
        else:
            self.written[key] = value

    def extend(self, key: str, items: Sequence[Any]) -> None:
        if self.parent is not None and key not in self.written:
            self.appended.setdefault(key, Log()).extend(items)
            return
        log = self.written.get(key, MISSING)
        if type(log) is not Log:
            log = self.written[key] = Log(() if log is MISSING else log)
        log.extend(items)

    def absorb(self, other: Layer) -> None:
        """Merge in the changes of a layer above."""
        for key, value in other.written.items():
            self.write(key, value)
        for key, items in other.appended.items():
            self.extend(key, items)

    def changes(self) -> dict[str, Any]:
        """This layer's changes, as a journal stores them."""
        parts = {
            "set": {key: value for key, value in self.written.items() if value is not MISSING},
            "deleted": [key for key, value in self.written.items() if value is MISSING],
            "appended": self.appended,
        }
        return {name: part for name, part in parts.items() if part}

    def apply(self, changes: Mapping[str, Any]) -> None:
        """Apply changes in the form that `changes` returns."""
        for key, value in changes.get("set", {}).items():
            self.write(key, value)
        for key in changes.get("deleted", ()):
            self.write(key, MISSING)
        for key, items in changes.get("appended", {}).items():
            self.extend(key, items)

    def restore(self, changes: Mapping[str, Any]) -> None:
        """Reset to a snapshot from `changes`, reusing its logs rather than copying them."""
        self.written = {**changes.get("set", {}), **dict.fromkeys(changes.get("deleted", ()), MISSING)}
        self.appended = dict(changes.get("appended", {}))

    def __getitem__(self, key: str) -> Any:
        value = self.read(key)
        if value is MISSING:
            raise KeyError(key)
        return value

    def __contains__(self, key: Any) -> bool:
        return self.kind(key) is not None

    def __iter__(self) -> Iterator[str]:
        layers = [self]
        while layers[-1].parent is not None:
            layers.append(layers[-1].parent)
        keys: dict[str, None] = {}
        for layer in reversed(layers):
            for key in chain(layer.written, layer.appended):
                if layer.written.get(key) is MISSING:
                    keys.pop(key, None)
                else:
                    keys[key] = None
        return iter(keys)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(self.to_dict())

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        """A copy of the state, such as `${state}` takes, is a plain dict."""
        return copy.deepcopy(self.to_dict(), memo)

    def to_dict(self) -> dict[str, Any]:
        """The state as a plain dict, which shares the layer's values."""
        return {key: list(value) if type(value) is Log else value for key, value in self.items()}


def join(base: Layer, branches: Sequence[tuple[str, Layer]], reducers: Mapping[str, Reducer]) -> None:
    """Merge named branches' changes into `base` in order, or raise `StateConflict` and merge none."""
    joined = Layer(base)
    first_writer: dict[str, str] = {}
    reduced: dict[str, Callable[[Any, Any], Any]] = {}
    for name, branch in branches:
        for key in [*branch.written, *branch.appended]:
            if key in branch.appended and key not in joined.written:
                joined.extend(key, branch.appended[key])
            elif key not in first_writer:
                joined.write(key, branch.written[key])
            elif key in reducers and key in joined and key in branch:
                # A reducer may work in place. Copying its own result again would make a wide join quadratic.
                merged = joined[key] if key in reduced else copy_value(joined[key])
                if key not in reduced:
                    reduced[key] = _given_before(reducers[key], base.read(key))
                joined.write(key, _reduce(reduced[key], key, merged, copy_value(branch[key])))
            elif key in joined or key in branch:
                raise StateConflict(
                    f"the branches {first_writer[key]!r} and {name!r} both wrote state[{key!r}]. Give each its own "
                    f"key, use ctx.state.append({key!r}, item), or combine them with reducers={{{key!r}: function}}"
                )
            first_writer.setdefault(key, name)
    for key in reduced:
        joined.write(key, copy_value(joined[key]))
    base.absorb(joined)


def _given_before(reducer: Callable[..., Any], before: Any) -> Callable[[Any, Any], Any]:
    """`reducer` as a function of two values, with the value at the fork filled in if it takes that."""
    try:
        third = list(inspect.signature(reducer).parameters.values())[2]
    except (IndexError, TypeError, ValueError):  # some built-ins have no signature
        return reducer
    is_required = third.default is third.empty
    # Any other third parameter is the function's own option, such as the `out` of numpy.add.
    if third.kind in (third.VAR_POSITIONAL, third.VAR_KEYWORD) or not (is_required or third.name == "before"):
        return reducer
    if before is MISSING:
        before = None if is_required else third.default
    if third.kind is third.KEYWORD_ONLY:
        return lambda merged, value: reducer(merged, value, **{third.name: copy_value(before)})
    return lambda merged, value: reducer(merged, value, copy_value(before))


def _reduce(reducer: Callable[[Any, Any], Any], key: str, merged: Any, value: Any) -> Any:
    result = reducer(merged, value)
    if result is None and merged is not None and value is not None:
        raise StateConflict(f"the reducer of state[{key!r}] returned None: it must return the combined value")
    return result
