"""Values as JSON text, with tags for what JSON lacks. Decoding imports nothing that the text names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from loopwright.core.base.errors import StoreError, UnstorableValue
from loopwright.core.base.media import Media
from loopwright.core.values.copying import Log
from loopwright.store.codec import arrays, instances, media, standard, tags
from loopwright.store.codec.classes import Classes
from loopwright.store.codec.packer import MAX_DEPTH, TAG, Packer, Refusal, Split, is_text, to_json

_SCALARS = frozenset({str, int, float, bool, type(None)})


class Codec:
    """Turns values into text and back. `types` are classes to prefer when a stored name is missing or ambiguous."""

    def __init__(self, types: Iterable[type] = (), find_media: media.FindContent = lambda *_: None) -> None:
        self._find_media = find_media
        self._classes = Classes(types)

    def encode(self, value: Any) -> str:
        """`value` as text, or raise `UnstorableValue`."""
        if _is_plain(value):
            try:
                if is_text(text := to_json(value)):
                    return text
            except (ValueError, RecursionError):  # NaN, infinity and huge integers need tags.
                pass
        try:
            return Packer(_splitter).text(value)
        except Refusal as refusal:
            raise UnstorableValue(refusal.message()) from None
        except RecursionError:
            raise UnstorableValue("Cannot store a value that is nested this deeply. Flatten it.") from None

    def decode(self, data: str) -> Any:
        """The value that `data` stands for, or raise `StoreError`."""
        try:
            return tags.parse(data, self._join)
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(
                f"A stored value cannot be rebuilt ({type(error).__name__}: {error}). "
                "Use the environment that wrote it, or restore the store from a backup."
            ) from error

    def _join(self, tag: str, *parts: Any) -> Any:
        if tag == "media":
            return media.join(self._find_media, *parts)
        if tag in instances.JOINS:
            return instances.JOINS[tag](self._classes, *parts)
        if tag not in _JOINS:
            raise StoreError(f"A stored value has the unknown tag {tag!r}. Upgrade Loopwright to read it.")
        return _JOINS[tag](*parts)

    def forget_classes(self) -> None:
        """Search afresh for classes, in case some were defined again."""
        self._classes.forget()


_JOINS = standard.JOINS | arrays.JOINS


def _splitter(kind: type) -> Split | None:
    if kind is Media:
        return media.split
    return standard.SPLITS.get(kind) or instances.splitter(kind) or arrays.splitter(kind)


def _is_plain(value: Any) -> bool:
    """Whether `value` is a tree of exactly JSON's types. `json` itself would quietly convert their look-alikes."""
    level, seen = [value], set()
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind in _SCALARS:
                continue
            if id(item) in seen:
                return False
            seen.add(id(item))
            if kind is list or kind is Log:
                below += item
            elif kind is dict and TAG not in item:
                for key in item:
                    if type(key) is not str:
                        return False
                below += item.values()
            else:
                return False
        if not below:
            return True
        level = below
    return False
