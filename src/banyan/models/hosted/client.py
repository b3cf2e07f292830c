"""A hosted model."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import httpx2
from pydantic_ai import messages as theirs
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import (
    ContentFilterError,
    ModelConnectionError,
    UnexpectedModelBehavior,
    UserError,
)
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from banyan.core.errors import ProviderError, UsageError
from banyan.core.messages import AssistantMessage
from banyan.core.text import valid_unicode
from banyan.core.usage import Tokens
from banyan.models import limits, prices
from banyan.models.failures import connection_failure, library_failure
from banyan.models.history import is_blank
from banyan.models.hosted.caching import CachePolicy
from banyan.models.hosted.loop_thread import run_on, start_loop
from banyan.models.hosted.messages import (
    arguments_text,
    from_compaction,
    from_response,
    to_compaction,
    to_history,
)
from banyan.models.hosted.sdks import SdkModel, build_sdk_model
from banyan.models.hosted.transport import closing_responses
from banyan.models.inquiry import ModelFacts
from banyan.models.provider import (
    DeltaKind,
    ModelInfo,
    ModelSpec,
    OnDelta,
    Reply,
    Request,
    cached_for_an_hour,
)
from banyan.models.reported import believable, reported_cost
from banyan.models.services import CHATGPT, ModelService
from banyan.models.streams import EnoughRead, cut_short, stop_of
from banyan.network.endpoint import Endpoint

_MIN_RESPONSES_OUTPUT_TOKENS = 16
_MIN_ANTHROPIC_THINKING_TOKENS = 1024
_REFUSAL_DETAILS = ("refusal_category", "refusal", "block_reason", "block_reason_message")


class HostedProvider:
    """The SDK and its connections live on a loop thread of their own, which the first call starts."""

    def __init__(self, sdk: SdkModel, info: ModelInfo, spec: ModelSpec, cost: prices.CostFunction) -> None:
        self.info = info
        self._model, self._wire, self._endpoint, self._http = sdk.model, sdk.wire, sdk.endpoint, sdk.http
        self._spec = spec
        self._cost = cost
        self._cache = CachePolicy(sdk.model)
        self._loop: asyncio.AbstractEventLoop | None = None

    def cost_usd(self, tokens: Tokens) -> float | None:
        return self._cost(tokens)

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        self._loop = self._loop or start_loop(self.info.selector)
        callers_loop, is_waiting = asyncio.get_running_loop(), True

        async def deliver(kind: DeltaKind, text: str) -> None:
            if is_waiting:
                on_delta(kind, text)

        request = replace(request, messages=tuple(request.messages))
        try:
            if request.compact is None:
                call = self._stream(request, lambda kind, text: run_on(callers_loop, deliver(kind, text)))
            else:
                call = self._compact(request)
            reply = await run_on(self._loop, call)
        finally:
            is_waiting = False
        return cached_for_an_hour(reply) if self._cache.lasts_an_hour(request) else reply

    def _history(self, request: Request) -> list[theirs.ModelMessage]:
        names = {"provider": self._model.system, "model": self._model.model_name}
        takes_own_ids = self._wire not in ("anthropic", "converse")  # These forbid a repeated or odd id.
        history = to_history(request.messages, origin=self.info.origin, takes_own_ids=takes_own_ids, **names)
        return [to_compaction(request.recap, **names), *history] if request.recap else history

    async def _compact(self, request: Request) -> Reply:
        model, origin, focus = self._model, self.info.origin, valid_unicode(request.compact or "")
        if focus and model.profile.get("compaction_instructions") == "system_prompt":
            focus = f"{valid_unicode(request.system)}\n\nWhen this conversation is compacted: {focus}"
        context = ModelRequestContext(
            model=model,
            messages=self._history(request),
            model_settings=self._settings(request),
            model_request_parameters=self._parameters(request),
        )
        async with closing_responses(is_streamed=False) as responses:
            try:
                response = await model.compact_messages(context, instructions=focus or None)
            except Exception as error:
                if responses.was_answered:
                    return Reply(AssistantMessage((), origin), "end", None)
                raise self._failure(error) from None
        return Reply(from_compaction(response, origin), "end", _tokens(response.usage))

    async def _stream(self, request: Request, on_delta: Callable[[DeltaKind, str], Awaitable[None]]) -> Reply:
        model, origin, history = self._model, self.info.origin, self._history(request)
        try:
            async with (
                closing_responses(),
                model_request_stream(
                    model,
                    history,
                    model_settings=self._settings(request),
                    model_request_parameters=self._parameters(request),
                    instrument=False,
                ) as stream,
            ):
                try:
                    async for event in stream:
                        if delta := _delta(event):
                            await on_delta(*delta)
                except EnoughRead:
                    return Reply(from_response(stream.get(), origin), "end", None)
                response = stream.get()
        except ContentFilterError as error:
            return Reply(AssistantMessage((), origin), "refusal", None, valid_unicode(error.message))
        except Exception as error:  # three SDKs and pydantic-ai, each with exceptions of its own
            raise self._failure(error) from None
        if self._wire == "converse" and "finish_reason" not in (response.provider_details or {}):
            raise cut_short()
        return _reply(response, origin)

    def _settings(self, request: Request) -> ModelSettings:
        limit = request.max_output_tokens or self.info.max_output_tokens
        settings: dict[str, Any] = {
            "max_tokens": limit,
            # Otherwise pydantic-ai may add to the system prompt in mid-conversation, and lose the cache.
            "framing_announcement": "never",
            "extra_headers": {"X-Banyan-Purpose": request.duty or request.purpose},
            **self._cache.settings(request),
            **self._spec.sampling,
        }
        if extra := self._spec.extra_body:
            name = "bedrock_additional_model_requests_fields" if self._wire == "converse" else "extra_body"
            settings[name] = json.loads(extra)
        temperature = self._spec.temperature if request.temperature is None else request.temperature
        if temperature is not None:
            settings["temperature"] = temperature
        if request.thinking is not None:
            settings["thinking"] = request.thinking != "off" and request.thinking
        if self._wire in ("anthropic", "gemini"):
            settings["thinking_summary"] = True  # signs of life; OpenAI gives them only to verified accounts
        if self._wire == "anthropic":
            # Without this, a long cell arrives all at once, after a silence that looks like a stall.
            settings["anthropic_eager_input_streaming"] = True
            if request.thinking and limit <= _MIN_ANTHROPIC_THINKING_TOKENS:
                settings["thinking"] = False
        if self._wire == "responses":
            settings |= {"openai_store": False, "max_tokens": max(limit, _MIN_RESPONSES_OUTPUT_TOKENS)}
            if request.cache_key:
                settings["openai_prompt_cache_key"] = request.cache_key
        return cast(ModelSettings, settings)

    def _parameters(self, request: Request) -> ModelRequestParameters:
        parameters = ModelRequestParameters()
        if not is_blank(request.system):
            parameters.instruction_parts = [theirs.InstructionPart(valid_unicode(request.system))]
        if tool := request.tool:
            parameters.function_tools = [
                ToolDefinition(
                    name=tool.name, description=tool.description, parameters_json_schema=tool.parameters
                )
            ]
        schema = request.schema
        can_constrain = self._model.profile.get("supports_json_schema_output")
        if schema and can_constrain and schema.get("type") == "object" and _names_every_key(schema):
            parameters.output_mode = "native"
            parameters.output_object = OutputObjectDefinition(schema, name="answer")
        return parameters

    def _failure(self, error: Exception) -> ProviderError:
        if self._wire == "converse":
            from banyan.models.hosted.bedrock import bedrock_failure

            if failure := bedrock_failure(error, self._endpoint):
                return failure
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ProviderError):  # raised by our transport, then wrapped on its way up
                return cause
            if isinstance(cause, httpx2.TransportError):
                return connection_failure(self._endpoint, cause)
            cause = cause.__cause__ or cause.__context__
        garbled = isinstance(error, UnexpectedModelBehavior | ModelConnectionError | httpx2.HTTPError)
        return library_failure("transient" if garbled else "rejected", error, self._endpoint.key)

    async def aclose(self) -> None:
        if loop := self._loop:
            self._loop = None
            try:
                if self._http:
                    await run_on(loop, self._http.aclose())
            finally:
                loop.call_soon_threadsafe(loop.stop)


def _names_every_key(schema: object) -> bool:
    """Hosted APIs forbid keys that a schema does not name, which would force a mapping to be empty."""
    if isinstance(schema, list):
        return all(map(_names_every_key, schema))
    if not isinstance(schema, dict):
        return True
    kind = schema.get("type")
    is_object = kind == "object" or (isinstance(kind, list) and "object" in kind)
    is_open = (
        not schema.get("properties") or schema.get("additionalProperties") or "patternProperties" in schema
    )
    return not (is_object and is_open) and _names_every_key(list(schema.values()))


def _delta(event: theirs.ModelResponseStreamEvent) -> tuple[DeltaKind, str] | None:
    if isinstance(event, theirs.PartStartEvent):
        news: object = event.part
    elif isinstance(event, theirs.PartDeltaEvent):
        news = event.delta
    else:
        return None
    match news:
        case theirs.ThinkingPart(content=""):
            pass  # minutes of hidden reasoning may follow, so the long wait for a first token must go on
        case theirs.TextPart(content=text) | theirs.TextPartDelta(content_delta=text):
            return "text", valid_unicode(text)
        case theirs.ThinkingPart(content=thought) | theirs.ThinkingPartDelta(content_delta=thought):
            return "reasoning", valid_unicode(thought or "")
        case theirs.ToolCallPart(args=arguments) | theirs.ToolCallPartDelta(args_delta=arguments):
            return "call", valid_unicode(arguments_text(arguments))
    return None


def _reply(response: theirs.ModelResponse, origin: str) -> Reply:
    details = response.provider_details or {}
    said = details.get("finish_reason")
    if response.finish_reason == "error":
        raise ProviderError("transient", f"The model gave up on the reply ({said or 'error'}).")
    stop = stop_of(response.finish_reason)
    stop = stop_of(said) if stop == "end" else stop  # pydantic-ai does not know every provider's words
    reasons = [str(details[name]) for name in _REFUSAL_DETAILS if details.get(name)] or [said or ""]
    reason = valid_unicode(": ".join(reasons)) if stop == "refusal" else None
    cost = (
        reported_cost(float(response.usage.cost or 0))
        if "cost" in details or details.get("is_byok")
        else None
    )
    return Reply(from_response(response, origin), stop, _tokens(response.usage), reason, cost)


def _tokens(usage: RequestUsage) -> Tokens | None:
    """pydantic-ai's input count includes cache reads and writes, whatever the protocol."""
    return believable(
        usage.input_tokens, usage.cache_read_tokens, usage.output_tokens, usage.cache_write_tokens
    )


def open_hosted(
    facts: ModelFacts,
    endpoint: Endpoint,
    service: ModelService,
    env: Mapping[str, str],
    notify: Callable[[str], Any],
) -> HostedProvider:
    """Blocks while an SDK is imported, or a cloud's credentials are found. It does not contact the model."""
    spec, listed, name = facts.spec, facts.listed, facts.listed.name
    try:
        sdk = build_sdk_model(service, facts, endpoint, env)
        profile: Mapping[str, Any] = sdk.model.profile
    except UserError as error:
        raise UsageError(f"Cannot use {service.name}:{name}: {error}") from error
    listed = replace(
        listed,
        context_window=listed.context_window or profile.get("context_window"),
        output_ceiling=listed.output_ceiling or profile.get("anthropic_max_output_tokens"),
    )
    selector, origin = f"{service.name}:{name}", sdk.endpoint.origin(name)
    info = limits.describe(replace(facts, listed=listed), selector, origin, notify)
    info = replace(info, compacts=bool(profile.get("supports_compaction_on_demand")))
    cost = prices.cost_function(spec.price) if service.name == CHATGPT else facts.cost
    return HostedProvider(sdk, info, spec, cost)
