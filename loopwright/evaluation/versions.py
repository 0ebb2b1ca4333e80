"""Telling whether an agent or a scorer is the one that an evaluation was run with."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Collection, Mapping
from typing import Any

from loopwright.core.base.model import Model
from loopwright.core.definitions.definition import Definition
from loopwright.core.values.code_digest import globals_of, held_by
from loopwright.core.values.fingerprint import fingerprint
from loopwright.evaluation.spelling import given_fields


def version_of(value: Any, *, ignoring: Collection[str] = ()) -> str:
    """A digest of what `value` declares: its options other than `ignoring`, its models' names and its functions' code.

    The data that a function refers to is left out, since it may change as the function runs.
    """
    seen: set[types.FunctionType] = set()

    def outline(part: Any) -> Any:
        if isinstance(part, str | int | float | None):
            return part
        if isinstance(part, list | tuple):
            return list(map(outline, part))
        if isinstance(part, Mapping):
            return {str(key): outline(item) for key, item in part.items()}
        if isinstance(part, Definition):
            fields = {name: outline(item) for name, item in given_fields(part) if name not in ignoring}
            return type(part).__name__, fields, outline(getattr(type(part), "execute", None))
        if isinstance(part, Model):
            return f"{part.provider}:{part.name}"
        if isinstance(part, functools.partial):
            return outline([part.func, part.args, part.keywords])
        if isinstance(function := getattr(part, "__func__", None) or inspect.unwrap(part), types.FunctionType):
            if function in seen or str(function.__module__).startswith("loopwright."):  # an upgrade changes ours
                return function.__name__
            seen.add(function)
            held = [each for cell in function.__closure__ or () for each in held_by(cell)]
            helpers = [each for each in (*globals_of(function).values(), *held) if inspect.isfunction(each)]
            return function.__code__, outline(helpers)
        return (part if isinstance(part, type | types.BuiltinFunctionType) else type(part)).__name__

    return fingerprint(outline(value))
