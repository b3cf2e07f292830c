"""Adding a model provider from a package of your own. Everything here is public.

An entry point in the group `banyan.providers` names a `Provider`. The entry point's name becomes the
prefix of its models, as in `--model acme:large`.
"""

from banyan.core.errors import ProviderError
from banyan.core.messages import (
    AssistantMessage,
    Image,
    Message,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    UserMessage,
)
from banyan.core.usage import Price, Tokens
from banyan.models.plugged import Call, Model, Provider
from banyan.models.provider import Reply, Request

__all__ = [
    "AssistantMessage",
    "Call",
    "Image",
    "Message",
    "Model",
    "Price",
    "Provider",
    "ProviderError",
    "Reasoning",
    "Reply",
    "Request",
    "Text",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolResult",
    "UserMessage",
]
