"""Reading a file as a document: its text, title, type and tags."""

from __future__ import annotations

import contextlib
import re
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, NamedTuple

from loopwright.core.base.encodings import guessed_text
from loopwright.tools.shared.text import one_line, printable

_KINDS = {"md": "markdown", "mdx": "markdown", "txt": "text", "": "text", "htm": "html", "yml": "yaml", "py": "python"}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_PASSAGE = 500


class Document(NamedTuple):
    """A file's searchable content."""

    title: str
    type: str
    tags: list[str]
    passages: list[str]


def read_document(path: Path, encoding: str | None) -> Document | None:
    """The document in a file, or None if the file is not text."""
    text = _decoded(path.read_bytes(), encoding)
    if text is None:
        return None
    suffix = path.suffix[1:].lower()
    kind = _KINDS.get(suffix, suffix)
    facts, text = _front_matter(re.sub(r"\r\n?", "\n", text))
    title = ""
    if kind == "html":
        page = _Page()
        page.feed(text)
        page.close()
        title, text = page.title, "".join(page.text)
    elif kind == "markdown" and (heading := re.match(r"\s*#+ +(.+)", text)):
        title = heading[1]
    tags = facts.get("tags") or []
    listed = tags if isinstance(tags, list) else _label(tags).split(",")
    return Document(
        _label(facts.get("title")) or _label(title) or _label(path.stem),
        _label(facts.get("type")) or _label(kind),
        list(dict.fromkeys(filter(None, map(_label, listed)))),
        _passages(text),
    )


def _label(value: Any) -> str:
    return printable(one_line(value, 200)) if isinstance(value, str) else ""


def _decoded(data: bytes, encoding: str | None) -> str | None:
    if data.startswith(b"%PDF-"):
        return None
    text = guessed_text(data, encoding)  # a search can afford a wrong guess
    return None if len(_CONTROL.findall(text[:8192])) > len(text[:8192]) // 100 else text


def _front_matter(text: str) -> tuple[dict[str, Any], str]:
    import yaml

    if match := _FRONT_MATTER.match(text):
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            facts = yaml.load(match[1], yaml.BaseLoader)  # every value stays text, so the tag `no` is not False
            if isinstance(facts, dict):
                others = [value for key, value in facts.items() if key not in ("title", "type", "tags")]
                return facts, "\n".join([*(value for value in others if isinstance(value, str)), text[match.end() :]])
    return {}, text


def _passages(text: str) -> list[str]:
    """Pieces short enough to show whole, cut at a sentence's end where there is one."""
    text, start, passages = " ".join(text.split()), 0, []
    while len(text) - start > _PASSAGE:
        low, high = start + _PASSAGE // 2, start + _PASSAGE
        cut = max(text.rfind(end, low, high) for end in (". ", "? ", "! ", "\u3002")) + 1
        cut = cut or text.rfind(" ", low, high) + 1
        passages.append(text[start : cut or high].strip())
        start = cut or high - 20  # a cut inside a word overlaps the next passage
    return [*passages, text[start:].strip()]


class _Page(HTMLParser):
    """The text of an HTML file."""

    _INLINE = frozenset(["a", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u", "wbr"])

    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        self.text: list[str] = []
        self._inside = ""

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self.handle_endtag(tag)
        self._inside = tag

    def handle_endtag(self, tag: str) -> None:
        self._inside = ""
        self.text.append("" if tag in self._INLINE else " ")

    def handle_data(self, data: str) -> None:
        if self._inside == "title":
            self.title = self.title or data
        elif self._inside not in ("script", "style"):
            self.text.append(data)

    def parse_marked_section(self, i: int, report: Any = 1) -> int:
        return self.parse_bogus_comment(i)  # older Pythons assert on a malformed one
