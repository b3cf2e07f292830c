"""Choosing among the attempts that passed: equal answers vote, and a judge compares what is left."""

import asyncio
import re
from dataclasses import dataclass
from functools import partial

from banyan.agent.profile import Profile
from banyan.agent.prompts import render
from banyan.agent.speakers import block_quoted
from banyan.agent.summary import fit
from banyan.changes import patches
from banyan.core import events as ev
from banyan.core.errors import BanyanError
from banyan.core.messages import UserMessage
from banyan.core.text import as_text
from banyan.models.gateway import ModelAnswer, ModelCall
from banyan.models.pacing import PacedModel
from banyan.models.provider import Request
from banyan.runtime.agents import task_text
from banyan.runtime.state.tree import Session
from banyan.runtime.work import model_calls, recorded

_MOST_TOKENS_A_PART = 15_000
_MOST_OUTPUT_TOKENS = 8_000
_SMALL_PART_TOKENS, _SMALL_OUTPUT_TOKENS = 150, 8


@dataclass
class _Work:
    attempt: Session
    answer: str
    patch: bytes
    warnings: tuple[str, ...]

    @property
    def said(self) -> list[str]:
        return self.answer.casefold().rstrip(". \n").split()

    def agrees_with(self, other: "_Work") -> bool:
        return bool((self.said and self.said == other.said) or (self.patch and self.patch == other.patch))

    def shown(self, tokens: int) -> str:
        patch = patches.cut(self.patch, 3 * tokens)
        rest = "\n[The rest of the diff is left out.]" if patch != self.patch else ""
        parts = [
            f"Its report:\n{fit(self.answer, tokens // 3) or '(none)'}",
            *(f"A warning from the harness: {each}" for each in self.warnings),
            f"Its diff:\n{patch.decode(errors='replace') or '(none)'}{rest}",
        ]
        return block_quoted("\n".join(parts))


async def choose(root: Session, passed: list[Session], count: int) -> tuple[Session, str]:
    """The winner, and why it is. Where nothing else decides, the one with fewer warnings wins, then the first."""
    if len(passed) == 1:
        return passed[0], f"It was the only one of {count} to {'pass' if root.settings.gate else 'finish'}."
    works = sorted([await _work_of(each) for each in passed], key=lambda each: len(each.warnings))
    votes = [max(1, sum(map(each.agrees_with, works))) for each in works]
    leading: dict[object, _Work] = {}
    for work in (each for each, own in zip(works, votes, strict=True) if own == max(votes)):
        leading.setdefault(work.patch or tuple(work.said), work)
    reasons = [f"{len(passed)} of {count} {'passed' if root.settings.gate else 'finished'}."]
    if max(votes) > 1:
        reasons.append(f"{max(votes)} gave its answer.")
    best, *rivals = leading.values()
    is_decided = False
    for rival in rivals:
        try:
            preferred = await _preferred(root, best, rival)
        except BanyanError as error:
            return best.attempt, " ".join([*reasons, f"The judge could not compare them all: {error}"])
        best, is_decided = preferred or best, is_decided or preferred is not None
    if rivals:
        reasons.append(
            "The judge preferred it." if is_decided else "The judge preferred none in both orders."
        )
    return best.attempt, " ".join(reasons)


async def _work_of(attempt: Session) -> _Work:
    settled = next(attempt.host.log.newest(attempt.id, ev.Settled))
    patch = (await recorded.difference(attempt)).patch
    return _Work(attempt, str(as_text(settled.answer)), patch, settled.warnings or ())


async def _preferred(root: Session, one: _Work, other: _Work) -> _Work | None:
    """A judge leans to a place, so only what it prefers in both orders counts."""
    both = await asyncio.gather(_judge(root, one, other), _judge(root, other, one), return_exceptions=True)
    first, second = both
    if isinstance(first, BaseException):
        raise first
    if isinstance(second, BaseException):
        raise second
    return first if first is second else None


async def _judge(root: Session, a: _Work, b: _Work) -> _Work | None:
    answer = await model_calls.with_current_model(root, partial(_ask, root, a, b))
    named = re.findall(r"\b[AB]\b", answer.message.text.strip().rpartition("\n")[2])
    return {"A": a, "B": b}[named[0]] if len(set(named)) == 1 else None


async def _ask(root: Session, a: _Work, b: _Work, model: PacedModel) -> ModelAnswer:
    is_small = Profile.of(root.settings, model).small
    room = _SMALL_PART_TOKENS if is_small else min(model.window // 6, _MOST_TOKENS_A_PART)
    task = fit(task_text.of(a.attempt), room)
    prompt = f"# Task\n{task}\n\n# Attempt A\n{a.shown(room)}\n\n# Attempt B\n{b.shown(room)}"
    system = render("small_judge" if is_small else "judge")
    most = _SMALL_OUTPUT_TOKENS if is_small else root.settings.max_output_tokens or _MOST_OUTPUT_TOKENS
    request = Request("judge", system, [UserMessage(prompt)], max_output_tokens=most)

    def keep(answer: ModelAnswer) -> ev.LlmReplied:
        return ev.LlmReplied(prompt, answer.message.text, system=system, cause=answer.event)

    return await model_calls.call(root, model, ModelCall(request, root.transcript.last_event, keep=keep))
