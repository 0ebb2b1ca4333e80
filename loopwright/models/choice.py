"""The `model` option."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from loopwright.core.fields import resolved
from loopwright.core.model import Model
from loopwright.models.providers import PROVIDERS


def _checked(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and value.partition(":")[0].endswith(".py"):
        value = resolved(value, info.context)
    provider, _, name = value.partition(":") if isinstance(value, str) else ("", "", "")
    if value is None or isinstance(value, Model) or (provider in PROVIDERS and name):
        return value
    raise ValueError(
        f'{value!r} is not a model. Write "provider:NAME" with one of {", ".join(PROVIDERS)}, or give a Model'
    )


ModelChoice = Annotated[Model | str | None, PlainValidator(_checked)]
"""A model or its name. None leaves the choice to the run."""
