"""What a session is told before its task: where it is, the project's instructions, and its limits."""

import datetime
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from banyan.agent.profile import Profile
from banyan.core.errors import Denied, UsageError
from banyan.core.settings import Settings
from banyan.core.text import listing, one_line, shorten, valid_unicode
from banyan.core.units import format_dollars, format_duration
from banyan.guest.text import NotTextError
from banyan.learning import skill_files
from banyan.learning.skill_files import SkillFile
from banyan.runtime.setup import config, confinement
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.team import files, instructions
from banyan.runtime.setup.team.roles import Role
from banyan.store import config_folders

T = TypeVar("T", SkillFile, Role)

_MOST_INDEX_CHARS = 12_000
_SHORT_CHARS = 160


class SystemPrompt(NamedTuple):
    system_prompt: str | None
    append_system_prompt: str | None


def brief(
    cwd: Path, access: Access, settings: Settings, profile: Profile, warn: Callable[[str], None]
) -> list[str]:
    """Paragraphs, the most widely shared first, so that siblings' requests have a long common start."""
    room = instructions.room(profile.window)
    paragraphs = [] if settings.bare else instructions.standing(cwd, access, room, warn)
    if not profile.small and profile.kind != "plain":
        limits = describe_limits(settings)
        paragraphs.append(
            f"[Session] Today is {datetime.date.today()}. The working directory is {cwd}. "
            f"{confinement.describe(access)}".rstrip()
            + (f" Your budget, with your children's spending: {limits}." if limits else "")
        )
    return [valid_unicode(paragraph) for paragraph in paragraphs]


def system_files(settings: Settings, access: Access, warn: Callable[[str], None]) -> SystemPrompt:
    """The system prompt, and what to add to it: from the nearest such files, unless they are set."""
    found = SystemPrompt(settings.system_prompt, settings.append_system_prompt)
    if settings.bare:
        return found
    folders = config_folders.settings_folders(config.project_folders(access.project), access.env)
    for name, file in {"system_prompt": "SYSTEM.md", "append_system_prompt": "APPEND_SYSTEM.md"}.items():
        path = next((folder / file for folder in folders if os.path.isfile(folder / file)), None)
        try:
            if path and not getattr(settings, name):
                found = found._replace(**{name: files.text_of(path, access, warn) or None})
        except (OSError, NotTextError, Denied) as error:
            raise UsageError(f"{path} cannot be read: {error}") from None
    return found


def skills_on_disk(
    access: Access, warn: Callable[[str], None], *, only_users: bool = False
) -> list[SkillFile]:
    if access.settings.bare or "skill" in access.settings.without:
        return []
    own = config_folders.user_tool_folders(access.env)  # A kernel cannot follow a link out of those.
    places = skill_files.places([] if only_users else config.project_folders(access.project), access.env)
    found = [
        Path(os.path.realpath(place)) if place.parent in own else place
        for place in places
        if os.path.isdir(place)
    ]
    return skill_files.load(found, files.reader(access).open, warn) if found else []


def skill_index(skills: Sequence[SkillFile], profile: Profile, warn: Callable[[str], None]) -> list[str]:
    def line(skill: SkillFile, chars: int) -> str:
        module = f" (`import {skill.module}`)" if skill.package else ""
        about = " ".join(filter(None, [one_line(skill.description, chars), skill.signatures]))
        is_obvious = chars <= _SHORT_CHARS and skill.path.parts[-2:] == (skill.name, "SKILL.md")
        return f"- {skill.name}{module}: {about}" + ("" if is_obvious else f" ({skill.path})")

    listed = [each for each in skills if each.is_listed]
    folders = dict.fromkeys(str(each.path.parent.parent) for each in listed)
    index = _index("skills", listed, line, profile, warn, f"Each is NAME/SKILL.md in {listing(folders)}.")
    return [valid_unicode(f"[Skills] Read a skill's file before you use it.\n{index}")] if listed else []


def role_index(found: Sequence[Role], profile: Profile, warn: Callable[[str], None]) -> list[str]:
    def line(role: Role, chars: int) -> str:
        return f"- {role.name}: {one_line(role.description, chars)}"

    index = _index("agents", found, line, profile, warn, "")
    return [valid_unicode(f"[Subagent specs] Start one with rlm(task, spec=NAME).\n{index}")] if found else []


def machine_index(settings: Settings) -> list[str]:
    if not (settings.machines and settings.max_depth) or "children" in settings.without:
        return []
    names = listing(each.name for each in settings.machines)
    return [
        f"[Machines] rlm(task, machine=NAME) starts a child on one of: {names}. "
        "It has that machine's files, not yours. Give it files as its `context`."
    ]


def _index(
    kind: str,
    items: Sequence[T],
    line: Callable[[T, int], str],
    profile: Profile,
    warn: Callable[[str], None],
    where: str,
) -> str:
    """Paths and descriptions give way before any name does. `where` then stands for the paths."""
    room = min(profile.window // 3, _MOST_INDEX_CHARS)
    for chars in (300, 200, _SHORT_CHARS, 100, 50):
        if len(index := "\n".join(line(each, chars) for each in items)) <= room:
            return index if chars > _SHORT_CHARS else f"{index}\n{where}".rstrip()
    names = ", ".join(each.name for each in items)
    left_out = "some are left out" if len(names) > room else "it is shown only their names"
    warn(f"There are too many {kind} for this model's window ({len(items):,}), so {left_out}.")
    return f"{shorten(names, room, 'there are more')}. {where}".rstrip()


def describe_limits(settings: Settings) -> str:
    counts = {"tokens": settings.max_tokens, "steps": settings.max_steps, "turns": settings.max_turns}
    limits = [f"{count:,} {unit}" for unit, count in counts.items() if count is not None]
    if settings.max_cost is not None:
        limits.append(format_dollars(settings.max_cost))
    if settings.max_time is not None:
        limits.append(format_duration(settings.max_time))
    return ", ".join(limits)
