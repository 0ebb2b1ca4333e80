"""PyYAML's reader, which follows YAML 1.1, brought up to YAML 1.2."""

from __future__ import annotations

import re
from typing import Any

import yaml

STANDARD = "tag:yaml.org,2002:"
PLAIN = "?"
"""The tag of a scalar with neither quotes nor a tag, whose spelling decides its type."""
DEEPEST = 100

_SPACE = "\0 \t\n"
_SPACE_OR_FLOW = _SPACE + ",[]{}"
_GAP = re.compile(r"\t[ \t]*")
_NAME = re.compile(r"[^\0 \t\n,\[\]{}]+")
_WORD_IN_BLOCK = re.compile(r"(?:[^\0 \t\n:]|:(?![\0 \t\n]))+")
_WORD_IN_FLOW = re.compile(r"(?:[^\0 \t\n:,\[\]{}]|:(?![\0 \t\n,\[\]{}]))+")
_BETWEEN_WORDS = re.compile(r"[ \t\n]*")
_MARKER = re.compile(r"(?<=\n)(---|\.\.\.)[\0 \t\n]")
_BREAKS_NO_MORE = dict.fromkeys(map(ord, "\x85\u2028\u2029"), "\ufffd")


class TooDeep(yaml.MarkedYAMLError):
    """Nesting past `DEEPEST`."""


class Composer(yaml.BaseLoader):
    """Gives the nodes of a text whose lines end in a line feed."""

    def __init__(self, text: str) -> None:
        if text.endswith((" ", "\t")) and text.rpartition("\n")[2].isspace():
            text += "\n"  # a block scalar counts a last line of spaces as a line
        super().__init__(text.translate(_BREAKS_NO_MORE))
        self._text = text + "\0"
        self._depth = 0
        self._anchor_names: set[str] = set()
        self._brackets: list[Any] = []
        self._after_json = False
        """Whether the last token ended a quoted or bracketed value, after which a colon needs no space."""

    def prefix(self, length: int = 1) -> str:
        """The text ahead as it was written. The scanner's own copy hides what YAML 1.1 took for line breaks."""
        return self._text[self.index : self.index + length]

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return PLAIN
        return STANDARD + {yaml.ScalarNode: "str", yaml.SequenceNode: "seq", yaml.MappingNode: "map"}[kind]

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > DEEPEST:
            raise TooDeep(problem_mark=parent.start_mark)
        parser: Any = self
        if not isinstance(event := parser.peek_event(), yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # a name may be given again
        if isinstance(event, yaml.ScalarEvent) and event.tag == "!":
            event.tag = STANDARD + "str"
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def fetch_more_tokens(self) -> None:
        scanner: Any = super()
        scanner.fetch_more_tokens()
        last = self.tokens[-1]
        is_quoted = isinstance(last, yaml.ScalarToken) and not last.plain
        self._after_json = is_quoted or isinstance(last, yaml.FlowMappingEndToken | yaml.FlowSequenceEndToken)

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        if self.flow_level >= DEEPEST:  # the scanner reads far ahead of the composer, at a quadratic cost
            raise TooDeep(problem_mark=self.get_mark())
        self._brackets[max(self.flow_level, 0) :] = [TokenClass]
        super().fetch_flow_collection_start(TokenClass)

    def stale_possible_simple_keys(self) -> None:
        """Inside braces, a key may be of any length and span lines."""
        for level, key in self.possible_simple_keys.items():
            if level > 0 and self._brackets[level - 1] is yaml.FlowMappingStartToken:
                key.line, key.index = self.line, self.index
        scanner: Any = super()
        scanner.stale_possible_simple_keys()

    def check_key(self) -> bool:
        return self._stands_alone()

    def check_value(self) -> bool:
        return self._stands_alone() or (self.flow_level > 0 and self._after_json)

    def check_plain(self) -> bool:
        scanner: Any = super()
        return self._text[self.index] in "?:" or bool(scanner.check_plain())

    def _stands_alone(self) -> bool:
        return self._text[self.index + 1] in (_SPACE_OR_FLOW if self.flow_level else _SPACE)

    def scan_to_next_token(self) -> None:
        """Also pass over the tabs that YAML 1.2 and JSON allow: all but those that indent a block."""
        while True:
            super().scan_to_next_token()
            if not (gap := _GAP.match(self._text, self.index)):
                return
            starts_line = not self._text[self.index - self.column : self.index].strip()
            if starts_line and not self.flow_level and self._text[gap.end()] not in "#\n\0":
                if self.column <= self.indent:
                    return
                self.allow_simple_key = False
            self._skip_to(gap.end())

    def scan_anchor(self, TokenClass: Any) -> Any:
        start = self.get_mark()
        if not (found := _NAME.match(self._text, self.index + 1)):
            raise yaml.scanner.ScannerError("while scanning an alias or an anchor", start, "found no name", start)
        name = found[0]
        if TokenClass is yaml.AnchorToken:
            self._anchor_names.add(name)
        elif name not in self._anchor_names and name.partition(":")[0] in self._anchor_names:
            name = name.partition(":")[0]  # `*key: value`, as YAML 1.1 allows
        self._skip_to(found.start() + len(name))
        return TokenClass(name, start, self.get_mark())

    def scan_block_scalar(self, style: Any) -> Any:
        token = super().scan_block_scalar(style)
        goes_on = self._text[self.index] != "\0" and not _MARKER.match(self._text, self.index)
        if self.indent < 0 and self.column == 0 and goes_on and not token.value.strip():
            raise yaml.scanner.ScannerError(None, None, "found an unindented block", self.get_mark())
        return token

    def scan_plain(self) -> Any:
        text, words = self._text, _WORD_IN_FLOW if self.flow_level else _WORD_IN_BLOCK
        start, pieces, joint = self.get_mark(), [], ""
        word = words.match(text, self.index)
        while word:
            pieces += [joint, word[0]]
            self._skip_to(word.end())
            gap = _BETWEEN_WORDS.match(text, self.index)
            assert gap is not None
            breaks, indent = gap[0].count("\n"), gap[0].rpartition("\n")[2].partition("\t")[0]
            is_outdented = breaks and not self.flow_level and len(indent) <= self.indent
            if is_outdented or text[gap.end()] == "#" or _MARKER.match(text, gap.end()):
                break
            joint = ("\n" * (breaks - 1) or " ") if breaks else gap[0]
            word = words.match(text, gap.end())
        return yaml.ScalarToken("".join(pieces), True, start, self.get_mark())

    def _skip_to(self, index: int) -> None:
        reader: Any = self
        reader.forward(index - self.index)
