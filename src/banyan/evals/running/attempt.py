"""One attempt: its workspace, its world, the agent's play, and the score."""

import asyncio
import io
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from banyan import exports
from banyan.api.attempts import AttemptRuntime
from banyan.core import events as ev
from banyan.core.errors import BanyanError, ProviderError, UsageError
from banyan.core.settings import Settings
from banyan.core.tasks import cancel_all
from banyan.core.text import valid_unicode
from banyan.core.usage import Usage
from banyan.evals.benchmark import Benchmark, Episode, Grader, Score
from banyan.evals.config import as_settings
from banyan.evals.containers import ContainerGrader, TaskContainer, open_container
from banyan.evals.grading import SandboxGrader, checked_score, describe
from banyan.evals.results import CHANGED_PROTECTED_FILES, Attempt, Point, Share, Unscored, is_failure
from banyan.evals.running import files, learner, other_harness, own_agent
from banyan.evals.running.handover import AttemptOutcome, AttemptSpec, DriverLink, Played
from banyan.evals.running.ledger import Meter
from banyan.evals.running.model_caller import ModelCaller

_REFERENCE_TIME_S = 3600.0


class Attempter:
    """`scratch` must be hidden from kernels, and outside any repository."""

    def __init__(
        self,
        runtime: AttemptRuntime,
        benchmark: Benchmark,
        spec: AttemptSpec,
        link: DriverLink,
        scratch: Path,
    ) -> None:
        self._runtime, self._benchmark, self._spec, self._scratch = runtime, benchmark, spec, scratch
        self._link, self._meter, self._played = link, Meter(link), Played()
        self._reply = spec.reply
        self._curve: list[Point] = []
        self._began, self._seconds = time.monotonic(), 0.0
        self._workspace = b""
        self._inside: TaskContainer | None = None
        self._patch: bytes | None = None

    async def run(self) -> AttemptOutcome:
        """Any failure is an outcome with no score."""
        played, score = self._played, None
        try:
            if self._reply is None:
                score = await self._attempt()
            if self._reply:
                score = await self._score_reply(self._reply)
            if score and self._spec.is_told_its_score:
                await self._learn(score)
        except Exception as error:
            score = None
            played.ending = "provider_failure" if isinstance(error, ProviderError) else "harness_failure"
            played.reason = describe(error)
        if self._meter.refusal:
            played.ending, played.reason, score = "harness_failure", self._meter.refusal, None
        return self._outcome(score or Score(None))

    async def _score_reply(self, kept: AttemptOutcome) -> Score:
        reply, task = kept.attempt, self._spec.task
        end = reply.unscored
        assert end is not None
        if self._benchmark.scores_reply_alone(task):
            async with self._grader() as grader:
                score = checked_score(await self._benchmark.score(task.gold, reply.response, grader))
        else:
            if not kept.workspace:
                raise UsageError("Its scorer needs its workspace, which was not kept.")
            async with self._episode() as (episode, workspace):
                await asyncio.to_thread(files.unpack, kept.workspace, workspace)
                score = checked_score(await episode.score(reply.response))
        self._played.ending, self._played.reason = end.ending, end.reason
        self._plot((end.tokens, end.cost_usd, reply.seconds), score)
        return score

    async def _learn(self, score: Score) -> None:
        """Not twice, and not from an attempt that may have cheated."""
        outcome = self._reply or self._as_played()
        if outcome.attempt.learned is not None or outcome.attempt.integrity_events or score.value is None:
            return
        told = learner.feedback(score, self._benchmark.top_score)
        async with self._workspace_copy() as workspace:
            settings = as_settings(self._confined(workspace) | {"record_tokens": False})
            async with self._caller(settings, "refinement") as caller:
                outcome = await learner.learn(self._runtime, caller, outcome, told, workspace)
        if not self._meter.refusal:  # A proposal that the budget cut short is asked for again.
            self._reply = outcome

    def _keep_reply(self, tokens: int, cost_usd: float | None) -> None:
        played, outcome = self._played, self._outcome(Score(None))
        end = Unscored(played.ending, outcome.attempt.reason, tokens, cost_usd)
        attempt = replace(outcome.attempt, ending="harness_failure", unscored=end)
        self._reply = outcome._replace(attempt=attempt)
        self._link.keep_reply(self._reply)

    @asynccontextmanager
    async def _workspace_copy(self) -> AsyncIterator[Path]:
        """It lies in a new folder of its own."""
        spec, folder = self._spec, tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)
        try:
            workspace = Path(folder.name, "workspace")
            if spec.task.workspace:
                await asyncio.to_thread(files.copy, spec, spec.task.workspace, workspace)
            workspace.mkdir(exist_ok=True)
            yield workspace
        finally:
            await asyncio.to_thread(folder.cleanup)

    @asynccontextmanager
    async def _episode(self) -> AsyncIterator[tuple[Episode, Path]]:
        async with AsyncExitStack() as stack:
            workspace = await stack.enter_async_context(self._workspace_copy())
            grader: Grader = await stack.enter_async_context(self._grader())
            if inside := await self._enter_container(stack, workspace):
                grader = ContainerGrader(inside, workspace, grader)
            episode = await stack.enter_async_context(
                nullcontext(Episode(self._benchmark, self._spec.task, workspace, grader))
                if self._spec.proposes
                else self._benchmark.episode(self._spec.task, workspace, self._spec.seed, grader)
            )
            if inside:
                await inside.note_start()
            yield episode, workspace

    async def _attempt(self) -> Score | None:
        """None after a failure, or if the reply is kept to be scored apart."""
        spec, played = self._spec, self._played
        async with self._episode() as (episode, workspace):
            context = await asyncio.to_thread(files.copy_context, spec, workspace.with_name("input"))
            self._began = time.monotonic()
            await self._play(episode, workspace.parent, context)
            end = self._now()
            self._seconds = end[2]
            if self._inside:
                await self._look_inside(self._inside)
            elif spec.keeps_workspace:
                self._workspace = await asyncio.to_thread(files.pack, workspace)
            if is_failure(played.ending) or self._meter.refusal or spec.proposes:
                return None
            # Before the scorer, which such a change may break: a failure would earn the agent another try.
            if any(each.kind == "protected_file" for each in played.integrity):
                score = Score(0.0, note=CHANGED_PROTECTED_FILES)
            elif self._benchmark.scores_reply_alone(spec.task):
                self._keep_reply(*end[:2])
                return None
            else:
                score = checked_score(await episode.score(played.response))
        self._plot(end, score)
        return score

    async def _enter_container(self, stack: AsyncExitStack, workspace: Path) -> TaskContainer | None:
        task, settings = self._spec.task, as_settings(self._spec.settings)
        if task.image:
            opening = open_container(task, task.image, settings, workspace.parent)
            self._inside = await stack.enter_async_context(opening)
            self._inside.chosen_no_network = self._spec.chosen_no_network
            if task.workspace:
                await self._inside.put(workspace, self._inside.workdir)
        return self._inside

    async def _look_inside(self, inside: TaskContainer) -> None:
        """Keep what the agent left, before the scorer changes it."""
        inside.is_agent_done = True
        if self._spec.keeps_workspace:
            self._workspace = await inside.packed_workdir()
        try:
            self._patch = None if is_failure(self._played.ending) else await inside.patch()
        except BanyanError as error:
            self._runtime.warn(f"An attempt at {self._spec.task.id} has no patch. {error}")

    async def _run_reference(self, episode: Episode) -> None:
        played, timeout_s = self._played, as_settings(self._spec.settings).max_time or _REFERENCE_TIME_S
        played.book("root", Usage())
        code = (await episode.run_reference(timeout_s)).returncode
        played.ending = "limit" if code is None else "scored"
        if code != 0:
            played.reason = f"The solution {'ran out of time' if code is None else f'exited with {code}'}."

    def _confined(self, workspace: Path, context: Path | None = None) -> dict[str, Any]:
        """The attempt's settings, with what its kernels may and may not read."""
        spec, settings = self._spec, dict(self._spec.settings)
        own = files.moved(settings.pop("hide", ()), spec.task.workspace, workspace)
        if settings.get("sandbox") != "off":
            scorers = files.OWN_SCORERS, *files.scorer_sources(self._benchmark)
            hide = files.hidden([*spec.secrets, *scorers, self._scratch])
            settings["hide"] = [*hide, *(path for path in map(Path, own) if path.exists())]
            # The workspace lies in `scratch`, and read-only children and skills' checks must see it too.
            own_files = filter(None, [context, workspace])
            settings["allow_read"] = [*settings.get("allow_read", ()), *own_files]
        return settings

    async def _play(self, episode: Episode, folder: Path, context: Path | None) -> None:
        spec = self._spec
        if spec.is_reference:
            return await self._run_reference(episode)
        if self._inside and not spec.command:
            settings = self._inside.for_agent(spec.settings) | {"allow_read": [context] if context else []}
        else:
            settings = self._confined(episode.workspace, context)
        if spec.command:
            parsed = as_settings(settings)
            return await other_harness.play(
                self._runtime, spec, episode, parsed, context, folder, self._meter, self._played
            )
        cell_ended = asyncio.Event()
        tracing = asyncio.create_task(self._trace(episode, cell_ended))
        try:
            options = settings | {"context": context or spec.task.context}
            await own_agent.play(
                self._runtime, spec, episode, options, self._meter, cell_ended.set, self._played
            )
        finally:
            await cancel_all([tracing])

    async def _trace(self, episode: Episode, cell_ended: asyncio.Event) -> None:
        """The agent does not wait for this. A point that cannot be had is not worth a paid attempt."""
        while await cell_ended.wait():
            cell_ended.clear()
            moment, last = self._now(), self._curve[-1:]
            with suppress(Exception):
                found = await episode.progress()
                score = Score(None) if found is None else checked_score(found)
                if not any((each.score, each.metrics) == (score.value, score.metrics) for each in last):
                    self._plot(moment, score)

    def _now(self) -> tuple[int, float | None, float]:
        spent, seconds = self._meter.spent, round(time.monotonic() - self._began, 3)
        return spent.tokens, spent.cost_usd, seconds

    def _plot(self, moment: tuple[int, float | None, float], score: Score) -> None:
        if score.value is not None:
            self._curve.append(Point(*moment, score.value, dict(score.metrics)))

    @asynccontextmanager
    async def _grader(self) -> AsyncIterator[SandboxGrader]:
        spec = self._spec
        async with self._caller(spec.judge, "judge") if spec.judge else nullcontext() as judge:
            hide = files.hidden([*spec.secrets, self._scratch])
            yield SandboxGrader(judge.ask if judge else None, hide=hide, settings=as_settings(spec.settings))

    @asynccontextmanager
    async def _caller(self, settings: Settings, share: Share) -> AsyncIterator[ModelCaller]:
        caller = ModelCaller(self._runtime.models(), settings, self._meter.claim)
        try:
            yield caller
        finally:
            if caller.spent:
                self._played.book(share, caller.spent)
            await caller.aclose()

    def _outcome(self, score: Score) -> AttemptOutcome:
        played, outcome = self._played, self._reply or self._as_played()
        has_failed = is_failure(played.ending)
        attempt = replace(
            outcome.attempt,
            ending=played.ending,
            score=score.value,
            metrics=dict(score.metrics),
            reason=valid_unicode(" ".join(filter(None, (played.reason, score.note)))) or None,
            note=valid_unicode(score.note),
            spent=dict(played.spent),
            curve=() if has_failed else tuple(self._curve),
            unscored=outcome.attempt.unscored if has_failed else None,
        )
        return outcome._replace(attempt=attempt, is_cut_short=self._meter.refusal is not None)

    def _as_played(self) -> AttemptOutcome:
        spec, played = self._spec, self._played
        attempt = Attempt(
            id=spec.id,
            **spec.slot._asdict(),
            seed=spec.seed,
            ending=played.ending,
            score=None,
            tags={str(name): str(value) for name, value in spec.task.tags.items()},
            response=valid_unicode(played.response),
            seconds=self._seconds,
            integrity_events=len(played.integrity),
            failed_calls=played.failed_calls,
            session=played.session,
            position=spec.position,
        )
        return AttemptOutcome(
            attempt,
            played.status,
            _exported(played.events),
            played.log + "".join(self._inside.log if self._inside else ()),
            played.lessons if spec.passes_lessons else (),
            self._workspace,
            patch=self._patch,
        )


def _exported(events: Sequence[ev.Event]) -> bytes:
    if events:
        exports.write("jsonl", events, buffer := io.BytesIO())
        return buffer.getvalue()
    return b""
