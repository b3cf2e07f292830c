"""Making attempts at once, and trying again those that fail."""

import asyncio
import dataclasses
import secrets
from collections.abc import Callable, Iterator, Sequence

from banyan.core.tasks import cancel_all
from banyan.core.usage import Usage
from banyan.evals.results import not_scored, scoring_again, unfinished
from banyan.evals.running.handover import AttemptOutcome, AttemptSpec, NodeLost, Place
from banyan.evals.running.ledger import Ledger, LedgerLink
from banyan.evals.running.recording import Recorder

MOST_FAILURES_IN_A_ROW = 10
_MOST_LOSSES = 3


class Runner:
    """`keep` is given every try that ran, as it ends. A `recorder` holds the replies that await their scores."""

    def __init__(
        self,
        ledger: Ledger,
        keep: Callable[[AttemptOutcome], None],
        retries: int,
        recorder: Recorder | None = None,
    ) -> None:
        self._ledger, self._keep, self._retries, self._recorder = ledger, keep, retries, recorder
        self._failures_in_a_row = 0
        self.gave_up = False

    async def run(self, place: Place, chains: Sequence[Sequence[AttemptSpec]], concurrency: int) -> None:
        """The attempts of a chain run in order, each with the lessons that the one before left."""
        waiting = iter(chains)
        workers = [asyncio.create_task(self._work(place, waiting)) for _ in chains[:concurrency]]
        try:
            await asyncio.gather(*workers)
        finally:
            await cancel_all(workers)

    async def _work(self, place: Place, waiting: Iterator[Sequence[AttemptSpec]]) -> None:
        for chain in waiting:
            lessons = chain[0].lessons
            for spec in chain:
                if self.gave_up or self._ledger.ran_out:
                    return
                outcome = await self._persist(place, dataclasses.replace(spec, lessons=lessons))
                self._failures_in_a_row = self._failures_in_a_row + 1 if outcome.has_failed else 0
                self.gave_up |= self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW
                if outcome.has_failed:
                    break
                lessons = outcome.lessons if spec.passes_lessons else lessons

    async def _persist(self, place: Place, spec: AttemptSpec) -> AttemptOutcome:
        failures = losses = 0
        if spec.reply and self._recorder:
            spec = dataclasses.replace(spec, reply=self._recorder.with_files(spec.reply))
        while (outcome := await self._try(place, spec)).has_failed and not self._ledger.ran_out:
            losses, failures = losses + outcome.was_lost, failures + (not outcome.was_lost)
            if failures > self._retries or losses > _MOST_LOSSES:
                break
            if outcome.attempt.unscored:
                spec = dataclasses.replace(spec, reply=outcome._replace(was_lost=False))
        return outcome

    async def _try(self, place: Place, spec: AttemptSpec) -> AttemptOutcome:
        spec = dataclasses.replace(spec, id=secrets.token_hex(6))
        link = LedgerLink(
            self._ledger, spec.id, spec.slot, self._recorder.save_reply if self._recorder else None
        )
        if spec.reply:
            link.reply = spec.reply._replace(attempt=scoring_again(spec.reply.attempt, spec.id))
            spec = dataclasses.replace(spec, reply=link.reply)
        try:
            outcome = await place.run(spec, link)
        except (NodeLost, asyncio.CancelledError) as error:
            link.close()
            reason = str(error) if isinstance(error, NodeLost) else "The evaluation was stopped."
            attempt = unfinished(spec.id, spec.slot, spec.seed, link.spent, reason)
            outcome = AttemptOutcome(attempt, was_lost=True)
            if isinstance(error, asyncio.CancelledError):
                if link.spent != Usage():
                    self._keep(_with_reply(outcome, link))
                raise
        link.close()
        outcome = _with_reply(outcome, link)
        self._ledger.ran_out |= outcome.is_cut_short
        if link.spent != Usage() or not outcome.is_cut_short:
            self._keep(outcome)
        return outcome


def _with_reply(outcome: AttemptOutcome, link: LedgerLink) -> AttemptOutcome:
    """A try that was stopped or lost while it was being scored still has its reply."""
    if link.reply is None or outcome.attempt.unscored or not outcome.has_failed:
        return outcome
    attempt = not_scored(link.reply.attempt, link.spent_on_scoring, outcome.attempt.reason)
    return link.reply._replace(attempt=attempt, was_lost=outcome.was_lost)
