"""`load`: from a file to an agent."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from loopwright.core.agent import BaseAgent, Source
from loopwright.core.output_types import problems_in
from loopwright.declarative.document import Document
from loopwright.declarative.mistakes import DEFAULTS, report_errors
from loopwright.declarative.references import References
from loopwright.models.choice import ModelChoice

_BUILT_IN = ("accumulators", "conditions", "guards")
"""Packages whose classes must exist before a `type` can name them."""


def load(path: str | os.PathLike[str], *, allow_import: Iterable[str] = ()) -> BaseAgent:
    """The workflow in a YAML file. All its mistakes are raised together, as one `UsageError`.

    `steps.py:name` runs a Python file inside the workflow's folder, afresh on each load. `package.module:name` is
    refused unless `allow_import` has that module or a package above it.
    """
    for package in _BUILT_IN:
        importlib.import_module(f"loopwright.{package}")
    document = Document(Path(path))
    if not isinstance(document.data, dict):
        document.report(document.root, "a workflow file is a mapping with a `type`, such as `type: sequential`")
        document.check()
    file = Path(path).resolve()
    references = References(file.parent, [allow_import] if isinstance(allow_import, str) else allow_import)
    context = {"resolve": references.resolve, "folder": file.parent}
    state, model = _state(document), _model(document, context)
    try:
        fields = {key: value for key, value in document.data.items() if key not in DEFAULTS}
        agent = BaseAgent.model_validate(fields, context=context)
    except ValidationError as error:
        report_errors(document, error)
    except RecursionError:
        document.report(document.root, "the workflow is nested too deeply")
    document.check()
    source = Source(str(file), document.data.get("input"), state, model, references.modules.loaded)
    return agent._with(_source=source)


def _state(document: Document) -> Any:
    state = document.data.get("state")
    if state is not None and not (isinstance(state, dict) and all(isinstance(key, str) for key in state)):
        _report(document, "state", "this should be a mapping whose keys are text")
    return state or {}


def _model(document: Document, context: dict[str, Any]) -> Any:
    """The run's default, also where the top agent has a `model` of its own, so that a run's choice overrides it."""
    try:
        return TypeAdapter(ModelChoice).validate_python(document.data.get("model"), context=context)
    except ValidationError as error:
        return _report(document, "model", problems_in(error))


def _report(document: Document, key: str, message: str) -> None:
    assert document.root is not None
    document.report(document.entries(document.root)[key][1], f"{key}: {message}")
