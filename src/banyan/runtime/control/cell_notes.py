"""What is said after a cell that has met the harness's ways, so that the model need not find them out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from banyan.core.events import Protected
from banyan.core.text import listing
from banyan.runtime.control import protection
from banyan.runtime.setup.venvs import Venv
from banyan.runtime.state.tree import Session

_READ_CHARS = 20_000
_SCRIPTS = re.compile(
    r"""^[ \t]*!(?P<line>.+)|^%%(?:ba)?sh.*\n(?P<cell>(?s:.+))|\bbash\(\s*f?(["'])(?P<call>.+?)\3\s*[,)]""",
    re.MULTILINE,
)
_LASTING = {
    "cd": "Use os.chdir(path), or bash(cmd, cwd=path).",
    "export": "Use os.environ[name] = value.",
    "source": "Put it in the command that needs it, or set os.environ.",
}
_LOST = re.compile(r"(cd|export|source|\.|(?:conda|mamba|micromamba) activate|nvm use) [^|]*")
_OF_PACKAGES = re.compile(r"venv|virtualenv|%pip|ModuleNotFoundError|\b(uv|poetry|pdm|pipenv)\b")
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)")


@dataclass
class _Said:
    secrets: set[str] = field(default_factory=set)
    of_new_venv: bool = False
    watched: tuple[Path, int] | None = None
    """The folder, and the event with its protected files."""
    glance: protection.Glance = field(default_factory=lambda: protection.Glance([]))


async def after(session: Session, code: str, output: str) -> str:
    """Lines to add to the cell's output."""
    code, output = code[:_READ_CHARS], output[-_READ_CHARS:]
    lines = [
        *_lost_in_shell(session, code),
        *await _of_venvs(session, code, output),
        *_withheld(session, f"{code}\n{output}"),
        *_still_planning(session, output),
        *await _protected(session),
    ]
    return "\n".join(f"[{line}]" for line in lines)


def _still_planning(session: Session, output: str) -> Iterator[str]:
    """The sandbox's own notice names a flag, which would not help here."""
    if session.tree.root.settings.plan and "--allow-write" in output:
        yield "The project stays read-only until the user approves a plan, whatever the flags."


def _withheld(session: Session, text: str) -> Iterator[str]:
    """Why a variable that `text` names is not set, once for each."""
    said, environment = session.state(_Said).secrets, session.tree.environment
    named = environment.variables.keys() & set(re.findall(r"\w+", text)) - said
    if named and (names := sorted(named - environment.for_kernel(session.access.settings.pass_env).keys())):
        said.update(names)
        flags = " ".join(f"--pass-env {name}" for name in names)
        yield f"Withheld as a secret: {listing(names)}. Only the user can pass it, with {flags}."


def _lost_in_shell(session: Session, code: str) -> list[str]:
    """A shell's last command cannot have been meant for that shell."""
    for found in _SCRIPTS.finditer(code):
        script = (found["line"] or found["cell"] or found["call"]).strip()
        last = re.split(r"\n|;|&&", script)[-1].strip()
        if "<<" not in script and (lost := _LOST.fullmatch(last)):
            advice = _LASTING.get(lost[1], _LASTING["source"])
            if (venv := session.access.venv) and last.endswith(f"{venv.path.name}/bin/activate"):
                advice = f"{venv.path} is active already."
            return [f"Each command gets a new shell, so that `{lost[1]}` has no lasting effect. {advice}"]
    return []


async def _of_venvs(session: Session, code: str, output: str) -> list[str]:
    """Another machine is asked only after a cell that speaks of packages, to spare a round trip."""
    if session.started.machine and not _OF_PACKAGES.search(f"{code}\n{output}"):
        return []
    said, venv = session.state(_Said), session.access.venv
    lines, made = await session.machine.call(_look_at_venvs, venv, session.cwd, code, output)
    lines += [] if said.of_new_venv else made
    said.of_new_venv |= bool(made)
    return lines


def _look_at_venvs(venv: Venv | None, cwd: Path, code: str, output: str) -> tuple[list[str], list[str]]:
    return [*_out_of_reach(venv, output), *_for_cells_only(venv, code)], list(_made_meanwhile(venv, cwd))


def _out_of_reach(venv: Venv | None, output: str) -> Iterator[str]:
    missing = _NO_MODULE.search(output)
    if not (venv and venv.works and venv.site and venv.version and missing and "<cell" in output):
        return
    if not venv.suits_cells or any((venv.site / f"{missing[1]}{end}").exists() for end in ("", ".py")):
        major, minor = venv.version
        yield (
            f"Cells cannot load the packages of {venv.path}, which is for Python {major}.{minor}. "
            "Run such code with `python` in a command."
        )


def _for_cells_only(venv: Venv | None, code: str) -> Iterator[str]:
    if venv and venv.works and re.search(r"^\s*%pip +install", code, re.MULTILINE):
        yield f"%pip installs for cells. Commands and gates use {venv.path}, where `!pip install` adds packages."


def _made_meanwhile(active: Venv | None, cwd: Path) -> Iterator[str]:
    new = Venv(cwd / ".venv")
    if new.works and not (active and active.python.parent.resolve() == new.python.parent.resolve()):
        yield f"{new.path} is not active in this session. Run its programs by their path, as .venv/bin/python."


async def _protected(session: Session) -> list[str]:
    root, said = session.lead, session.state(_Said)
    if not root.settings.protect or session.access.worktrees != root.access.worktrees:
        return []
    if not (protected := next(session.host.log.newest(root.id, Protected), None)):
        return []
    (machine, folder), before = root.files, said.glance
    last = before if said.watched == (folder, protected.id) else protection.Glance([])
    said.glance = await machine.work(protection.glance, folder, protected, last)
    said.watched = folder, protected.id
    if not (new := [change for change in said.glance.differences if change not in before.differences]):
        return []
    return [
        f"Protected: {listing(new)}. Undo that: the run cannot pass until protected files are as they were."
    ]
