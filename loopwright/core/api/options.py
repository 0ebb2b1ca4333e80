"""The options of `run`, `resume` and `fork`, and their validation."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, TypedDict

from loopwright.core.api.opening import StoreLike
from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import Model, ModelLike, is_pydantic_ai_model
from loopwright.core.execution.item_listener import ItemListener
from loopwright.core.journal.store import RunInfo, Store
from loopwright.core.values.copying import MISSING


class Source(NamedTuple):
    """The file that a workflow was loaded from, and the defaults that it gives a run."""

    file: str | None = None
    input: Any = None
    state: Mapping[str, Any] = {}
    model: ModelLike | None = None
    modules: Mapping[str, ModuleType] = {}
    """The file's own Python modules, where a store looks first for their classes."""
    override_model: ModelLike | None = None
    output_file: str | None = None
    open_output: Callable[[Any, str, bool], ItemListener] | None = None
    """Given the workflow, the output file that a run has or remembers, and whether the run is new."""
    files: tuple[str, ...] = ()
    """The other files that it names."""
    capture_content: bool = True


class _Services(TypedDict, total=False):
    deps: Any
    model: ModelLike | None


class RunOptions(_Services, total=False):
    """The keywords of `run`."""

    state: Mapping[str, Any] | None
    store: StoreLike | None
    run_id: str | None
    session: str | None
    capture_content: bool | None


class ResumeOptions(_Services, total=False):
    """The keywords of `resume`, beside `store`."""

    answers: Mapping[str, Any] | None
    retry_failed: bool


class ForkOptions(_Services, total=False):
    """The keywords of `fork`, beside `at` and `store`."""

    state: Mapping[str, Any] | None
    run_id: str | None


@dataclass
class Request:
    """What a caller asked for: a new run, or with `resume` an old one, or with `fork` a copy of one from `at`."""

    input: Any = MISSING
    state: Mapping[str, Any] | None = None
    deps: Any = None
    model: ModelLike | None = None
    store: StoreLike | None = None
    run_id: str | None = None
    session: str | None = None
    capture_content: bool | None = None
    resume: bool = False
    answers: Mapping[str, Any] | None = None
    retry_failed: bool = False
    fork: str | None = None
    at: str = ""
    waking: RunInfo | None = None
    """The run as it was found to be due, if nobody is watching this resume."""


def request_of(allowed: Any, options: Mapping[str, Any], **fixed: Any) -> Request:
    """A request from a method's keywords, which must be those of the TypedDict `allowed`."""
    if unknown := set(options) - set(allowed.__annotations__):
        raise TypeError(f"unexpected keyword {unknown.pop()!r}: the options are {', '.join(allowed.__annotations__)}")
    return Request(**options, **fixed)


def check_request(request: Request) -> None:
    """Raise `UsageError` if an option is of the wrong type, or one that is needed is missing."""
    model = None if is_pydantic_ai_model(request.model) else request.model
    expected: list[tuple[str, Any, Any, str]] = [
        ("state", request.state, Mapping, "a dict"),
        ("answers", request.answers, Mapping, "a dict from each question's id to its answer"),
        ("model", model, Model | str | list | tuple, 'a Model, a name such as "openai:gpt-6-luna", or a list'),
        ("store", request.store, (str, os.PathLike, Store), 'a path such as "runs.db", a URL, or a Store'),
        ("run_id", request.run_id, str, "a string"),
        ("session", request.session, str, 'a name such as "ann"'),
        ("capture_content", request.capture_content, bool, "True or False"),
        ("source", request.fork, str, "the id of a run"),
        ("at", request.at, str, 'a path such as "refine/3"'),
    ]
    for name, value, kinds, description in expected:
        if value is not None and not isinstance(value, kinds):
            raise UsageError(f"`{name}` takes {description}, not a {type(value).__name__}")
    if request.session is not None and (request.store is None or not request.session.strip()):
        raise UsageError('a session needs a name and a store, as in session="ann", store="runs.db"')
    if request.resume or request.fork is not None:
        if request.store is None:
            raise UsageError("only a stored run can be resumed or forked: pass the `store` that it ran with")
        if not (request.fork or request.run_id):
            raise UsageError("give the id of the run, which is `result.run_id`")
