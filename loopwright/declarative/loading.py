"""`load`: from a file to an agent."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from loopwright.core.api.agent import BaseAgent, with_source
from loopwright.core.api.options import Source
from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import ModelLike
from loopwright.declarative.build import AGENT, MODEL, Builder, TooLarge
from loopwright.declarative.code.references import References
from loopwright.declarative.data.row_file import RowFile
from loopwright.declarative.diagnostics.warnings import doubt_data, doubt_given_key
from loopwright.declarative.includes import DEFAULTS, Broken
from loopwright.declarative.registry import own_registry
from loopwright.declarative.yaml.document import TOO_DEEP, Document, Place
from loopwright.interop import as_agent
from loopwright.llm.agent import check_handoff_names
from loopwright.models.resolve import resolve_model


class Checked(NamedTuple):
    """A workflow without mistakes. Unless it was checked `to_run`, it may hold stand-ins."""

    agent: BaseAgent
    warnings: list[str]


def load(
    path: str | os.PathLike[str],
    *,
    allow_import: Iterable[str] = (),
    state_keys: Iterable[str] | None = (),
    override_model: ModelLike | None = None,
) -> BaseAgent:
    """The workflow in a YAML file. All its mistakes are raised together, as one `UsageError`, and warnings are logged.

    `steps.py:name` runs a Python file inside the workflow's folder, afresh on each load. `package.module:name` is
    refused unless `allow_import` has that module or a package above it. `state_keys` names the keys of the state that
    the caller will supply; None stands for any. `override_model` replaces every model. The file may also be one of
    Google ADK's agent configs, or a Python file whose `root_agent` is ours or one that `as_agent` takes.
    """
    if override_model is not None:
        resolve_model(override_model)  # a mistyped name is refused before any step runs
    agent, warnings = check(
        Path(path), allow_import, state_keys, run_code=True, to_run=True, override_model=override_model
    )
    for warning in warnings:
        logging.getLogger("loopwright").warning("%s", warning)
    return agent


def check(
    path: Path,
    allow_import: Iterable[str],
    state_keys: Iterable[str] | None,
    *,
    run_code: bool,
    to_run: bool,
    override_model: ModelLike | None = None,
) -> Checked:
    """Read a workflow, or raise all its mistakes."""
    if path.suffix == ".py":
        check_handoff_names(agent := _root_agent(path, run_code, override_model))
        return Checked(agent, [])
    document = Document(path)
    if not isinstance(document.top.value, dict):
        document.top.report("a workflow file is a mapping with a `type`, such as `type: sequential`")
        document.check()
    file = path.resolve()
    references = References(file.parent, _listed(allow_import))
    if is_adk_config(document.top.value):
        from loopwright.declarative.adk import converted

        text = converted(document, references, override_model, run_code=run_code)
        # ADK's files cannot declare the state that a session starts with, so any key may be there.
        document, state_keys = Document(path.with_name(f"{path.name} (converted)"), text=text), None
    builder = Builder(references, run_code=run_code, to_run=to_run)
    top = builder.files.add(document)
    entries = top.entries()
    defaults = {key: replace(entries.pop(key), name=key) for key in DEFAULTS if key in entries}
    state, model = _state(defaults.get("state")), None
    captures = _captures_content(defaults.get("capture_content"))
    for key in defaults.keys() & {"input", "state"}:
        doubt_data(defaults[key])
    try:
        with own_registry():
            # The run's default, also where the top agent has a `model`, so that a run's choice overrides it.
            with contextlib.suppress(Broken):
                model = builder.build(defaults["model"], MODEL) if "model" in defaults else None
            agent = builder.build(top.holding(entries), AGENT)
        if state_keys is not None:
            given = list(_listed(state_keys))
            builder.state.check([*state, *given], references.mention)
            for key in given if state else ():
                if not builder.state.mentions(key) and not references.mention(key):
                    doubt_given_key(defaults["state"], key)
    except TooLarge:
        pass
    except RecursionError:
        top.report(f"{TOO_DEEP}. Does it use or include itself?")
    documents = builder.files.documents
    if mistakes := [mistake for each in documents for mistake in each.mistakes()]:
        raise UsageError("\n".join(mistakes))
    if run_code:  # or a member may be unread
        try:
            check_handoff_names(agent)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
    for name, place in builder.files.unused():
        place.document.warn(place.key, f"nothing has `use: {name}`, so this definition is not checked")
    source = Source(str(file), document.top.value.get("input"), state, model, references.modules.loaded, override_model)
    source = source._replace(open_output=RowFile, files=tuple(map(str, references.named)), capture_content=captures)
    return Checked(with_source(agent, source), [warning for each in documents for warning in each.warnings()])


def _root_agent(path: Path, run_code: bool, override_model: ModelLike | None) -> BaseAgent:
    """The `root_agent` of a Python file. As in ADK, an `app` comes first, so its plugins are never passed over."""
    if not run_code:
        raise UsageError(f"{path} is code, and cannot be read without running it: leave out --no-code")
    file = path.resolve()
    references = References(file.parent, ())
    try:
        names = vars(references.module(file.name))
    except ValueError as error:
        raise UsageError(str(error)) from None
    root, app = names.get("root_agent"), names.get("app")
    if type(app).__module__.startswith("google.adk.") and not isinstance(root, BaseAgent):
        root = app
    if root is None:
        raise UsageError(
            f"{path} has no `root_agent`. Give that name to the agent to run, "
            f"or name its functions in a YAML workflow, as in {path.name}:step"
        )
    source = Source(str(file), None, {}, None, references.modules.loaded, override_model, open_output=RowFile)
    return with_source(as_agent(root), source)


def is_adk_config(data: Any) -> bool:
    """Whether a file's content is Google ADK's rather than ours."""
    return isinstance(data, dict) and "type" not in data and not {"agent_class", "instruction"}.isdisjoint(data)


def _listed(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _captures_content(place: Place | None) -> bool:
    if place is not None and not isinstance(place.value, bool):
        place.report("this should be true or false")
    return place is None or place.value is True


def _state(place: Place | None) -> dict[str, Any]:
    if place is None or place.value is None:
        return {}
    if isinstance(place.value, dict) and all(isinstance(key, str) for key in place.value):
        return place.value
    place.report("this should be a mapping whose keys are text")
    return {}
