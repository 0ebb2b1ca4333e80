"""The `model` option."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from loopwright.core.base.model import Model, ModelLike, is_pydantic_ai_model
from loopwright.core.definitions.fields import resolved
from loopwright.models.resolve import PROVIDER_ADVICE, is_model_name


def _checked(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and value.rpartition(":")[0].endswith(".py"):
        value = resolved(value, info.context)
    if isinstance(value, list | tuple) and value and None not in value:
        return tuple(_checked(item, info) for item in value)
    if value is None or isinstance(value, Model) or is_pydantic_ai_model(value):
        return value
    if isinstance(value, str) and is_model_name(value):
        return value
    raise ValueError(f'{value!r} is not a model. Write "provider:NAME" with {PROVIDER_ADVICE}, or give a Model')


ModelChoice = Annotated[ModelLike | None, PlainValidator(_checked)]
"""A model, its name, or a list of those to try in order. None leaves the choice to the run."""
