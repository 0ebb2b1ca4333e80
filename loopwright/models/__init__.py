"""Language models: the protocol, the providers' adapters and prices."""

from typing import TYPE_CHECKING

from loopwright.core.base.lazy import lazy_exports
from loopwright.core.base.messages import Message, Text, Thinking, ToolCall, ToolResult
from loopwright.core.base.model import ContextOverflow, Delta, Model, ModelError, ModelRequest, ModelResponse, ToolSpec

__all__ = [
    "AnthropicModel",
    "ContextOverflow",
    "Delta",
    "FallbackModel",
    "LimitedModel",
    "Message",
    "Model",
    "ModelError",
    "ModelRequest",
    "ModelResponse",
    "OpenAIModel",
    "Price",
    "PydanticAIModel",
    "Text",
    "Thinking",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "resolve_model",
]

if TYPE_CHECKING:
    from loopwright.models.anthropic import AnthropicModel
    from loopwright.models.fallback import FallbackModel
    from loopwright.models.hosted.model import PydanticAIModel
    from loopwright.models.limited import LimitedModel
    from loopwright.models.openai import OpenAIModel
    from loopwright.models.prices import Price
    from loopwright.models.resolve import resolve_model
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "AnthropicModel": "loopwright.models.anthropic",
            "FallbackModel": "loopwright.models.fallback",
            "PydanticAIModel": "loopwright.models.hosted.model",
            "LimitedModel": "loopwright.models.limited",
            "OpenAIModel": "loopwright.models.openai",
            "Price": "loopwright.models.prices",
            "resolve_model": "loopwright.models.resolve",
        },
    )
