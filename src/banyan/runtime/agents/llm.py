"""`llm` and `llm.map`: plain model calls made for a cell."""

import asyncio
from typing import Any

from banyan.core.errors import BanyanError, UsageError
from banyan.core.events import LlmReplied
from banyan.core.messages import Message, UserMessage
from banyan.core.settings import Settings
from banyan.core.text import one_line
from banyan.models.gateway import ModelAnswer, ModelCall
from banyan.models.pacing import PacedModel
from banyan.models.provider import Request
from banyan.runtime.agents.children import delegated_settings
from banyan.runtime.state.tree import Session
from banyan.runtime.work import model_calls
from banyan.runtime.work.schemas import Schema

# Room for a long reply. The model's whole allowance, reserved for each of many calls, would queue them.
_MOST_OUTPUT_TOKENS = 16_000
_ALWAYS_SENT_CHARS = 4_000_000  # The window may be only a guess.
_MOST_CHARS_A_TOKEN = 8  # Twice what prose has.


async def request(
    session: Session,
    prompts: list[str],
    model: str | None = None,
    schema: dict[str, Any] | None = None,
    system: str | None = None,
) -> Any:
    settings = delegated_settings(session, model)
    await model_calls.model_for(session, settings)
    wanted = None if schema is None else Schema(session, schema)
    if wanted:
        await wanted.check()
    replies: list[dict[str, Any]] = [{}] * len(prompts)
    pending = iter(enumerate(prompts))

    async def work() -> None:
        for index, prompt in pending:
            try:
                replies[index] = {"value": await _reply(session, settings, system or "", prompt, wanted)}
            except BanyanError as error:
                replies[index] = {"error": str(error)}
                await asyncio.sleep(0)  # A prompt that is refused at once has let nobody else run.

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(len(prompts), session.tree.root.settings.max_concurrency)):
            workers.create_task(work())
    return replies


async def _reply(
    session: Session, settings: Settings, system: str, prompt: str, schema: Schema | None
) -> Any:
    if not prompt or prompt.isspace():
        raise UsageError("The prompt is empty.")
    if schema is None:
        return await _complete(session, settings, system, prompt, None)
    prompt += f"\n\nReply with only JSON that fits this schema:\n{schema.text}"
    for _ in range(2):
        schema.require_quick()
        text = await _complete(session, settings, system, prompt, schema.data)
        try:
            return await schema.parse(text)
        except ValueError as error:
            problem = str(error)
            prompt += f"\n\nAn earlier reply was refused: {problem}"
    raise BanyanError(f"The reply does not fit the schema: {problem} It was: {one_line(text, 300)}")


async def _complete(
    session: Session, settings: Settings, system: str, prompt: str, schema: dict[str, Any] | None
) -> str:
    messages: list[Message] = [UserMessage(prompt)]
    most_output = settings.max_output_tokens or _MOST_OUTPUT_TOKENS
    request = Request("llm", system, messages, max_output_tokens=most_output, schema=schema)
    call = ModelCall(
        request,
        session.cell,
        keep=lambda answer: LlmReplied(prompt, answer.message.text, system=system, cause=answer.event),
    )

    async def ask(model: PacedModel) -> ModelAnswer:
        if (chars := len(system) + len(prompt)) > max(_ALWAYS_SENT_CHARS, model.window * _MOST_CHARS_A_TOKEN):
            raise UsageError(
                f"The prompt is too long: {chars:,} characters for a window of {model.window:,} tokens. Split it."
            )
        return await model_calls.call(session, model, call)

    answer = await model_calls.with_current_model(session, ask, settings)
    text = answer.message.text
    if answer.input_dropped:
        raise BanyanError("The prompt is too long: the server dropped part of it. Split it.")
    if answer.stop == "length":
        raise BanyanError(f"The reply was cut off at its output limit. It began: {one_line(text, 300)}")
    if answer.stop == "markup" or (answer.message.parts and not text.strip()):
        raise BanyanError("The reply held only the model's thinking or a tool call, and no answer.")
    return text
