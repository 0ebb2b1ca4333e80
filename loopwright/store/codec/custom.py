"""The tag for the classes that a store's `codecs` make storable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from loopwright.core.base.errors import StoreError, UsageError
from loopwright.core.base.media import Media
from loopwright.store.codec.classes import name_of
from loopwright.store.codec.packer import SECRETS, Packer, Refusal, Split

Codecs = Mapping[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]]
"""By class, a function that turns an instance into a storable value, and one that turns that back."""

_RESERVED = (type(None), bool, int, float, str, bytes, list, dict, Media)
_EXAMPLE = "codecs={Class: (dump, load)}"


class CustomTypes:
    """One store's codecs."""

    def __init__(self, codecs: Codecs) -> None:
        if not isinstance(codecs, Mapping):
            raise UsageError(f"codecs must be a dict, not {type(codecs).__name__}. Write {_EXAMPLE}.")
        for cls, pair in codecs.items():
            if not isinstance(cls, type):
                raise UsageError(f"The keys of codecs must be classes, not {cls!r}. Write {_EXAMPLE}.")
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(callable, pair))):
                raise UsageError(f"The codec of {cls.__qualname__} must be two functions. Write {_EXAMPLE}.")
            if cls in _RESERVED:
                raise UsageError(f"A store writes {cls.__name__} itself. Remove it from codecs.")
        self._codecs = dict(codecs)
        self._by_name = {name_of(cls): cls for cls in codecs}
        if len(self._by_name) < len(codecs):
            raise UsageError("Two classes in codecs have the same module and name. Rename one.")
        self._tried: set[type] = set()

    def splitter(self, kind: type) -> Split | None:
        """How to split a value whose own class has a codec."""
        return partial(self._split, kind) if kind in self._codecs else None

    def inherited_splitter(self, kind: type) -> Split | None:
        """How to split a value by the codec of its nearest base class."""
        bases = () if issubclass(kind, SECRETS) else kind.__mro__
        return next(filter(None, map(self.splitter, bases)), None)

    def join(self, owner: str, name: str, dumped: Any) -> Any:
        """The value of the class `name`, by the codec of the class `owner`."""
        qualname = owner.partition(":")[2]
        moved = [cls for cls in self._codecs if cls.__qualname__ == qualname]
        if (cls := self._by_name.get(owner) or (moved[0] if len(moved) == 1 else None)) is None:
            raise StoreError(
                f"A stored value needs the codec of {owner}, which this store was not given. "
                f"Open the store with codecs={{{qualname}: (dump, load)}}."
            )
        try:
            value = self._codecs[cls][1](dumped)
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error}"
            raise StoreError(f"The codec of {owner} {problem}. Use the one that wrote the run.") from error
        if type(value).__qualname__ != name.partition(":")[2]:
            problem = f"gave a {type(value).__qualname__} for a stored {name}"
            raise StoreError(f"The codec of {owner} {problem}. Use the one that wrote the run.")
        return value

    def _split(self, owner: type, value: Any, packer: Packer) -> list[Any]:
        (dump, load), kind = self._codecs[owner], type(value)
        what, cure = f"a value of type {kind.__qualname__}", "Mend its entry in the store's codecs."
        try:
            dumped = dump(value)
            # Once for each class, so that a codec that cannot load fails now and not when the run resumes.
            loaded = kind if kind in self._tried else type(load(dump(value)))
        except Exception as error:
            raise Refusal(f"{what}, whose codec raised {type(error).__name__}: {error}", cure) from error
        if loaded is not kind:
            raise Refusal(f"{what}, which its codec loads as {loaded.__qualname__}", cure)
        if type(dumped) is kind:
            raise Refusal(f"{what}, which its codec dumps as another", cure)
        self._tried.add(kind)
        packer.keep_identity(value)
        return ["codec", name_of(owner), name_of(kind), packer.pack(dumped, str, "{dumped}")]
