"""A task's files: copying them for an attempt, and working out what it may not read."""

import inspect
import io
import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.core.text import one_line
from banyan.evals.benchmark import Benchmark, context_paths
from banyan.evals.running.handover import AttemptSpec

OWN_SCORERS = Path(__file__).resolve().parents[1]


def copy(spec: AttemptSpec, source: Path, target: Path, *, whole: bool = False) -> Path:
    """Copy a file or folder, and make the copy writable. Unless `whole`, what the attempt may not read is left out.

    So are sockets and pipes, which a live project may hold.
    """
    source, secrets = source.resolve(), set(() if whole else (*spec.secrets, *spec.left_out))

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [p.name for p in paths if p.name in spec.not_copied or p in secrets or _is_special(p)]

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True, ignore=left_out)
        else:
            shutil.copy(source, target)
    except OSError as error:
        raise UsageError(f"{source} cannot be copied for the attempt: {one_line(str(error), 300)}") from None
    for path in (target, *target.rglob("*")):
        if not (mode := path.lstat().st_mode) & stat.S_IWUSR and not stat.S_ISLNK(mode):
            path.chmod(mode | stat.S_IWUSR)
    return target


def _is_special(path: Path) -> bool:
    return not (path.is_symlink() or path.is_file() or path.is_dir())


def copy_context(spec: AttemptSpec, folder: Path) -> Path | None:
    """The copy of a lone file or folder, or else a folder of them all, laid out as they were."""
    paths = [path.absolute() for path in dict.fromkeys(context_paths(spec.task))]
    if not paths:
        return None
    # In a workspace, these are copied for the checks and then hidden. No check reads the context.
    spec = replace(spec, left_out=(*spec.left_out, *map(Path, spec.settings.get("hide", ()))))
    top = os.path.commonpath([path.parent for path in paths])
    copies = [copy(spec, path, folder / path.relative_to(top)) for path in outermost(paths)]
    return copies[0] if len(paths) == 1 else folder


def scorer_sources(benchmark: Benchmark) -> list[Path]:
    """The files that define it, with their bytecode, unless they are among Banyan's own scorers."""
    found = []
    for kind in type(benchmark).__mro__:
        file = getattr(inspect.getmodule(kind), "__file__", None)
        if file and issubclass(kind, Benchmark) and OWN_SCORERS not in (path := Path(file).resolve()).parents:
            found += [path, *path.parent.glob(f"__pycache__/{path.stem}.*")]
    return found


def hidden(secrets: Iterable[Path]) -> list[Path]:
    """Those that exist, and the repositories around them."""
    paths = outermost(path.resolve() for path in secrets if path.exists())
    return outermost([*paths, *repositories_around(paths)])


def repositories_around(paths: Iterable[Path]) -> list[Path]:
    """The git folders whose history may hold these paths too."""
    parents = {parent for path in paths for parent in path.parents}
    return sorted(git for parent in parents if (git := parent / ".git").is_dir())


def outermost(paths: Iterable[Path]) -> list[Path]:
    every = set(paths)
    return sorted(path for path in every if every.isdisjoint(path.parents))


def moved(paths: Sequence[str], source: Path | None, target: Path) -> list[str]:
    """`paths`, and for each that lies in `source` its place in the copy at `target`."""
    inside = [Path(path) for path in paths if source and Path(path).is_relative_to(source)]
    return [*paths, *(str(target / path.relative_to(source)) for path in inside if source)]


def unpack(archive: bytes, folder: Path) -> None:
    """Make the folder hold what `pack` found. An agent made that, so nothing is written outside the folder."""
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        opened.extractall(folder, filter="tar")


def pack(folder: Path) -> bytes:
    """Links are stored as links, and never followed. What the agent made unreadable is left out."""

    def if_readable(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        needed = os.R_OK | (os.X_OK if member.isdir() else 0)
        return member if member.issym() or os.access(folder / member.name, needed) else None

    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.add(folder, ".", filter=if_readable)
    return buffer.getvalue()
