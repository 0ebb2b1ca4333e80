"""Functions and judges as scorers."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
import json
import numbers
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy
from pydantic import BaseModel

from loopwright.conditions import LlmJudge
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.fields import is_async, maybe_await
from loopwright.core.runtime import engine
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.conversion import JsonConverter, preview
from loopwright.core.values.copying import copy_value
from loopwright.evaluation.versions import version_of

ScorerLike = Callable[..., Any] | LlmJudge
Scorers = Mapping[str, ScorerLike] | Sequence[ScorerLike] | ScorerLike


def match(output: Any, expected: Any) -> bool:
    """Whether the two are equal as data, since a file of cases cannot say what type a value has.

    So a model or a dataclass equals the dict of its fields, and the text "42" equals the number 42. True is not 1, and
    NaN equals nothing.
    """
    return _equal(output, expected, may_parse=True)


def _equal(left: Any, right: Any, *, may_parse: bool = False) -> bool:
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(_equal, left, right))
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        if left.keys() == right.keys():
            return all(_equal(item, right[key]) for key, item in left.items())
    elif isinstance(left, Set) and isinstance(right, list):  # a file has no sets
        return len(left) == len(right) and all(any(_equal(item, other) for other in right) for item in left)
    else:
        with contextlib.suppress(ValueError):  # from comparing arrays
            if (equal := left == right) is True or (equal is False and type(left) is type(right)):
                return equal and isinstance(left, bool) == isinstance(right, bool)
    if _is_record(left) and _is_record(right) and type(left).__name__ != type(right).__name__:
        return False
    gaps: list[Any] = []
    ours, theirs = (_Data(gaps=gaps).data(value) for value in (left, right))
    if may_parse and isinstance(ours, str) != isinstance(theirs, str):
        ours, theirs = _parsed(ours), _parsed(theirs)
    if gaps or kind_of(ours) is not kind_of(theirs) or (isinstance(ours, dict) and ours.keys() != theirs.keys()):
        return False
    return _equal(ours, theirs) if isinstance(ours, list | dict) else bool(ours == theirs)


class _Data(JsonConverter):
    def _float(self, value: float) -> float:
        return float(value)


def _is_record(value: Any) -> bool:
    return isinstance(value, BaseModel | enum.Enum) or dataclasses.is_dataclass(value)


def kind_of(value: Any) -> type:
    """A value's type, where numbers are all of one, and so are texts."""
    return next((kind for kind in (bool, str, numbers.Real) if isinstance(value, kind)), type(value))


def _parsed(value: Any) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value, str):
            return json.loads(value.lower() if value.lower() in ("true", "false") else value)
    return value


class Scorer:
    """A function of `output`, and of `expected` and `input` if it takes them, or a judge."""

    def __init__(self, name: str, call: Any) -> None:
        self.name, self._call = name, call
        self.is_judge = isinstance(call, LlmJudge)
        if self.is_judge:
            self.needs_expected = self.takes_expected = "state.expected" in call.prompt
            return
        try:
            self._signature = inspect.signature(call)
            if any(each.kind is each.VAR_POSITIONAL for each in self._signature.parameters.values()):
                self._signature = inspect.signature(match)  # as a decorator's wrapper has
            self._roles = _roles(self._signature)
            self.needs_expected, self.takes_expected = call is match, "expected" in self._roles.values()
        except (TypeError, ValueError):
            raise UsageError(
                f"the scorer {name!r} must be an LlmJudge, or a function of (output, expected), and `input` if need be"
            ) from None

    def version(self, model: Any, override: Any) -> str:
        """It differs if the scorer does, or the model that a judge would ask in a run with these."""
        asked = (override or self._call.model or model) if self.is_judge else None
        return version_of([self._call, asked], ignoring=("model", "retries", "timeout"))

    async def score(self, output: Any, case: Mapping[str, Any], ctx: Context, key: str) -> float:
        """The score of one output. A judge's call is recorded under `key`."""
        if self.is_judge:
            return float(await self._call.holds(self._call.initialize(), _Judged(output, case, ctx, key)))
        values, bound = {**case, "output": output}, self._signature.bind_partial()
        bound.arguments.update({name: copy_value(values.get(role)) for name, role in self._roles.items()})
        call = functools.partial(self._call, *bound.args, **bound.kwargs)
        value = await maybe_await(
            call() if self._call is match or is_async(self._call) else await engine.in_thread(call)
        )
        if not isinstance(value, numbers.Real | numpy.bool_) or not 0 <= float(value) <= 1:
            raise ValueError(f"it gave {preview(repr(value), 80)}, not true, false or a number from 0 to 1")
        return float(value)


def _roles(signature: inspect.Signature) -> dict[str, str]:
    """What each parameter gets: what its name says, or else the output and then, unless it is optional, `expected`."""
    roles = {name: name for name in ("output", "expected", "input") if name in signature.parameters}
    left = [role for role in ("output", "expected") if role not in roles]
    for name, each in signature.parameters.items():
        is_wanted = each.default is each.empty or left[:1] == ["output"]
        if name not in roles and is_wanted and each.kind is not each.VAR_KEYWORD:
            roles[name] = left.pop(0) if left else ""
    if "output" in left or "" in roles.values():
        raise TypeError
    return roles


def scorers_from(given: Scorers | None) -> list[Scorer]:
    """The scorers, by default `match`. Those that were not given names take their functions'."""
    if not isinstance(given, Mapping):
        listed: Sequence[Any] = given if isinstance(given, list | tuple) else [match if given is None else given]
        names = ["judge" if isinstance(each, LlmJudge) else getattr(each, "__name__", "score") for each in listed]
        if len(set(names)) < len(names):
            raise UsageError("two scorers have the same name: give a dict that names each")
        given = {name.replace("<lambda>", "score"): each for name, each in zip(names, listed, strict=True)}
    if not given:
        raise UsageError("`scorers` is empty: give at least one, or leave it out for `match`")
    return [Scorer(str(name), each) for name, each in given.items()]


class _Judged(Loop):
    """One output, as a judge expects to see it. Its prompt finds the answer at `state.expected`."""

    def __init__(self, output: Any, case: Mapping[str, Any], ctx: Context, key: str) -> None:
        super().__init__("case", case["input"])
        self.output, self.iteration, self._before = output, 1, False
        self._case, self._ctx, self._key = case, ctx, key

    @property
    def state(self) -> Mapping[str, Any]:
        return {"expected": self._case.get("expected")}

    async def call(self, agent: Any, value: Any = None) -> Any:
        return await self._ctx.call(agent, value, key=self._key)
