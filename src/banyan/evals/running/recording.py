"""Writing an evaluation's folder, and taking it up again after any kind of stop."""

import dataclasses
import fcntl
import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.lessons import Lesson
from banyan.core.usage import Usage
from banyan.evals.folder import (
    appending,
    read_attempts,
    read_lines,
    read_manifest,
    workspace_of,
    write_record,
    write_whole,
)
from banyan.evals.results import (
    ATTEMPTS,
    MANIFEST,
    PATCHES,
    SPENDING,
    TRAJECTORIES,
    Attempt,
    Manifest,
    Slot,
    SpendingLine,
    is_failure,
    not_scored,
    scoring_again,
    unfinished,
)
from banyan.evals.running.handover import AttemptOutcome, AttemptSpec
from banyan.evals.running.ledger import Ledger
from banyan.guest.disk import DRAFT_SUFFIX

_REPLIES = "replies"


class Recorder:
    """Owns the folder inside `with`. An attempt's files are written before its line, so a line is never alone."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        say: Callable[[str], None],
        join: Callable[[Manifest, Manifest], Manifest],
    ) -> None:
        """`join` is given the folder's manifest, if it has one, and this one. It gives the one to go on with."""
        self._join = join
        self._folder, self._manifest, self._say = folder, manifest, say
        self.finished: dict[Slot, Attempt] = {}
        self._unscored: dict[Slot, Attempt] = {}
        self._earlier_calls: list[SpendingLine] = []
        """Of earlier runs: one entry for each call."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._claim(stack)
            self._write_manifest()
            self._attempts = stack.enter_context(appending(self._folder / ATTEMPTS))
            self._spending = stack.enter_context(appending(self._folder / SPENDING))
            self._recover()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def rest_of(self, chain: Sequence[AttemptSpec]) -> list[AttemptSpec]:
        """The attempts that are not finished. The first gets the lessons that the last finished one left."""
        chain = self._as_begun(chain)
        rest = [self._with_reply(spec) for spec in chain if spec.slot not in self.finished]
        done = [
            self.finished[spec.slot] for spec in chain if spec.slot in self.finished and spec.passes_lessons
        ]
        if rest and done:
            rest[0] = dataclasses.replace(rest[0], lessons=self.lessons_of(done[-1]))
        return rest

    def _as_begun(self, chain: Sequence[AttemptSpec]) -> list[AttemptSpec]:
        """Training tasks that were made keep their positions, though a grown evaluation has another order."""

        def position(spec: AttemptSpec) -> float:
            made = self.finished.get(spec.slot) or self._unscored.get(spec.slot)
            return math.inf if made is None or made.position is None else made.position

        training = sorted(
            (spec for spec in chain if spec.passes_lessons and spec.position is not None), key=position
        )
        placed = [dataclasses.replace(spec, position=place) for place, spec in enumerate(training)]
        return [*placed, *chain[len(placed) :]]

    def _with_reply(self, spec: AttemptSpec) -> AttemptSpec:
        kept = self._unscored.get(spec.slot)
        reply = kept and AttemptOutcome(kept, lessons=self.lessons_of(kept))
        return dataclasses.replace(spec, reply=reply) if reply else spec

    def with_files(self, reply: AttemptOutcome) -> AttemptOutcome:
        """A kept reply with its trajectory and workspace, which are too large to hold for all that wait."""
        attempt = reply.attempt
        trajectory = self._folder / TRAJECTORIES / f"{attempt.reply_of or attempt.id}.jsonl"
        return reply._replace(
            trajectory=_read(trajectory), workspace=_read(workspace_of(self._folder, attempt))
        )

    def lessons_of(self, attempt: Attempt) -> tuple[Lesson, ...]:
        """Those that it left."""
        path = self._lessons_file(attempt)
        return msgspec.json.decode(path.read_bytes(), type=tuple[Lesson, ...]) if path.exists() else ()

    def _lessons_file(self, attempt: Attempt) -> Path:
        refined = "" if attempt.learned is None else ".refined"
        return self._folder / "lessons" / f"{attempt.reply_of or attempt.id}{refined}.json"

    def ledger(self, max_tokens: int | None, max_cost: float | None) -> Ledger:
        """An overall budget that counts what earlier runs spent, and writes each call to the folder."""
        return Ledger(max_tokens, max_cost, lambda line: _append(self._spending, line), self._earlier_calls)

    def save_reply(self, outcome: AttemptOutcome) -> None:
        """Until its try has a line, so that a kill does not lose it."""
        attempt = self._unscored[outcome.attempt.slot] = self._write_files(outcome)
        write_whole(self._folder / _REPLIES / f"{attempt.id}.json", msgspec.json.encode(attempt) + b"\n")

    def add(self, outcome: AttemptOutcome) -> Attempt:
        attempt = outcome.attempt
        if kept := self._unscored.get(attempt.slot):
            attempt = replace(attempt, trajectory=kept.trajectory)
            if attempt.learned != kept.learned:
                write_whole(self._lessons_file(attempt), msgspec.json.encode(outcome.lessons))
        else:
            attempt = self._write_files(outcome)
        _append(self._attempts, attempt)
        for file in (self._spending, self._attempts):
            os.fsync(file.fileno())
        (self._folder / _REPLIES / f"{attempt.id}.json").unlink(missing_ok=True)
        self._count(attempt)
        return attempt

    def _write_files(self, outcome: AttemptOutcome) -> Attempt:
        attempt = outcome.attempt
        trajectory = f"{TRAJECTORIES}/{attempt.id}.jsonl"
        files = {
            self._folder / trajectory: outcome.trajectory,
            self._folder / "logs" / f"{attempt.id}.txt": outcome.log.encode(),
            self._lessons_file(attempt): msgspec.json.encode(outcome.lessons) if outcome.lessons else b"",
            workspace_of(self._folder, attempt): outcome.workspace,
        }
        for path, content in files.items():
            if content:
                write_whole(path, content)
        if outcome.patch is not None:
            write_whole(self._folder / PATCHES / f"{attempt.id}.diff", outcome.patch)
        return replace(attempt, trajectory=trajectory if outcome.trajectory else None)

    def _count(self, attempt: Attempt) -> None:
        if attempt.unscored:
            self._unscored[attempt.slot] = attempt
        else:
            self._unscored.pop(attempt.slot, None)
        if is_failure(attempt.ending):
            self.finished.pop(attempt.slot, None)
        else:
            self.finished[attempt.slot] = attempt

    def _claim(self, stack: ExitStack) -> None:
        folder = self._folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another evaluation is running in {folder}.") from None
        except OSError as error:
            raise UsageError(f"The results cannot be kept in {folder}: {error.strerror}.") from None
        # A kill as the folder was begun may have left a draft. The second name is release 0.2.0's.
        drafts = {*folder.glob(f"{MANIFEST}.*{DRAFT_SUFFIX}"), folder / f"{MANIFEST}.partial"}
        if not (folder / MANIFEST).exists() and set(folder.iterdir()) - drafts:
            raise UsageError(f"{folder} holds other files. Give a new or empty folder with --out.")

    def _write_manifest(self) -> None:
        manifest = msgspec.json.decode(msgspec.json.encode(self._manifest), type=Manifest)
        if (self._folder / MANIFEST).exists():
            old = read_manifest(self._folder)
            self._manifest = self._join(old, manifest)
            if old.version != manifest.version:
                self._say(
                    f"These results were begun by Banyan {old.version}, and go on with {manifest.version}."
                )
        write_record(self._folder / MANIFEST, self._manifest)

    def _recover(self) -> None:
        """Give a line to each try that spent something or replied, and was killed before it had one."""
        attempts = read_attempts(self._folder, self._manifest)
        for attempt in attempts:
            self._count(attempt)
        entries = read_lines(self._folder / SPENDING, SpendingLine)
        self._earlier_calls = list({(entry.attempt, entry.call): entry for entry in entries}.values())
        recorded = {attempt.id for attempt in attempts}
        orphans: defaultdict[tuple[str, Slot], list[SpendingLine]] = defaultdict(list)
        for entry in self._earlier_calls:
            if entry.attempt not in recorded:
                orphans[entry.attempt, entry.slot].append(entry)
        for path in (self._folder / _REPLIES).glob("*.json"):
            for reply in read_lines(path, Attempt):
                if reply.id in recorded:
                    path.unlink()
                else:
                    self._count(reply)
                    orphans.setdefault((reply.id, reply.slot), [])
        for (name, slot), calls in orphans.items():
            self.add(AttemptOutcome(self._killed(name, slot, calls)))

    def _killed(self, name: str, slot: Slot, calls: Sequence[SpendingLine]) -> Attempt:
        reason = "The evaluation was killed."
        if kept := self._unscored.get(slot):
            judged = sum((each.usage for each in calls if each.scores_reply), Usage())
            return not_scored(kept if kept.id == name else scoring_again(kept, name), judged, reason)
        seed = self._manifest.config["seed"] + slot.repeat
        return unfinished(name, slot, seed, sum((each.usage for each in calls), Usage()), reason)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _append(file: BinaryIO, line: object) -> None:
    file.write(msgspec.json.encode(line) + b"\n")
    file.flush()
