"""Settings that only a file has: a model as a mapping, and `${env.NAME}`."""

from __future__ import annotations

import os
import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, SecretStr

from loopwright.core.base.errors import hint
from loopwright.core.base.model import Model
from loopwright.core.definitions.definition import Definition
from loopwright.core.definitions.fields import Count, Delay, Positive, Seconds
from loopwright.models import LimitedModel, Price
from loopwright.models.providers import PROVIDERS
from loopwright.models.resolve import is_model_name, model_named

VARIABLE = re.compile(r"\$?\$\{\s*env\.(\w+)(?::-([^}]{0,2000}))?\s*\}")


class Unset(ValueError):
    """A variable of the environment is needed and missing."""


def with_environment(text: str) -> str:
    """`text` with each `${env.NAME}` or `${env.NAME:-default}` filled in."""

    def value(match: re.Match[str]) -> str:
        if match[0].startswith("$$"):
            return match[0][1:]
        if (found := os.environ.get(match[1]) or match[2]) is None:
            raise Unset(
                f"the environment variable {match[1]} is not set. Set it, or write ${{env.{match[1]}:-default}}"
            )
        return found

    return VARIABLE.sub(value, text)


def _named(name: str) -> str:
    if not is_model_name(name):
        near = hint(name.partition(":")[0], PROVIDERS)
        raise ValueError(f'write "provider:NAME", with openai for any compatible server.{near}')
    return name


def _as_given(cls: Any, value: Any, context: Any) -> Any:
    return value


class PriceSettings(Definition):
    """Dollars per million tokens."""

    type: ClassVar[str] = "price"

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)

    _from_shorthand = classmethod(_as_given)


class ModelSettings(Definition):
    """A model with its own server, key, price or limits. `name` is "provider:NAME"."""

    type: ClassVar[str] = "model"

    name: Annotated[str, AfterValidator(_named)]
    base_url: str | None = Field(default=None, repr=False)
    api_key: SecretStr | None = None
    headers: dict[str, str] | None = Field(default=None, repr=False)
    price: PriceSettings | None = None
    retries: Count | None = None
    retry_delay: Delay | None = None
    idle_timeout: Seconds | None = None
    max_tokens_field: str | None = None
    prompt_caching: bool | None = None
    rate: str | None = None
    concurrency: Positive | None = None

    _from_shorthand = classmethod(_as_given)

    def misfit(self) -> str | None:
        """A key that was given and that this provider does not take."""
        provider = self.name.partition(":")[0]
        own = ["headers", "prompt_caching" if provider == "anthropic" else "max_tokens_field"]
        others = {"headers", "max_tokens_field", "prompt_caching"}.difference(own if provider in PROVIDERS else ())
        return next((key for key in sorted(others) if getattr(self, key) is not None), None)

    def model(self) -> Model:
        """The model itself."""
        options = {key: value for key, value in self if value is not None}
        limits = {key: options.pop(key) for key in ("rate", "concurrency") if key in options}
        if self.api_key is not None:
            options["api_key"] = self.api_key.get_secret_value()
        if self.price is not None:
            options["price"] = Price(**dict(self.price))
        model = model_named(options.pop("name"), **options)
        return LimitedModel(model, **limits) if limits else model
