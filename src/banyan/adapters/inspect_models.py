"""Inspect's model as a Chat server on loopback, so that every call of a tree is made and logged by Inspect."""

import asyncio
import hmac
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web  # type: ignore[import-not-found, unused-ignore]
from inspect_ai.model import ChatMessageAssistant, GenerateConfig, Model, ModelOutput, messages_from_openai
from inspect_ai.tool import ToolInfo

_STOPS = {"max_tokens": "length", "model_length": "length", "content_filter": "content_filter"}
_MOST_REQUEST_BYTES = 1 << 30


class ModelRelay:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._reasoned: dict[tuple[str, ...], ChatMessageAssistant] = {}
        self.key = secrets.token_hex(32)
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        """What Inspect raised, such as one of its limits. It must end the sample, not only the call."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Yields the base URL. Enter it in the sample's own task, whose context the calls inherit."""
        app = web.Application(client_max_size=_MOST_REQUEST_BYTES)
        app.router.add_post("/v1/chat/completions", self._complete)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    async def _complete(self, request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self.key}".encode()):
            return _refusal(401, "The key is wrong.")
        if self.failure.done():
            return _refusal(400, "Inspect has ended the sample.")
        try:
            output = await self._generate(await request.json())
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)
            return _refusal(400, "Inspect has ended the sample.")
        if output.stop_reason == "model_length" and not (output.usage and output.usage.output_tokens):
            return _refusal(400, "context_length_exceeded: the prompt is too long.")
        return web.Response(
            text=f"data: {json.dumps(self._chunk(output))}\n\ndata: [DONE]\n\n",
            content_type="text/event-stream",
        )

    async def _generate(self, body: dict[str, Any]) -> ModelOutput:
        """Sampling is Inspect's to set. Only a tighter output limit, which a budget needs, is passed on."""
        sent = body["messages"]
        keys = [_key(message, message.pop("reasoning_content", "")) for message in sent]
        converted = await messages_from_openai(sent, self._model.name)
        messages = [self._reasoned.get(key, each) for key, each in zip(keys, converted, strict=True)]
        tools = [ToolInfo.model_validate(tool["function"]) for tool in body.get("tools", ())]
        limits = (body.get("max_tokens"), body.get("max_completion_tokens"), self._model.config.max_tokens)
        config = GenerateConfig(max_tokens=min(filter(None, limits), default=None))
        return await self._model.generate(messages, tools, config=config)

    def _chunk(self, output: ModelOutput) -> dict[str, Any]:
        message = output.message
        calls = [
            {
                "index": n,
                "id": call.id,
                "function": {"name": call.function, "arguments": json.dumps(call.arguments)},
            }
            for n, call in enumerate(message.tool_calls or ())
        ]
        delta = {"content": message.text, "tool_calls": calls}
        if thoughts := [part for part in message.content_list if part.type == "reasoning"]:
            # Signatures do not fit Chat's format, so the message is kept for when its reasoning is sent back.
            readable = ((each.summary if each.redacted else each.reasoning) or "" for each in thoughts)
            delta["reasoning_content"] = "\n".join(readable).strip() or "(withheld)"
            self._reasoned[_key(delta, delta["reasoning_content"])] = message
        chunk: dict[str, Any] = {
            "choices": [{"delta": delta, "finish_reason": _STOPS.get(output.stop_reason, "stop")}]
        }
        if used := output.usage:
            cached, written = used.input_tokens_cache_read or 0, used.input_tokens_cache_write or 0
            chunk["usage"] = {
                "prompt_tokens": used.input_tokens + cached + written,
                "completion_tokens": used.output_tokens,
                "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            }
        return chunk


def _key(message: dict[str, Any], reasoning: str) -> tuple[str, ...]:
    if not reasoning:
        return ()
    return reasoning, message["content"], *(call["id"] for call in message.get("tool_calls", ()))


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
