"""Language models: the protocol, the providers' adapters and prices."""

from loopwright.core.messages import Message, Text, Thinking, ToolCall, ToolResult
from loopwright.core.model import ContextOverflow, Delta, Model, ModelError, ModelRequest, ModelResponse, ToolSpec
from loopwright.models.anthropic import AnthropicModel
from loopwright.models.fallback import FallbackModel
from loopwright.models.hosted.model import PydanticAIModel
from loopwright.models.limited import LimitedModel
from loopwright.models.openai import OpenAIModel
from loopwright.models.prices import Price
from loopwright.models.resolve import resolve_model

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
