"""A page's accessibility tree as compact text."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from loopwright.tools.shared.text import one_line, printable

TOGGLES = {"checkbox", "radio", "switch"}
_FIELDS = {"textbox", "searchbox", "spinbutton", "slider", "combobox", "listbox"}
_CONTROLS = {*TOGGLES, *_FIELDS, "link", "button", "tab", "option", "treeitem"}
_CONTROLS |= {"menuitem", "menuitemcheckbox", "menuitemradio"}
_FLAGS = ("checked", "disabled", "expanded", "pressed", "selected", "invalid", "required")
_CELLS = {"cell", "gridcell", "columnheader", "rowheader"}
_INLINE = {"text", "strong", "emphasis", "code", "mark", "subscript", "superscript", "time", "insertion"}


class Control(NamedTuple):
    """Something that can be clicked or typed in. `handle` is Playwright's name for it."""

    handle: str
    role: str
    name: str


class Snapshots:
    """Reads one document. An element keeps its ref, and `tag` sets the refs apart from any other document's."""

    def __init__(self, tag: str) -> None:
        self.tag = tag
        self.text = ""
        self.controls: dict[str, Control] = {}
        self._refs: dict[str, str] = {}

    @property
    def digest(self) -> str:
        """Equal for two snapshots that a model could not tell apart."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]

    def read(self, tree: list[Any], preformatted: list[str]) -> None:
        self.controls = {}
        lines = (" ".join(line.split()) for line in " ".join(map(self._render, tree)).split("\n"))
        self.text = printable(_respaced("\n".join(line for line in lines if line not in ("", "-")), preformatted))

    def _render(self, node: Any) -> str:
        if isinstance(node, str):
            return node
        role, name = node.get("role"), node.get("name", "")
        # A summary, which opens its details, comes as a generic element with a name.
        is_summary = role == "generic" and name and "children" not in node
        if "ref" in node and (role in _CONTROLS or node.get("cursor") == "pointer" or is_summary):
            return self._control(node)
        inside = self._inside(node) or name
        if role == "img":
            return f"(image: {name})" if name else ""
        if role == "deletion":
            return f"~~{inside}~~"
        if role in _INLINE:
            return inside
        if role in _CELLS:
            return f"{' '.join(inside.split())} |"
        lead = {"heading": "#" * node.get("level", 1), "listitem": "-", "row": "|"}.get(role, "")
        return f"\n{lead} {inside.strip()}\n"

    def _inside(self, node: dict[str, Any]) -> str:
        return " ".join(map(self._render, node.get("children", ()))) or str(node.get("text", ""))

    def _control(self, node: dict[str, Any]) -> str:
        role = node["role"] if node["role"] in _CONTROLS else "clickable"
        ref = self._refs.setdefault(node["ref"], f"{self.tag}{len(self._refs) + 1}")
        options = [c for c in node.get("children", ()) if isinstance(c, dict) and c.get("role") == "option"]
        name, facts, rest = node.get("name", ""), [flag for flag in _FLAGS if node.get(flag)], ""
        if role in _FIELDS and options and "ref" not in options[0]:
            chosen = [each.get("name", "") for each in options if each.get("selected")]
            listed = one_line(" | ".join(each.get("name", "") for each in options), 600)
            facts.append(f'value="{", ".join(chosen)}" options: {listed}')
        elif role in _FIELDS:
            name = name or node.get("placeholder", "")
            if "children" in node:
                rest = self._inside(node)
            elif node.get("text"):
                facts.append(f'value="{node["text"]}"')
        else:
            count = len(self.controls)
            rest = " ".join(self._inside(node).split())
            if len(self.controls) == count and len(rest) <= 200 and (not name or rest == name):
                name, rest = rest, ""
        if url := node.get("url"):
            facts.append(f"href={one_line(url, 200)}")
        self.controls[ref] = Control(node["ref"], role, name)
        return " ".join([f'[{ref} {role} "{name}"', *facts]) + f"] {rest}"


def _respaced(text: str, blocks: list[str]) -> str:
    """`text` with the line breaks and indents of `blocks`, such as code, which the accessibility tree drops."""
    if not (blocks := [block for block in blocks if "\n" in block.strip()]):
        return text
    places = [place for place, character in enumerate(text) if not character.isspace()]
    squeezed, pieces, searched, copied = "".join(text.split()), [], 0, 0
    for block in blocks:
        wanted = "".join(block.split())
        if (start := squeezed.find(wanted, searched)) >= 0:
            pieces += [text[copied : places[start]], block.strip("\n")]
            searched = start + len(wanted)
            copied = places[searched - 1] + 1
    return "".join([*pieces, text[copied:]])
