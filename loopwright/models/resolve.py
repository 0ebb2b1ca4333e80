"""From what is given as `model` to a model."""

from __future__ import annotations

import os
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from loopwright import models
from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import Model, ModelLike, is_pydantic_ai_model
from loopwright.core.definitions.fields import resolved
from loopwright.models.providers import PROVIDERS

PROVIDER_ADVICE = f"one of {', '.join(PROVIDERS)}, or another of Pydantic AI's, such as google, azure or bedrock"


def resolve_model(model: ModelLike | None) -> Model:
    """The model that `model` is or names. A list is a `FallbackModel`, and None is what LOOPWRIGHT_MODEL names."""
    if isinstance(model, Model):
        return model
    if isinstance(model, list | tuple):
        return models.FallbackModel(model)
    if is_pydantic_ai_model(model):
        return models.PydanticAIModel(model)
    if model is None and not (model := os.environ.get("LOOPWRIGHT_MODEL")):
        raise UsageError(
            'No model is chosen. Pass model="provider:NAME" (such as "ollama:qwen3") to the agent or the run, '
            "give --model on the command line, or set LOOPWRIGHT_MODEL."
        )
    if not isinstance(model, str) or not is_model_name(model.strip()):
        raise UsageError(
            f'{model!r} does not name a model. Write "provider:NAME" with {PROVIDER_ADVICE}, or pass a Model.'
        )
    return model_named(model.strip())


def is_model_name(text: str) -> bool:
    """Whether `text` is "provider:NAME" with a known provider."""
    provider, _, name = text.partition(":")
    return bool(name) and (provider in PROVIDERS or _is_pydantic_ai_provider(provider))


def model_named(text: str, **options: Any) -> Model:
    """The model for "provider:NAME", with its adapter's options."""
    provider, _, name = text.partition(":")
    if provider == "anthropic":
        return models.AnthropicModel(name, **options)
    if provider in PROVIDERS:
        from loopwright.models.hosted.openai import HostedOpenAIModel

        return HostedOpenAIModel(name, provider=provider, **options)
    return models.PydanticAIModel(text, **options)


def _is_pydantic_ai_provider(prefix: str) -> bool:
    """Whether Pydantic AI has a provider of this name, whether or not its SDK is installed."""
    from pydantic_ai import providers

    try:
        providers.infer_provider_class(prefix)
    except ImportError:
        return True
    except ValueError:
        return False
    return True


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
