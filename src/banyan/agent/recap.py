"""A provider's own compaction, which reads the model's reasoning as well as its words."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from banyan.agent.prompts import render
from banyan.agent.state import LoopState, step_request
from banyan.agent.summary import Summary, digest, fit, is_usable
from banyan.core.errors import ProviderError
from banyan.core.events import Notice
from banyan.core.messages import AssistantMessage, Reasoning, UserMessage
from banyan.core.text import one_line, shorten
from banyan.models.estimate import request_tokens, text_tokens
from banyan.models.gateway import LEAST_ROOM, ModelAnswer, ModelCall, TooLittleLeft
from banyan.models.pacing import PacedModel
from banyan.models.provider import Request


class Recapped(NamedTuple):
    block: AssistantMessage
    tokens: int
    notes: Summary
    """The same in words, for people and for other models."""


@dataclasses.dataclass(frozen=True)
class Recapper:
    session: LoopState
    model: PacedModel
    call: Callable[[ModelCall], Awaitable[ModelAnswer]]

    async def recap(
        self, upto: int, focus: str | None, max_tokens: int, notes_tokens: int
    ) -> Recapped | None:
        """Of the transcript's first `upto` entries. None if Banyan's own summary must do instead."""
        model, transcript = self.model, self.session.transcript
        if not model.compacts or "provider-compaction" in self.session.settings.without:
            return None
        size = transcript.tokens(model.token_ratio) - sum(each.tokens for each in transcript.entries[upto:])
        if not upto or size > model.window - LEAST_ROOM:
            return None
        messages = transcript.messages(model.info.origin, upto)
        # It starts as a step's request does, so the provider's cache serves it.
        request = dataclasses.replace(
            step_request(self.session, model),
            purpose="compaction",
            messages=messages,
            compact=shorten(focus or "", 1000),
        )
        try:
            answer = await self.call(ModelCall(request, transcript.last_event, max(size, 1)))
        except TooLittleLeft:
            return await self._give_way("too little of the budget is left", for_good=False)
        except ProviderError as error:
            return await self._give_way(one_line(str(error), 500), for_good=error.fault == "rejected")
        match answer.message.parts:
            case [Reasoning(text, dict())]:
                tokens = text_tokens(text) or answer.output_tokens
            case _:
                return await self._give_way("it gave no summary", for_good=True)
        if tokens > max_tokens:
            return await self._give_way(f"{tokens:,} tokens would leave too little room", for_good=True)
        if text:
            return Recapped(answer.message, tokens, Summary(text, mechanical=False))
        return Recapped(answer.message, tokens, await self._notes(answer.message, tokens, upto, notes_tokens))

    async def _notes(self, block: AssistantMessage, tokens: int, upto: int, max_tokens: int) -> Summary:
        """Only this model can read an encrypted block, so it is asked now, while it is at hand."""
        transcript = self.session.transcript
        prompt = UserMessage(
            f"Write notes on all of the conversation so far, in at most {max_tokens // 2} words."
        )
        request = Request("compaction", render("summarise"), [prompt], None, max_tokens * 2, recap=block)
        try:
            answer = await self.call(
                ModelCall(request, transcript.last_event, tokens + request_tokens(request))
            )
        except ProviderError:
            answer = None
        if answer and is_usable(answer, max_tokens):
            return Summary(fit(answer.message.text.strip(), max_tokens), mechanical=False)
        return Summary(digest(transcript.notes, transcript.entries[:upto], max_tokens), mechanical=True)

    async def _give_way(self, reason: str, *, for_good: bool) -> Recapped | None:
        self.model.compacts &= not for_good
        text = f"Banyan summarises the history itself, as the provider's compaction cannot be used: {reason}"
        await self.session.persist(Notice(text, cause=self.session.transcript.last_event))
        return None
