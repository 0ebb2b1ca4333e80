"""Turning text in any script into the words that the index holds.

SQLite's own tokenizers cannot split scripts without spaces, and fold the accents of Latin only.
"""

from __future__ import annotations

import re
import unicodedata

# Accents, Hebrew and Arabic vowel points, the Arabic stretch mark, and invisible marks. Indic vowel signs are letters.
_OPTIONAL = (
    r"[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    r"\u06d6-\u06ed\u200d\ufe00-\ufe0f]"
)
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"}
_ARABIC = {"\u0671": "\u0627", "\u0649": "\u064a", "\u06cc": "\u064a", "\u06a9": "\u0643", "\u0629": "\u0647"}
_SPELLINGS = _PLAIN | _ARABIC
_ARABIC_ARTICLE = r"^(?:[\u0648\u0641]?[\u0628\u0643]?\u0627\u0644|\u0648?\u0644\u0644)(?=..)"
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces, and Korean joins its particles to words.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_PIECE = rf"([{_UNSPACED}]+)|([^ +#{_UNSPACED}]+)((?:\+\+|#)(?![^ {_UNSPACED}]))?"
_KOREAN_PARTICLES = "은는이가을를의에도와과로만"


class _Folding(dict[int, str]):
    """A table for `str.translate` that works each character out once."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character.isdecimal():
            folded = str(unicodedata.decimal(character))
        elif re.match(_OPTIONAL, character):
            folded = ""
        elif unicodedata.category(character)[0] in "LMN" or character in "+#":
            folded = _SPELLINGS.get(character, character)
        else:
            folded = " "
        self[code] = folded
        return folded


_FOLDING = _Folding()


def folded(text: str) -> str:
    """`text` without case, accents or punctuation."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).casefold().translate(_FOLDING))


def words(text: str, *, in_query: bool = False) -> list[str]:
    """The words of `text`. Where a script does not mark them, each pair of characters counts as one."""
    found: list[str] = []
    for run, word, suffix in re.findall(_PIECE, folded(text)):
        if run:
            found += [run[start : start + 2] for start in range(len(run) - 1)]
            if not in_query or len(run) == 1:
                found += run
            elif len(run) == 2 and run[1] in _KOREAN_PARTICLES:
                found.append(run[0])
        else:
            found.append(word + suffix)  # C++ and C# are not C
            if not word.isascii() and (bare := re.sub(_ARABIC_ARTICLE, "", word)) != word:
                found.append(bare)
    return found
