"""What a YAML syntax error most likely comes from."""

from __future__ import annotations

import re

import yaml

CURLY_QUOTES = "curly quotes do not quote, and become part of the text. Use straight ones (\" or ')"

SPECIAL_SPACE = "this is a special space, as pasted from a page. Use plain spaces"
FENCE = "this is a Markdown fence, not part of the content. Remove the lines of backticks"

_SLIPS = [  # what the parser says, what the line holds, and the cure
    ("", "^(?P<at>)```", FENCE),
    ("", r"^ *(?P<at>\t)", "a tab cannot indent YAML. Use spaces"),
    ("", "(?:^[ -]*|:)(?P<at>[\u00a0\u2003\u3000])", SPECIAL_SPACE),
    ("", "(?:^|[:,\\[{-]) *(?P<at>[\u201c\u201d\u201e\u2018])", CURLY_QUOTES),
    ("flow", r"(?:^|[:,\[])[^'\":,\[]*?(?P<at>\$\{)", 'inside {…} or […], put `${…}` in quotes, as in "${input}"'),
    ("escape", r'(?P<at>)"[^"]*\\', "a backslash starts an escape inside double quotes. Use single quotes"),
    ("mapping values", r"^[^:]*: +[^'\"\s].*?(?P<at>:)(?: |$)", "text with `: ` needs quotes, or a `|` block"),
    ("alias|cannot start", r"(?:^|[:-] )\s*(?P<at>[*@`%])", "text that starts with this character needs quotes"),
    ("block", r"[:-] +(?P<at>['\"\[{]).*['\"\]}] *[^\s#,\]}]", "quote the whole text, or use a `|` block"),
]
_UNSUPPORTED = [  # valid YAML that is not read: what the parser says, what the line holds, and the cure
    ("found ':'", r"(?:^|[-?,\[{])\s*(?P<at>):(?:\s|$)", "an entry with no key is not supported. Give it one"),
    ("unindented block", "^(?P<at>)", "a block that is not indented is not supported. Indent its lines"),
    ("found '<document end>'", r"^(?P<at>)\.\.\.", "a `...` that ends no content is not supported. Remove it"),
]


def explain_syntax(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, int, str]:
    """The line, the column and the message for a syntax error."""
    said = ", ".join(filter(None, (error.context, error.problem)))
    mark = error.problem_mark or error.context_mark
    if error.context_mark and re.search("quoted scalar|simple key|stream end", said) and "escape" not in said:
        mark = error.context_mark  # the parser notices only later
    line, column = (mark.line, mark.column) if mark else (0, 0)
    for near, text in enumerate(lines[max(line - 1, 0) : line], line - 1):
        if space := re.match(r"[ -]*\w+:(?=\u00a0)", text):  # it joins two lines, so the next one is blamed
            return near, space.end(), f"this is not valid YAML: {SPECIAL_SPACE}"
    text = "".join(lines[line : line + 1])[:500]
    for verdict, known in (("", _UNSUPPORTED), ("this is not valid YAML: ", _SLIPS)):
        for symptom, pattern, cure in known:
            if re.search(symptom, said) and (slip := re.search(pattern, text)):
                return line, slip.start("at"), verdict + cure
    if "quoted scalar" in said:
        said = "this quote is never closed"
    elif "simple key" in said:
        said = "a key needs a colon and a space after it, and text of several lines needs indenting"
    elif "flow" in said and error.context_mark:
        said += f". Close the bracket on line {error.context_mark.line + 1}, and quote text that has any of ,[]{{}}"
    elif "expected '<document start>'" in said:
        said = "this is outside the file's one document. Check its indentation, and put nothing after `...`"
    elif re.search("block|mapping values", said):
        said += ". Check that this line is indented like its siblings, and that the key above has `: `"
    return line, column, f"cannot read this YAML: {said}"  # a few rare forms are valid, and still end up here


def explain_lone_key(key: object) -> str:
    """The message for an entry of `{…}` that has no colon, which YAML would give the value null."""
    if ":" in str(key):
        return f"{key!r} is read as one key. Put a space after the colon"
    if isinstance(key, int):
        return "inside {…} a comma ends a value. Write a number as 0.5 or 1000"
    return f"{key!r} has no value. Put text in quotes if it starts with a brace or, inside {{…}}, has a comma"
