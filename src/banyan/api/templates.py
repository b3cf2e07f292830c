"""Messages that come from files: prompt templates, and `/skill:name`."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from banyan.core.files import open_regular
from banyan.core.text import one_line, valid_unicode
from banyan.guest.text import NotTextError, read_text
from banyan.learning import skill_files
from banyan.learning.front_matter import front_matter
from banyan.runtime.setup.config import project_folders
from banyan.store import config_folders

_PLACEHOLDER = re.compile(
    r"\$(?!0[.,]\d)(?:(\d+)|@|ARGUMENTS(?!\[\d+\])|\{@:(\d+)(?::(\d+))?\}|ARGUMENTS\[(\d+)\])"
)
_RUN_FIRST = "Each !`command` above stands for its output. Run those commands first."


class Template(NamedTuple):
    name: str
    hint: str
    description: str
    body: str
    is_claudes: bool = False

    def fill(self, arguments: str) -> str:
        """Arguments that the body has no place for follow it."""
        lexer = shlex.shlex(arguments, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        try:
            words = list(lexer)
        except ValueError:  # An apostrophe, not a quote.
            words = arguments.split()

        counts_from_zero = re.search(r"\$0(?![.,]?\d)", self.body) and self.is_claudes

        def value(found: re.Match[str]) -> str:
            if index := found[4] or (counts_from_zero and found[1]):
                return "".join(words[int(index) : int(index) + 1])
            start = max(int(found[1] or found[2] or 1) - 1, 0)
            length = 1 if found[1] else int(found[3] or len(words))
            return " ".join(words[start : start + length])

        filled, places = _PLACEHOLDER.subn(value, self.body)
        message = (filled if places else f"{filled.rstrip()}\n\n{arguments}").strip()
        return f"{message}\n\n{_RUN_FIRST}" if self.is_claudes and "!`" in self.body else message


def load(cwd: str, env: Mapping[str, str], warn: Callable[[str], None]) -> dict[str, Template]:
    """By name. The nearest folder wins, and the project wins over the user."""
    folders = project_folders(Path(cwd))
    of_user = config_folders.all_folders((), env)
    claudes = [*(each / ".claude" for each in folders), config_folders.user_tool_folders(env)[0]]
    found: dict[str, Template] = {}
    for folder in config_folders.all_folders(folders, env):
        is_claudes, within = folder in claudes, None if folder in of_user else folders[-1]
        top = folder / ("commands" if is_claudes else "prompts")
        for path in sorted(top.glob("**/*.[mM][dD]" if is_claudes else "*.[mM][dD]")):
            for template in _read(path, warn, within):
                # One in a subfolder is /folder:name, and /name too if that is free.
                for name in (":".join([*path.relative_to(top).parts[:-1], template.name]), template.name):
                    found.setdefault(name, template._replace(name=name, is_claudes=is_claudes))
    for skill in skill_files.load(
        skill_files.places(folders, env), lambda path: open_regular(path, may_be_link=True), lambda _: None
    ):
        body = valid_unicode(f"Use the skill {skill.name}. Read {skill.path} first.")
        found[f"skill:{skill.name}"] = Template(f"skill:{skill.name}", "[TASK]", skill.description, body)
        if any(map(skill.path.is_relative_to, claudes)):
            found.setdefault(skill.name, Template(skill.name, "[TASK]", skill.description, body))
    return found


def _read(path: Path, warn: Callable[[str], None], within: Path | None) -> Iterator[Template]:
    # The project is the agent's to write, so a link there could lead to a file that is hidden from it.
    if within and not path.resolve().is_relative_to(within):
        warn(f"The template {path} was skipped: it leads out of the project.")
    elif path.is_file():
        try:
            text = read_text(path)
        except (OSError, NotTextError) as error:
            warn(f"The template {path} was skipped: {error}")
            return
        fields, body = front_matter(text) or ({}, text)
        hint = fields.get("argument-hint") or ""
        hint = f"[{', '.join(map(str, hint))}]" if isinstance(hint, list) else str(hint)
        name = valid_unicode("-".join(path.stem.split()))
        yield Template(name, hint, one_line(str(fields.get("description") or body), 200), body)
