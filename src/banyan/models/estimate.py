"""Counting tokens without a tokenizer. Servers' own counts correct this as soon as they are known."""

import re
import string
import zlib

from msgspec.structs import replace

from banyan.core.messages import AssistantMessage, Message, ToolCall
from banyan.core.usage import Tokens
from banyan.models.provider import Request

_PLAIN = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))
_IMAGE_TOKENS = 1600
_MESSAGE_TOKENS = 12
_REQUEST_TOKENS = 40
# A reported count is a placeholder if our estimate is this many times as large.
_PLACEHOLDER_INPUT, _PLACEHOLDER_OUTPUT = 25, 50


def text_tokens(text: str) -> int:
    """Leans high: prose runs at four characters a token, but digits and punctuation at one or two."""
    data = text.encode("utf-8", "replace")
    rest = data.translate(None, _PLAIN)
    wide = len(rest.translate(None, _ASCII))
    tokens = (len(data) - len(rest)) / 4 + (len(rest) - wide) * 0.7 + wide / 2.5
    if len(data) > 200 and not wide and data.count(b" ") < len(data) // 25:
        # Hashes, base64 and sequences have no words to merge, and take about a token for each byte of information.
        middle = data[max(0, len(data) // 2 - 2048) :][:4096]
        tokens = max(tokens, len(data) * min(1, len(zlib.compress(middle, 1)) / len(middle)))
    return round(tokens)


def message_tokens(message: Message) -> int:
    images = 0 if isinstance(message, AssistantMessage) else len(message.images)
    return sum(text_tokens(text) + _MESSAGE_TOKENS for text in _texts(message)) + images * _IMAGE_TOKENS


def request_tokens(request: Request) -> int:
    tool = f"{request.tool.description} {request.tool.parameters}" if request.tool else ""
    messages = [request.recap, *request.messages] if request.recap else request.messages
    return _REQUEST_TOKENS + text_tokens(request.system + tool) + sum(map(message_tokens, messages))


def fewest_tokens(request: Request) -> int:
    """A count that no tokenizer goes below. Rules and padding are left out, as they cost next to nothing."""
    sent = [message for message in request.messages if not isinstance(message, AssistantMessage)]
    text = request.system + "".join(message.text for message in sent)
    return len(re.sub(r"[\W_]{2,}", " ", text)) // 9


def without_placeholders(reported: Tokens | None, estimate: Tokens, request: Request) -> Tokens:
    """The reported usage, with our estimate for any figure that cannot be a real count."""
    counted = reported.input + reported.cached if reported else 0
    is_tiny = counted * _PLACEHOLDER_INPUT < estimate.input and counted < fewest_tokens(request)
    if not reported or not counted or is_tiny:
        return replace(estimate, output=max(estimate.output, reported.output if reported else 0))
    if max(reported.output, 1) * _PLACEHOLDER_OUTPUT < estimate.output:
        return replace(reported, output=estimate.output)
    return reported


def _texts(message: Message) -> list[str]:
    if isinstance(message, AssistantMessage):
        return [part.arguments if isinstance(part, ToolCall) else part.text for part in message.parts]
    return [message.text]
