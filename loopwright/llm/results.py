"""What a model is told that a tool returned."""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from pydantic import AliasChoices, BaseModel

from loopwright.core.base.media import Content
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import Converter, UnconvertibleValue, read_all, read_all_async


class ToolConverter(Converter):
    """Names fields as a tool's schema does, so that a model can pass one tool's result to another."""

    def _dump(self, model: BaseModel, mode: str) -> Any:
        return _with_schema_names(model, model.model_dump(mode=mode, by_alias=False))


def _with_schema_names(value: Any, dumped: Any) -> Any:
    if isinstance(value, BaseModel) and value.__pydantic_root_model__:
        return _with_schema_names(value.root, dumped)  # type: ignore[attr-defined]
    if isinstance(value, list | tuple) and isinstance(dumped, list | tuple) and len(value) == len(dumped):
        return list(map(_with_schema_names, value, dumped))
    if not isinstance(dumped, dict):
        return dumped
    if isinstance(value, Mapping):
        return {key: _with_schema_names(value.get(key), item) for key, item in dumped.items()}
    if not (isinstance(value, BaseModel) or dataclasses.is_dataclass(value)):
        return dumped
    members = getattr(value, "__dict__", {})
    return {_schema_name(value, name): _with_schema_names(members.get(name), item) for name, item in dumped.items()}


def _schema_name(owner: Any, name: str) -> str:
    if not isinstance(owner, BaseModel) or owner.model_config.get("validate_by_alias") is False:
        return name
    alias = getattr(type(owner).model_fields.get(name), "validation_alias", None)
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


async def whole_result(result: Any, *, in_thread: bool = False) -> Any:
    """What a tool returned, awaited, and read to its end if it is lazy. An error in that is the tool's own."""
    result = await maybe_await(result)
    if isinstance(result, AsyncIterator):
        return await read_all_async(result)
    if isinstance(result, Iterator):
        return await engine.in_thread(read_all, result) if in_thread else read_all(result)
    return result


def result_content(result: Any) -> Content:
    """`result` as text and media."""
    if result is None or (isinstance(result, str | bytes) and not result):
        return ["(no output)"]
    try:
        return ToolConverter(last_reader=True).content(result)
    except UnconvertibleValue as error:  # the model must not take the call for one that had no effect
        raise UnconvertibleValue(f"the tool ran, but {error}") from error.__cause__
