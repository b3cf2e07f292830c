"""A continual learner after a training task: it is told its score, and refines its lessons.

It works from the attempt's trajectory, and not in its tree. So the attempt's own limits do not bind it,
and a reply that is scored only at a later try is learned from too.
"""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from banyan import exports
from banyan.agent.profile import Profile
from banyan.agent.transcript import Transcript, TranscriptEntry
from banyan.api.attempts import AttemptRuntime
from banyan.core import events as ev
from banyan.core.errors import ProviderError, UsageError
from banyan.core.text import one_line, valid_unicode
from banyan.evals.benchmark import Score
from banyan.evals.running.handover import AttemptOutcome
from banyan.evals.running.model_caller import ModelCaller
from banyan.learning import refinement


def feedback(score: Score, top_score: float | None) -> str:
    best = "" if top_score is None else f" out of {top_score:g}"
    note = f" The scorer said: {one_line(score.note, 1000)}" if score.note else ""
    return valid_unicode(
        f"The task is over, and its score is {score.value:g}{best}.{note} "
        "Keep what would raise the score on other tasks of this kind."
    )


async def learn(
    runtime: AttemptRuntime, caller: ModelCaller, outcome: AttemptOutcome, told: str, workspace: Path
) -> AttemptOutcome:
    """`outcome` with its new lessons. A proposal that cannot be used changes none, and is no failure.

    Skills are checked in `workspace`, under the caller's settings.
    """
    entries = await asyncio.to_thread(_conversation, outcome.trajectory, workspace.with_name("trajectory"))
    settings = caller.settings
    profile = Profile.of(settings, await caller.model())
    try:
        answer = await caller.call(refinement.request(entries, outcome.lessons, told, profile))
        edits = refinement.edits(answer.message.text, entries, "project", profile)
        edits = [replace(each, scope="project") for each in edits if each.kind not in settings.without]
        lessons, written = await runtime.revise(outcome.lessons, edits, workspace, settings)
    except (UsageError, ProviderError) as error:
        if isinstance(error, ProviderError) and error.fault != "refusal":
            raise
        learned = valid_unicode(f"nothing: {one_line(str(error), 300)}")
        return outcome._replace(attempt=replace(outcome.attempt, learned=learned))
    changes = (f"{'deleted' if each.deleted else 'wrote'} {each.kind} {each.name}" for each in written)
    attempt = replace(outcome.attempt, learned=", ".join(changes) or "nothing")
    return outcome._replace(attempt=attempt, lessons=lessons)


def _conversation(trajectory: bytes, path: Path) -> list[TranscriptEntry]:
    """The root's, with what compactions replaced."""
    path.write_bytes(trajectory)
    events = exports.read(path)
    own = (each for each in events if each.session == events[0].session)
    return Transcript(each for each in own if not isinstance(each, ev.Compacted)).entries
