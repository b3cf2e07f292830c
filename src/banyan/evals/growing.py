"""What may differ when a folder is taken up again: more tasks, repeats or arms, or a changed scorer."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from banyan import exports
from banyan.core.errors import UsageError
from banyan.core.events import SessionStarted
from banyan.core.text import listing
from banyan.evals.benchmark import HELD_OUT, Task, is_held_out
from banyan.evals.config import MAY_CHANGE, Config, make_config
from banyan.evals.folder import read_attempts, read_manifest, workspace_of
from banyan.evals.results import Attempt, Manifest, without_score
from banyan.evals.suite import Suite
from banyan.tools.functions import OUTER_BUDGET

_GROW = ("limit", "tasks", "repeats", "arms")
_OF_THE_SCORER = ("judge", "options")


def with_pilot(config: Config, own: Path) -> Path:
    """The config's default folder, `own`. If that is not there, the largest one beside it that can grow into it."""
    values, name, pilots = msgspec.json.decode(msgspec.json.encode(config)), own.name.rpartition("-")[0], {}
    for folder in () if own.exists() else sorted(own.parent.glob(f"{name}-*")):
        with suppress(UsageError):
            if _is_within((old := read_manifest(folder)).config, values):
                pilots[folder] = len(old.tasks) * len(old.arms) * old.repeats
    return max(pilots, key=pilots.__getitem__, default=own)


def _is_within(old: dict[str, Any], new: dict[str, Any]) -> bool:
    if old["tasks"] == new["tasks"]:
        has_its_tasks = (old["limit"] or math.inf) <= (new["limit"] or math.inf)
    else:
        are_named = not new["tasks"] or set() < set(old["tasks"]) <= set(new["tasks"])
        has_its_tasks = are_named and not new["limit"]
    return (
        has_its_tasks
        and old["repeats"] <= new["repeats"]
        and all(new["arms"].get(name) == arm for name, arm in old["arms"].items())
        and not _differences(old, new, (*MAY_CHANGE, *_GROW))
    )


def resumed(folder: Path, old: Manifest, new: Manifest) -> Manifest:
    """The manifest to go on with, for a folder that may not grow. Raises UsageError if a score could differ."""
    _require_same(folder, old.config, new.config)
    if old.data_hash != new.data_hash:
        _refuse(f"The tasks have changed since {folder} was begun.")
    _require_same_lessons(folder, old, new)
    return replace(old, config=new.config)


def grown(folder: Path, suite: Suite, old: Manifest, new: Manifest) -> Manifest:
    """The manifest of both together. Raises UsageError if what is done would not hold for `new`."""
    both = _joined(folder, suite, old, new, _GROW)
    _require_same_lessons(folder, old, new)
    hashes = new if old.tasks == new.tasks else suite.hashes(old.tasks)
    if old.data_hash != hashes.data_hash:
        advice = "If only their scoring has, `banyan eval rescore` applies it."
        raise UsageError(
            f"The tasks have changed since {folder} was begun. {advice} Otherwise give another --out."
        )
    return replace(both, lessons=old.lessons | new.lessons)


def rescored(
    folder: Path, suite: Suite, say: Callable[[str], None], old: Manifest, new: Manifest
) -> Manifest:
    """Like `grown`, but the scorer may differ, and the folder's scores are marked as outdated."""
    both = _joined(folder, suite, old, new, (*_GROW, *_OF_THE_SCORER))
    if old.shown_hash is None:
        say("These results are too old for a check that the tasks' prompts and inputs are still the same.")
    elif old.shown_hash != (new if old.tasks == new.tasks else suite.hashes(old.tasks)).shown_hash:
        raise UsageError(
            f"What the tasks show the agent has changed since {folder} was begun, so its replies do not answer them."
        )
    lines = read_attempts(folder, old)
    standing = {each.slot: place for place, each in enumerate(lines)}.values()
    needing = {task.id: task for task in suite.tasks if not suite.benchmark.scores_reply_alone(task)}
    for attempt in (lines[place] for place in standing):
        if attempt.task in needing and without_score(attempt).unscored:
            _require_world(folder, needing[attempt.task], attempt)
    is_same = old.data_hash == new.data_hash and not _differences(old.config, new.config, MAY_CHANGE)
    was_cut_short = is_same and any(place < old.rescored_upto and lines[place].unscored for place in standing)
    return replace(
        both, top_score=new.top_score, rescored_upto=old.rescored_upto if was_cut_short else len(lines)
    )


def _require_world(folder: Path, task: Task, attempt: Attempt) -> None:
    """A scorer that is given a fresh game or an empty workspace would give a false zero."""
    started = exports.read(folder / attempt.trajectory)[0] if attempt.trajectory else None
    if task.image:
        problem = "its container, which is not kept"
    elif isinstance(started, SessionStarted) and set(started.callables) - {OUTER_BUDGET}:
        problem = "a game, whose state is not kept"
    elif not workspace_of(folder, attempt).exists():
        problem = "its workspace, and it was run without --keep-workspaces"
    else:
        return
    raise UsageError(f"Nothing was scored again. The score of task {attempt.task} depends on {problem}.")


def _joined(
    folder: Path, suite: Suite, old: Manifest, new: Manifest, may_differ: tuple[str, ...]
) -> Manifest:
    def fixed(config: dict[str, Any]) -> dict[str, Any]:
        shared = {arm: config["arms"][arm] for arm in old.arms if arm in new.arms}
        return {key: value for key, value in config.items() if key not in may_differ} | {"arms": shared}

    _require_same(folder, fixed(old.config), fixed(new.config))
    had, has = set(old.tasks), set(new.tasks)
    if dropped := [task for task in old.tasks if task not in has]:
        _refuse(
            f"{folder} has tasks that are not among these: {listing(dropped, 5)}. It can grow, but not shrink."
        )
    repeats, arms = max(old.repeats, new.repeats), old.config["arms"] | new.config["arms"]
    config = new.config | {"repeats": repeats, "arms": arms}
    learns = old.tells_scores and any(map(make_config(config).is_continual, old.arms))
    if learns:
        _require_same_splits(folder, suite, old)
    was_tested = any(is_held_out(task) and task.id in had for task in suite.tasks)
    if learns and was_tested and any(not is_held_out(task) and task.id not in had for task in suite.tasks):
        _refuse(f"{folder} tests its learner after its training tasks, so it cannot be given more of those.")
    hashes = {"data_hash": new.data_hash, "shown_hash": new.shown_hash}
    return replace(old, config=config, arms=tuple(arms), tasks=new.tasks, repeats=repeats, **hashes)


def _require_same(folder: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    if changed := _differences(old, new, MAY_CHANGE):
        _refuse(f"{folder} was run with another {listing(changed, 6)}.")


def _require_same_splits(folder: Path, suite: Suite, old: Manifest) -> None:
    """The hashes leave out tags, but this one says whether a learner learns from a task or is tested on it."""
    held_out = {task.id for task in suite.tasks if is_held_out(task)}
    scored = (each for each in read_attempts(folder, old) if each.score is not None)
    if moved := [
        each.task for each in scored if (each.tags.get("split") in HELD_OUT) != (each.task in held_out)
    ]:
        _refuse(
            f"{folder} has results of tasks that now have another split: {listing(dict.fromkeys(moved), 5)}."
        )


def _require_same_lessons(folder: Path, old: Manifest, new: Manifest) -> None:
    if changed := [
        arm for arm in old.arms if arm in new.arms and old.lessons.get(arm) != new.lessons.get(arm)
    ]:
        _refuse(f"The lessons of {listing(changed)} have changed since {folder} was begun.")


def _refuse(reason: str) -> NoReturn:
    raise UsageError(f"{reason} Give another folder with --out, or remove that one.")


def _differences(old: dict[str, Any], new: dict[str, Any], but: Collection[str] = ()) -> list[str]:
    """The keys whose values differ. Those inside a table are named as in TOML."""
    found = []
    for key in (each for each in dict.fromkeys([*old, *new]) if each not in but):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            found += [f"{key}.{inner}" for inner in _differences(before, after)]
        elif before != after:
            found.append(key)
    return found
