"""The complexity gate: a guess, from its wording alone, at whether a prompt needs a tool loop."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import Media, media_in
from loopwright.core.expressions.evaluate import FUNCTIONS
from loopwright.llm.complexity_phrases import KOREAN, KOREAN_QUESTION_ENDINGS, LANGUAGES, UNIVERSAL, Language

EDGE = 400
"""Characters read at each end of a prompt. A request comes before or after what is pasted, and this bounds the time."""
LONG_QUESTION = 25
"""Words."""
GAP = 8
"""The most words that a phrase's `...` passes over."""

_MARKS = "\u0300-\u036f\u0640\u064b-\u065f\u0670\xad\u200b-\u200f"  # Accents, Arabic vowels and tatweel, invisibles.
_MARK = re.compile(f"[{_MARKS}]+")
_MARK_PILE = re.compile(r"[^\w\s]{30}")
_CUT_WORD = re.compile(rf"[\w{_MARKS}]*")
_SPELLINGS = {"\u0671": "\u0627", "\u0649": "\u064a", "\u0629": "\u0647", "\u02bc": "'", "\u061f": "?", "\u060c": ","}
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_STOP = re.compile(r"[.!?¿¡;:\n\r\u061b]+")
# A change of script also ends a word, since Korean endings and Arabic articles attach to Latin ones.
_TOKEN = re.compile(r"[0-9a-z_\xdf-\u024f]+|[^\W0-9a-z_]+|[.,]")
_LIST_ITEM = re.compile(r"^[ \t]{0,8}(?:[-*+•◦▪·\u2013]|\d\d?[.)-]|[a-z][.)])[ \t]+\S", re.MULTILINE)
_INLINE_ITEM = re.compile(r"(?<![^\s(:])(\d)[.)] ")


def needs_tools(prompt: str | Media | Sequence[str | Media] | None, tools: bool | Collection[object] = True) -> bool:
    """Whether `prompt` looks as if it needs a tool loop, and not a direct answer.

    It does when it asks to search, compute, create or analyse, is a long question, or holds a list. `tools` is the
    tools at hand, or whether there are any: without them the answer is no, as it is for a blank prompt. Of a
    prompt with media, only the text is read.
    """
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    if media_in(parts):
        prompt = "\n".join([part for part in parts if isinstance(part, str)])
    if prompt is not None and not isinstance(prompt, str):
        raise UsageError(
            f"needs_tools reads text, not {type(prompt).__name__}: pass the part that holds the prompt, "
            "as in needs_tools(input.question)"
        )
    if not tools or not prompt:
        return False
    text = _edges(_fold(_edges(prompt)))  # Folding can lengthen text: one Arabic ligature is 18 letters.
    tokens = [".", *_TOKEN.findall(_STOP.sub(".", _NUMBER.sub("0", text))), "."]
    return _has_phrase(tokens) or bool(_PATTERNS.search(text)) or _is_long_question(text, tokens) or _has_list(text)


def _edges(text: str) -> str:
    """Both ends of a long text, less the words that were cut: half of "research" must not be read as "search"."""
    if len(text) <= 2 * EDGE:
        return text
    head = _CUT_WORD.sub("", text[EDGE - 1 :: -1], count=1)[::-1]
    return f"{head}\n{_CUT_WORD.sub('', text[-EDGE:], count=1)}"


def _fold(text: str) -> str:
    """One spelling for all the ways to type the same text."""
    text = _MARK_PILE.sub(r"\g<0> ", text)  # Normalising a pile of accents takes quadratic time, so break it up.
    text = _MARK.sub("", unicodedata.normalize("NFKD", text)).casefold()
    for variant, usual in _SPELLINGS.items():
        text = text.replace(variant, usual)
    return unicodedata.normalize("NFC", text)  # Puts Korean syllables back together.


def _is_long_question(text: str, tokens: list[str]) -> bool:
    if len(text.split()) < LONG_QUESTION:
        return False
    opens_as_one = tokens[1] in _QUESTION_WORDS
    return "?" in text or "¿" in text or opens_as_one or text.rstrip(". \n").endswith(KOREAN_QUESTION_ENDINGS)


def _has_list(text: str) -> bool:
    return len(_LIST_ITEM.findall(text)) > 1 or "12" in "".join(_INLINE_ITEM.findall(text))


class _Phrase(NamedTuple):
    """What must stand before a phrase's first word, right after it, and later in the sentence."""

    before: frozenset[str] | None
    after: list[frozenset[str]]
    later: frozenset[str] | None


def _has_phrase(tokens: list[str]) -> bool:
    for position, token in enumerate(tokens):
        for before, after, later in _PHRASES.get(token, ()):
            if before and tokens[position - 1] not in before:
                continue
            end = position + 1
            for slot in after:
                if tokens[end] not in slot:  # No slot holds the closing full stop, so this stays in range.
                    break
                end += 1
            else:
                if not later or _comes_soon(later, tokens[end : end + GAP + 1]):
                    return True
    return False


def _comes_soon(words: frozenset[str], tokens: list[str]) -> bool:
    return not words.isdisjoint(tokens) and ("." not in tokens or not words.isdisjoint(tokens[: tokens.index(".")]))


def _forms(slot: str, prefixes: list[str], suffixes: list[str]) -> frozenset[str]:
    """Every token that fills a slot."""
    typed_without_umlauts = slot.replace("ä", "ae").replace("ö", "oe").replace("ü", "ue")
    return frozenset(
        prefix + word.removesuffix("+") + suffix
        for word in set(_fold(f"{slot}|{typed_without_umlauts}").replace("#", "0").split("|"))
        for prefix in prefixes
        for suffix in (suffixes if word.endswith("+") else [""])
    )


def _parse(language: Language) -> Iterator[tuple[frozenset[str], _Phrase]]:
    """Each phrase of a language, with the tokens that can start it."""
    prefixes, suffixes = ["", *language.prefixes.split()], ["", *language.suffixes.split()]
    contexts = {"^": frozenset([".", ",", *_fold(language.lead_ins).split()]), "#": frozenset("0")}
    for line in language.phrases.strip().splitlines():
        near, _, far = line.partition(" ... ")
        slots = near.split()
        before = contexts[slots.pop(0)] if slots[0] in contexts else None
        first, *after = (_forms(slot, prefixes, suffixes) for slot in slots)
        yield first, _Phrase(before, after, _forms(far, prefixes, suffixes) if far else None)


def _index() -> dict[str, list[_Phrase]]:
    index: dict[str, list[_Phrase]] = {}
    for language in LANGUAGES:
        for starts, phrase in _parse(language):
            for token in starts:
                index.setdefault(token, []).append(phrase)
    return index


def _patterns() -> re.Pattern[str]:
    lines = KOREAN.replace("$", r"[.!?\n]|$").strip().splitlines()
    korean = [" ?".join(f"(?:{slot})" for slot in line.split()) for line in lines]
    return re.compile("|".join(korean + [line.strip() for line in UNIVERSAL.strip().splitlines()]))


# Built at import, so that the first call is quick too. A dict of words is far cheaper to build than a regex of them.
_PHRASES = _index()
_PATTERNS = _patterns()
_QUESTION_WORDS = frozenset(_fold(" ".join(language.question_words for language in LANGUAGES)).split())

# The expression language lives in `core`, which may not import this package.
FUNCTIONS["needs_tools"] = needs_tools
