"""The protocol between agents and language models."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeGuard

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.messages import Message
from loopwright.core.base.usage import LONGEST_REPLY, Usage

FinishReason = Literal["stop", "tool_calls", "length", "content_filter", "unknown"]
ThinkingLevel = Literal[False, "low", "medium", "high"] | None
"""How much a model reasons before it answers. None leaves that to its provider."""
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One request. `settings` is merged into the provider's request body, where None removes a field."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: Sequence[ToolSpec] = ()
    tool_choice: Literal["auto", "none"] = "auto"
    output_schema: dict[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    thinking: ThinkingLevel = None


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """One whole reply. `usage` holds tokens only, and is None if the provider reported none.

    `model`, `id` and `cost` (in dollars) are as the provider reported them, if it did.
    """

    message: Message
    finish_reason: FinishReason = "stop"
    usage: Usage | None = None
    model: str | None = None
    id: str | None = None
    cost: float | None = None


@dataclass(frozen=True, slots=True)
class Delta:
    """A fragment of a reply. For `arguments`, `index` counts the reply's tool calls from 0 and `name` is the tool's."""

    kind: Literal["text", "thinking", "arguments"]
    text: str
    index: int = 0
    name: str = ""


OnDelta = Callable[[Delta], Awaitable[None]]


class ModelError(LoopwrightError):
    """A request failed. If `retryable`, it is sent again, after `retry_after` seconds if the provider says so."""

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class ContextOverflow(ModelError):
    """The request is larger than the model's context window."""


class ModelUnusable(ModelError):
    """No request will succeed until the key, the account, the model's name or its address is put right."""

    _reported_as = "ModelError"


class OutOfCredit(ModelUnusable):
    """The account has no credit or quota left."""

    _reported_as = "ModelError"


class MediaRefused(ModelError):
    """The model does not take an image or a PDF in the request."""

    _reported_as = "ModelError"


class Model(ABC):
    """A language model. One object may serve many runs at once, on any event loop."""

    provider: str = "custom"
    name: str = "model"
    retries: int = 4
    """How many times a retryable `ModelError` is retried."""
    retry_delay: float = 0.5
    """Seconds before the first retry. The wait doubles each time."""
    media_types: Collection[str] = ()
    """The types of `Media` that `respond` passes on. A request with any other is refused."""

    @abstractmethod
    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        """Make one attempt at `request`, passing each fragment to `on_delta`. Raise `ModelError` on failure."""

    def price(self, usage: Usage) -> float | None:
        """What these tokens cost in dollars, or None if that is not known."""
        return None

    @property
    def identity(self) -> str:
        """The value that identifies this model in a cache key. It must hold no secret."""
        return f"{self.provider}:{self.name}"

    async def _load_libraries(self) -> None:  # noqa: B027  # most models have none
        """Import the provider's libraries ahead of the first request, since that is slow."""


async def load_libraries(model: Model) -> None:
    """Have `model` do its slow imports now."""
    await model._load_libraries()


def longest_reply(request: ModelRequest) -> int:
    """The most output tokens that `request` can be answered with. A setting overrides `max_tokens`."""
    limits = [request.settings[key] for key in _OUTPUT_LIMITS if key in request.settings] or [request.max_tokens]
    return max(limit if isinstance(limit, int) and limit > 0 else LONGEST_REPLY for limit in limits)


class _PydanticAIModel(Protocol):
    """One of Pydantic AI's model objects, described without importing it."""

    def request_stream(self, *args: Any, **kwargs: Any) -> Any: ...


ModelLike = Model | str | _PydanticAIModel | Sequence[Model | str | _PydanticAIModel]
"""A model, its name, one of Pydantic AI's, or a list of those to try in order."""


def is_pydantic_ai_model(value: object) -> TypeGuard[Any]:
    """Whether `value` is one of Pydantic AI's models. Nothing is imported."""
    module = sys.modules.get("pydantic_ai.models")
    return isinstance(value, getattr(module, "Model", ()))
