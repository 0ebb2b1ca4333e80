"""Values as JSON text, with tags for what JSON lacks. Decoding imports nothing that the text names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn, Protocol

from loopwright.core.base.errors import StoreError, UnstorableValue
from loopwright.core.base.media import Media
from loopwright.core.values.copying import Log
from loopwright.store.codec import arrays, contents, frames, instances, media, standard, tags
from loopwright.store.codec.classes import Classes
from loopwright.store.codec.custom import Codecs, CustomTypes
from loopwright.store.codec.packer import MAX_DEPTH, TAG, Packer, Refusal, Split, is_text, to_json
from loopwright.store.codec.versions import Versions

LONG = 1200
"""The length from which a value's text may be stored as an edit of an earlier one."""
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Source(Protocol):
    """Where the contents that a text refers to are found. One that is not there is a `StoreError`."""

    versions: Versions

    def media(self, digest: str, media_type: str, name: str) -> Media: ...

    def block(self, digest: str) -> contents.Block: ...


class _NoSource:
    def __init__(self) -> None:
        self.versions = Versions(self.block)

    def media(self, digest: str, media_type: str, name: str) -> NoReturn:
        raise contents.missing(f"{name or 'a stored Media'} ({media_type})")

    def block(self, digest: str) -> NoReturn:
        raise contents.missing("a big value")


class Codec:
    """Turns values into text and back. `types` are classes to prefer when a stored name is missing or ambiguous."""

    def __init__(self, types: Iterable[type] = (), source: Source | None = None, codecs: Codecs | None = None) -> None:
        self._source = source or _NoSource()
        self._classes = Classes(types)
        self._custom = CustomTypes({} if codecs is None else codecs)

    def encode(self, value: Any) -> str:
        """`value` as text, or raise `UnstorableValue`."""
        packed, text = value, None
        try:
            if _is_plain(value, set()):
                text = to_json(value)
        except (ValueError, RecursionError):  # NaN, infinity and huge integers need tags.
            pass
        if text is None or not is_text(text):
            try:
                text = to_json(packed := Packer(self._splitter).whole(value))
            except Refusal as refusal:
                raise UnstorableValue(refusal.message()) from None
            except RecursionError:
                raise UnstorableValue("Cannot store a value that is nested this deeply. Flatten it.") from None
        return text if len(text) < LONG or (apart := contents.kept_apart.get()) is None else apart.shorten(packed, text)

    def decode(self, data: str) -> Any:
        """The value that `data` stands for, or raise `StoreError`."""
        try:
            return tags.parse(self._source.versions.expand(data), self._join)
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(
                f"A stored value cannot be rebuilt ({type(error).__name__}: {error}). "
                "Use the environment that wrote it, or restore the store from a backup."
            ) from error

    def forget_classes(self) -> None:
        """Search afresh for classes, in case some were defined again."""
        self._classes.forget()

    def _splitter(self, kind: type) -> Split | None:
        if kind is Media:
            return media.split
        return (
            self._custom.splitter(kind)
            or standard.SPLITS.get(kind)
            or instances.splitter(kind)
            or arrays.splitter(kind)
            or frames.splitter(kind)
            or self._custom.inherited_splitter(kind)
        )

    def _join(self, tag: str, *parts: Any) -> Any:
        if tag in _JOINS:
            return _JOINS[tag](*parts)
        if tag in instances.JOINS:
            return instances.JOINS[tag](self._classes, *parts)
        match tag:
            case "media":
                return media.join(self._source.media, *parts)
            case "blocks":
                return contents.join_blocks(self._source.block, *parts)
            case "codec":
                return self._custom.join(*parts)
        raise StoreError(f"A stored value has the unknown tag {tag!r}. Upgrade Loopwright to read it.")


_JOINS = standard.JOINS | arrays.JOINS | frames.JOINS


def _is_plain(value: Any, seen: set[int], depth: int = 1) -> bool:
    """Whether `value` is a tree of exactly JSON's types. `json` itself would quietly convert their look-alikes."""
    kind, parts = type(value), value
    if kind is dict and TAG not in value:
        for key in value:
            if type(key) is not str:
                return False
        parts = value.values()
    elif kind is not list and kind is not Log:
        return kind in _SCALARS
    if depth >= MAX_DEPTH or id(value) in seen:
        return False
    seen.add(id(value))
    for part in parts:  # noqa: SIM110 - a generator would cost more than the walk
        if type(part) not in _SCALARS and not _is_plain(part, seen, depth + 1):
            return False
    return True
