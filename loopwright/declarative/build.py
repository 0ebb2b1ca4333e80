"""From the values in a file to definitions, inside out, so that one mistake hides no other."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from loopwright.accumulators import Accumulator, Vote
from loopwright.conditions import Condition, Consensus
from loopwright.core.api.agent import Approval, BaseAgent
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.definitions.definition import Definition, loader_warnings
from loopwright.core.definitions.fields import REFERENCE
from loopwright.core.definitions.output_types import OutputType
from loopwright.core.definitions.retry import Retry
from loopwright.declarative.code.references import References
from loopwright.declarative.diagnostics import messages, warnings
from loopwright.declarative.diagnostics.cross_checks import StateUse, check_signature
from loopwright.declarative.diagnostics.placeholders import stand_in
from loopwright.declarative.includes import Broken, Files
from loopwright.declarative.registry import registered, types_of
from loopwright.declarative.schema.field_types import APPROVAL, CODE, DATA, Shape, keys_of
from loopwright.declarative.settings import VARIABLE, ModelSettings, Unset, with_environment
from loopwright.declarative.yaml.document import TOO_DEEP, Place
from loopwright.declarative.yaml.syntax import DEEPEST
from loopwright.llm.toolbox import ToolLike
from loopwright.llm.toolset import Toolset
from loopwright.models.resolve import ModelChoice
from loopwright.workflows.branch import BranchAgent

_MOST_SETTINGS = 10_000
"""Counted with every alias, `use` and `include` expanded. A value of plain data counts a twentieth."""
AGENT, MODEL = Shape("definition", BaseAgent), Shape("model")
_PARTS = ("definition", "tool", "model", "output_type")
_LIMITS = ("integer", "number", "seconds", "boolean", "choice", "model")
"""The kinds of setting that may come from the environment anywhere. Text may only in a model or a toolset."""
_YES_OR_NO = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
"""As a boolean setting reads them. `needs_approval` would take them for expressions."""


class TooLarge(Exception):
    """A limit was passed, and noted. Nothing more is read."""


class Builder:
    """Without `run_code` no Python is imported. Without `to_run`, what only a run needs is just a warning."""

    def __init__(self, references: References, *, run_code: bool, to_run: bool) -> None:
        self.files = Files(references)
        self.state = StateUse()
        self._references = references
        self._run_code = run_code
        self._to_run = to_run
        self._has_unread_imports = False
        self._owners: list[type[Definition]] = []
        self._models: dict[object, Any] = {}
        """By their place in a file, so that the agents which `use` one model share its limits."""
        self._depth, self._count = 0, 0.0

    def build(self, place: Place, shape: Shape) -> Any:
        """The value for a constructor. After a mistake, which is noted, a stand-in, or else raise `Broken`."""
        self._depth += 1
        self._count += 1 if shape != DATA else 0.05
        try:
            if self._depth > DEEPEST or self._count > _MOST_SETTINGS:
                too_many = f"the workflow expands to more than the limit of {_MOST_SETTINGS:,} settings"
                place.report(f"{TOO_DEEP}. Does it use or include itself?" if self._depth > DEEPEST else too_many)
                raise TooLarge
            return self._value(place, shape)
        except ValidationError as error:
            messages.report_errors(place, error)
        except Unset as error:
            (place.report if self._to_run else place.warn)(str(error))
        except ValueError as error:
            place.report(str(error))
        except Broken:
            pass
        finally:
            self._depth -= 1
        return stand_in(shape)

    def context(self, place: Place) -> dict[str, Any]:
        """The context for validators, some of which resolve names or paths themselves."""
        return {"folder": place.folder, "resolve": functools.partial(self._code, place, CODE)}

    def _value(self, place: Place, shape: Shape) -> Any:
        is_text = shape.kind == "text" or shape.of is str
        takes_link = is_text or shape.kind in (*_PARTS, "list", *_LIMITS)
        if takes_link and (target := self.files.follow(place, as_text=is_text)):
            return self.build(target, shape)
        self._import()
        value = place.value
        if place.name in ("params", "settings") and shape.kind == "mapping":
            warnings.doubt_data(place)
        if shape.kind == "integer" and re.fullmatch(r"['\"]?[1-9]\d{0,2}\.000['\"]?", place.written):
            raise ValueError("the point is a decimal mark, and does not group thousands. Write the digits alone")
        if isinstance(value, dict) and place.name == "needs_approval" and shape.kind in ("code", "boolean"):
            shape = APPROVAL
        if isinstance(value, dict) and shape.kind in _PARTS:
            return self._mapping(place, shape)
        if isinstance(value, list) and shape.kind == "model":
            return _adapter(shape.kind).validate_python(self._items(place, shape), context=self.context(place))
        if isinstance(value, list) and shape.of is Condition:
            return self._items(place, shape)
        if isinstance(value, list | dict) and shape.kind not in _PARTS:
            if shape.kind == "list" and isinstance(value, dict):
                raise ValueError(f"`{place.name}` should be a list: start each item with `- `")
            is_template = shape.kind == "template" and not is_text
            return self._items(place, shape if is_template else shape.of if isinstance(shape.of, Shape) else DATA)
        if isinstance(value, str):
            value = self._text(place, shape)
        if value is None and shape.kind in _PARTS and place.key is place.node:
            raise ValueError("this item is empty: fill it in, or remove its `-`")
        if value is None or shape.kind not in _PARTS:
            return value
        if isinstance(value, str) and place.name == "handoffs":
            return value
        if shape.kind == "definition":
            return self._short_form(value, shape.of)
        return _adapter(shape.kind).validate_python(value, context=self.context(place))

    def _items(self, place: Place, shape: Shape) -> Any:
        entries, built = place.entries(), {}
        for key, entry in entries.items():
            with contextlib.suppress(Broken):
                built[key] = self.build(entry, shape)
        if len(built) < len(entries):
            raise Broken
        return built if isinstance(place.value, dict) else list(built.values())

    def _text(self, place: Place, shape: Shape) -> Any:
        text: str = place.value
        if place.name == "on" and self._owners[-1] is Retry:
            return self._error_name(place)
        if (
            place.name == "needs_approval" or (place.name == "when" and self._owners[-1] is Approval)
        ) and text.lower() in _YES_OR_NO:
            return _YES_OR_NO[text.lower()]
        if place.name == "handoffs" and shape.kind == "definition" and not REFERENCE.fullmatch(text):
            return text  # the name of another agent of the team
        if shape.kind == "template":
            warnings.doubt_template(place)
        elif shape.kind in ("text", "path", "data") and place.name not in ("description", "output_type", "parameters"):
            warnings.doubt_text(place)
        if shape.kind != "template" and VARIABLE.search(text):
            is_private = bool(self._owners) and issubclass(self._owners[-1], Toolset | ModelSettings)
            if shape.kind in _LIMITS or (is_private and shape.kind != "code"):
                text = with_environment(text)
            elif shape.kind != "code":
                raise ValueError("`${env.NAME}` is for settings, such as a model's. Here its value would be stored")
        if shape.kind in (*_PARTS, "code"):
            if REFERENCE.fullmatch(text) and (shape.kind != "model" or text.rpartition(":")[0].endswith(".py")):
                return self._code(place, shape, text)
            is_answer = place.name == "answer" and issubclass(self._owners[-1], Consensus | Vote)
            if text.isidentifier() and not is_answer and place.name not in ("metric", "track", "by", "keep"):
                if shape.kind == "tool" and text in registered(Toolset):
                    return self._definition(place, registered(Toolset)[text], {})
                if text in (named := registered()):
                    self.state.has_code = True
                    return named[text]
                if self._has_unread_imports and text not in ("input", "output", "state", "loop"):
                    return self._unchecked(place, shape, text)
        if shape.kind in ("template", "code") or shape.of is Condition:
            self.state.note(place, text, is_template=shape.kind == "template")
        if shape.kind == "path":
            return place.folder / os.path.expanduser(text)
        if shape.kind == "integer" and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d\d?", text):
            return float(text)
        if shape.kind == "choice":
            return next((choice for choice in shape.of if str(choice).lower() == text.lower()), text)
        return text

    def _code(self, place: Place, shape: Shape, reference: str) -> Any:
        self.state.has_code = True
        if not self._run_code:
            where, _, name = reference.rpartition(":")
            self._references.inspect(where, place.folder, name)
            if place.name == "working_state":
                raise Broken
            return stand_in(shape, re.sub(r"\W", "_", name, flags=re.ASCII))
        found = self._references.resolve(reference, place.folder)
        if self._owners and self._owners[-1].__module__.startswith("loopwright."):
            check_signature(place.name, found)
        return found

    def _error_name(self, place: Place) -> Any:
        """A retry matches exceptions by their bare names, so `steps.py:Busy` or `httpx.ReadError` never would."""
        if REFERENCE.fullmatch(place.value):
            found = self._code(place, CODE, place.value)
            return found if self._run_code else found.__name__
        warnings.doubt_error_name(place, name := str(place.value).rpartition(".")[2])
        return name

    def _import(self) -> None:
        while self.files.imports:
            entry, self.state.has_code = replace(self.files.imports.pop(0), name="imports"), True
            self._has_unread_imports = not self._run_code
            try:
                if not isinstance(entry.value, str):
                    raise ValueError("name a Python file, such as steps.py, or an installed module")
                (self._references.module if self._run_code else self._references.inspect)(entry.value, entry.folder)
            except ValueError as error:
                entry.report(str(error))

    def _unchecked(self, place: Place, shape: Shape, name: str) -> Any:
        if shape.kind == "tool" and name in ("stop", "exit_loop", *types_of(Toolset)):
            return name
        if shape.kind != "output_type":
            place.warn(f"{name!r} is not checked, because only the code in `imports` could define it")
        return stand_in(shape)

    def _short_form(self, value: Any, family: type[Definition]) -> Any:
        types = types_of(family)
        if isinstance(value, str) and value in types and value != "loop":
            raise ValueError(f"{value!r} alone is only text. Did you mean {{type: {value}}}?")
        if family is Condition and isinstance(value, int | float):
            raise ValueError("this is no condition. Write an expression, or for a count {type: fixed, iterations: N}")
        if types and family is not Condition and not callable(value) and not isinstance(value, Definition):
            near = hint(value, registered()) if isinstance(value, str) else ""
            shown = "a list" if isinstance(value, list) else repr(value)
            cure = " Put several steps in {type: sequential, steps: […]}." * (shown == "a list" and family is BaseAgent)
            kinds = ", ".join(sorted(types))
            raise ValueError(f"expected steps.py:name or a mapping with a `type` ({kinds}), not {shown}.{near}{cure}")
        return family.model_validate(value)

    def _mapping(self, place: Place, shape: Shape) -> Any:
        entries = place.entries()
        if shape.kind == "output_type":
            return _adapter(shape.kind).validate_python(self._items(place, DATA))
        if shape.kind == "model":
            return self._model(place)
        family = shape.of or BaseAgent
        if not (types := types_of(family, adk=str(place.value.get("type")).lower().startswith("adk"))):
            return self._definition(place, family, entries)
        kind = entries.pop("type").value if "type" in entries else None
        if shape.kind == "tool":
            kind = kind or ("agent_tool" if "agent" in entries else "tool")
            types = types if kind in types else types_of(Toolset) | types
        elif family is Accumulator and any(isinstance(value, dict) for value in place.value.values()):
            if not isinstance(kind, str):
                return self._items(place, shape)
        elif family is Accumulator and kind is None and entries and not messages.near_miss("type", entries):
            return self._items(place, shape)
        spellings = {messages.folded(name): member for name, member in types.items()}
        if isinstance(kind, str) and (member := types.get(kind) or spellings.get(messages.folded(kind))):
            return self._definition(place, member, entries)
        self.state.written.update(re.findall(r"'output_key': '(\w+)'", str(place.value)))
        if isinstance(kind, str) and self._has_unread_imports:
            return self._unchecked(place, shape, kind)
        messages.report_unknown_type(place, types)
        raise Broken

    def _model(self, place: Place) -> Any:
        settings = self._definition(place, ModelSettings, place.entries())
        if misfit := settings.misfit():
            place.entries()[misfit].report_key(f"{misfit!r} does not apply to this provider: remove it")
            raise Broken
        try:
            return self._models.setdefault(place.node, settings.model())
        except UsageError as error:
            (place.report if self._to_run or "no API key" not in str(error) else place.warn)(str(error))
            raise Broken from None

    def _definition(self, place: Place, member: type[Definition], entries: dict[Any, Place]) -> Any:
        keys, fields, known = keys_of(member), {}, {}
        self.state.has_code |= not member.__module__.startswith("loopwright.")
        self._owners.append(member)
        try:
            for key, entry in entries.items():
                spelling = next((name for name in keys if key in (name, keys[name].field)), None)
                if spelling is None or spelling in known:
                    messages.report_unknown_key(entry, key, member.type, keys, is_top=len(self._owners) == 1)
                    continue
                known[spelling] = replace(entry, name=spelling)
                with contextlib.suppress(Broken):
                    fields[spelling] = self.build(known[spelling], keys[spelling].shape)
        finally:
            self._owners.pop()
        written = fields.get("key", "todos") if member.type == "todos" else fields.get("output_key")
        self.state.written.update([written] if isinstance(written, str) else [])
        absent = [name for name, key in keys.items() if key.required and name not in known]
        for name in absent:
            if not messages.near_miss(name, entries.keys() - known.keys()):
                place.report(f"`{member.type}` needs the key {name!r}")
        make = functools.partial(member.model_validate, context=self.context(place))
        doubts: list[str] = []
        before = loader_warnings.set(doubts)
        try:
            built = make(fields)
        except ValidationError as error:
            if all(each["loc"] for each in error.errors()):
                messages.report_errors(place.holding(known), error, skip={*absent, *(known.keys() - fields.keys())})
            elif len(fields) == len(entries):  # a rule between keys cannot be judged while one of them is missing
                messages.report_clash(place.holding(known), error, make, fields)
            raise Broken from None
        finally:
            loader_warnings.reset(before)
        for doubt in doubts:
            known.get("timeout", place).warn(doubt)
        if isinstance(built, BranchAgent):
            warnings.doubt_cases(known["cases"], built.select, built.cases)
        return built


@functools.cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    annotations: dict[str, Any] = {"tool": ToolLike, "model": ModelChoice, "output_type": OutputType}
    return TypeAdapter(annotations[kind], config={"arbitrary_types_allowed": True})
