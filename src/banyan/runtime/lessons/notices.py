"""What a person is told about lessons as a run starts."""

import asyncio
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.core.settings import Settings
from banyan.core.text import listing, one_line
from banyan.learning import adopting
from banyan.learning.folders import read_project
from banyan.models.naming import names_provider
from banyan.models.pacing import PacedModel
from banyan.runtime.setup.config import project_of
from banyan.store.lessons import Lessons, Viewer


async def at_start(
    lessons: Lessons, cwd: Path, settings: Settings, model: PacedModel, *, is_evaluation: bool
) -> list[str]:
    """An evaluation's attempt works in a copy of the project, where nobody could trust a folder of lessons."""
    if settings.learn == "off":
        return []
    project = project_of(cwd)
    untrusted = [] if settings.bare or is_evaluation else await _untrusted(lessons, project)
    return [*untrusted, *_of_other_models(lessons, Viewer((project, ""), None, settings.without), model)]


async def _untrusted(lessons: Lessons, project: str) -> list[str]:
    try:
        folders = await asyncio.to_thread(read_project, Path(project))
    except (UsageError, OSError) as error:
        return [f"Ignoring the project's folder of lessons. {error}"]
    change = adopting.following_folder(
        lessons, project, [each for found in folders.values() for each in found]
    )
    names = [
        *(each.name for each in change.wanted),
        *(f"the removal of {name}" for _, name in change.deleted),
    ]
    where = listing(map(str, folders)) or f"{project}/.banyan"
    advice = "Read the files, then run `banyan trust`."
    return [f"Ignoring what is new among the lessons in {where}: {listing(names)}. {advice}"] if names else []


def _of_other_models(lessons: Lessons, viewer: Viewer, model: PacedModel) -> list[str]:
    names: dict[str, list[str]] = {}
    name = model.name or model.info.selector
    own = (_plain(name), _plain(model.info.selector))
    for lesson in lessons.mentioning(viewer, '"proof":{'):
        if lesson.proof and _plain(lesson.proof.model) not in own:
            names.setdefault(lesson.proof.model, []).append(lesson.id)
    return [
        f"These lessons were tested with {one_line(other, 100)}, and may not help {name}: {listing(ids)}."
        for other, ids in names.items()
    ]


def _plain(model: str) -> str:
    """One model goes by its name alone, or with its provider's in front."""
    return (model.partition(":")[2] if names_provider(model) else model).rpartition("/")[2].lower()
