"""Plain data as YAML that is easy to read."""

from __future__ import annotations

import re
from typing import Any

import yaml

_NEEDS_QUOTES = re.compile(r"^[-+.\d]\S*\Z|^[\u2018-\u201e]|[\x85\u2028\u2029]")
"""What PyYAML would leave bare and we would not read as it is: 1e3, curly quotes and rare line breaks."""


def to_yaml(data: Any) -> str:
    """`data` in its own order, with text of several lines as blocks."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if _NEEDS_QUOTES.search(text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
