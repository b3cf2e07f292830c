"""Scoring replies that were saved earlier, with no agent."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from msgspec import Struct

from banyan.api.attempts import AttemptRuntime
from banyan.core.errors import UsageError
from banyan.core.settings import Settings
from banyan.core.text import valid_unicode
from banyan.evals.benchmark import Benchmark
from banyan.evals.grading import SandboxGrader, checked_score, describe
from banyan.evals.results import CHANGED_PROTECTED_FILES, Slot, is_failure
from banyan.evals.running.model_caller import ModelCaller
from banyan.guest.text import NotTextError, read_text
from banyan.measurement.task_files import json_rows

_ROWS_AT_ONCE = 128  # A scorer may check all that wait in one sandbox.


class ScoredLine(Struct, frozen=True):
    score: float | None
    place: str
    metrics: dict[str, float] = {}
    note: str = ""
    error: str | None = None
    """Why the line has no score, unless the benchmark's rule leaves it out."""
    is_bad_input: bool = False


def _slot_of(row: Any) -> str | None:
    """For a line of an evaluation's `attempts.jsonl`, whose `id` names the try and not the task."""
    is_attempt = isinstance(row, dict) and row.keys() >= {*Slot._fields, "ending"}
    return repr([row[name] for name in Slot._fields]) if is_attempt else None


async def score_file(benchmark: Benchmark, path: Path, judge: Settings | None) -> list[ScoredLine]:
    """In the file's order. A line that cannot be scored does not stop the others."""
    try:
        rows = list(json_rows(path, read_text(path)))
    except (OSError, NotTextError) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None
    if not rows:
        raise UsageError(f"{path} holds no replies.")
    standing = {slot: place for place, row in rows if (slot := _slot_of(row))}
    slots = asyncio.Semaphore(_ROWS_AT_ONCE)

    async def scored(place: str, row: Any) -> ScoredLine:
        try:
            if not isinstance(row, dict):
                raise UsageError("expected an object.")
            if not isinstance(row.get("response", ""), str):
                raise UsageError("its `response` must be text.")
            if slot := _slot_of(row):
                if standing[slot] != place:
                    return ScoredLine(None, place, note="A later line replaces it.")
                if is_failure(row["ending"]) and not row.get("unscored"):
                    return ScoredLine(None, place, note="The attempt failed.")
                if str(row.get("reason")).endswith(CHANGED_PROTECTED_FILES):
                    return ScoredLine(0.0, place, note=CHANGED_PROTECTED_FILES)
                row = row | {"id": row["task"]}
            async with slots:
                score = checked_score(await benchmark.score_saved(row, grader))
            return ScoredLine(score.value, place, dict(score.metrics), valid_unicode(score.note))
        except KeyError as error:
            return ScoredLine(None, place, error=f"it has no field {error}.", is_bad_input=True)
        except Exception as error:
            told = valid_unicode(describe(error))
            return ScoredLine(None, place, error=told, is_bad_input=isinstance(error, UsageError))

    async with AsyncExitStack() as stack:
        ask = None
        if judge:
            model = ModelCaller((await stack.enter_async_context(AttemptRuntime())).models(), judge)
            stack.push_async_callback(model.aclose)
            ask = model.ask
        grader = SandboxGrader(ask, hide=[path.resolve()] if path.is_file() else [])
        return await asyncio.gather(*(scored(*row) for row in rows))
