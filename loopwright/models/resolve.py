"""From a "provider:NAME" string to a model."""

from __future__ import annotations

import os

from loopwright.core.errors import UsageError
from loopwright.core.model import Model
from loopwright.models.anthropic import AnthropicModel
from loopwright.models.openai import OpenAIModel
from loopwright.models.providers import PROVIDERS


def resolve_model(model: Model | str | None) -> Model:
    """The model that `model` is or names. None means the one named by LOOPWRIGHT_MODEL."""
    if isinstance(model, Model):
        return model
    if model is None and not (model := os.environ.get("LOOPWRIGHT_MODEL")):
        raise UsageError(
            'No model is chosen. Pass model="provider:NAME" (such as "ollama:qwen3") to the agent or the run, '
            "give --model on the command line, or set LOOPWRIGHT_MODEL."
        )
    provider, _, name = model.strip().partition(":") if isinstance(model, str) else ("", "", "")
    if provider not in PROVIDERS or not name:
        raise UsageError(
            f'{model!r} does not name a model. Write "provider:NAME" with one of the providers '
            f"{', '.join(PROVIDERS)}, or pass a Model."
        )
    return AnthropicModel(name) if provider == "anthropic" else OpenAIModel(name, provider=provider)
