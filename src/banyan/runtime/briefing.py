"""What a session is told before its task: where it is, the project's instructions, and its limits."""

import datetime
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from banyan.agent.profile import Profile
from banyan.core.settings import Settings
from banyan.core.text import shorten, valid_unicode
from banyan.core.units import format_dollars, format_duration
from banyan.guest.text import NotTextError, read_text
from banyan.store.home import user_config_folder

_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
_MOST_INSTRUCTION_CHARS = 64_000


def brief(
    cwd: Path, env: Mapping[str, str], settings: Settings, profile: Profile, warn: Callable[[str], None]
) -> list[str]:
    """Paragraphs, the most widely shared first, so that siblings' requests have a long common start."""
    paragraphs = list(_instructions(cwd, env, min(profile.window // 2, _MOST_INSTRUCTION_CHARS), warn))
    if not profile.small:
        limits = describe_limits(settings)
        paragraphs.append(
            f"[Session] Today is {datetime.date.today()}. The working directory is {cwd}."
            + (f" Your budget, with your children's spending: {limits}." if limits else "")
        )
    return [valid_unicode(paragraph) for paragraph in paragraphs]


def describe_limits(settings: Settings) -> str:
    counts = {"tokens": settings.max_tokens, "steps": settings.max_steps, "turns": settings.max_turns}
    limits = [f"{count:,} {unit}" for unit, count in counts.items() if count is not None]
    if settings.max_cost is not None:
        limits.append(format_dollars(settings.max_cost))
    if settings.max_time is not None:
        limits.append(format_duration(settings.max_time))
    return ", ".join(limits)


def _instructions(
    cwd: Path, env: Mapping[str, str], max_chars: int, warn: Callable[[str], None]
) -> Iterator[str]:
    """The user's own files, then the project's from the outermost folder inwards."""
    found: dict[str, Path] = {}
    for folder in [user_config_folder(env), *reversed(cwd.parents), cwd]:
        for path in (folder / name for name in _INSTRUCTION_FILES):
            try:
                if path.is_file() and (text := read_text(path).strip()):
                    found.setdefault(text, path)
            except (OSError, NotTextError) as error:
                warn(f"{path} was skipped: {error}.")
    over = sum(map(len, found)) > max_chars
    for text, path in found.items():
        shown = shorten(text, max_chars // len(found), "read the file for the rest") if over else text
        if shown != text:
            warn(f"{path} is too long for this model's window, so it is shown shortened.")
        yield f"[Project instructions from {path}]\n{shown}"
