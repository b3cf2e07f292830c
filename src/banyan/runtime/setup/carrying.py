"""Taking to a session's machine what lies on another: its input, and the user's own skills."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from banyan.core.commands import Input
from banyan.core.errors import Denied, UsageError
from banyan.core.settings import Sandbox
from banyan.core.text import listing
from banyan.kernel.sandbox import support
from banyan.learning.skill_files import SkillFile
from banyan.machines import transfer
from banyan.runtime.setup import input_documents, input_files, launching
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.input_files import Warn
from banyan.store.home import Home, write_private


def handed_over(
    access: Access, own: Path, cwd: str | None, paths: tuple[str, ...], sandbox: Sandbox | None
) -> tuple[Path, tuple[str, ...]]:
    """A child's folder and the paths of its input, as they are outside the parent's sandbox."""
    folder = Path(access.host_path(cwd)) if cwd else own
    paths = tuple(map(access.host_path, paths))
    if handed := [*paths, *([] if folder == own else [str(folder)])]:
        reader = access.reader()
        for path in handed:
            reader.require(path)
    if not folder.is_dir():
        raise UsageError(f"The folder {folder} does not exist.")
    if sandbox not in (None, "off") and not support().files:
        raise UsageError(f"This system's sandbox is {support().summary}.")
    return folder, paths


async def inputs(source: Access, target: Access, given: Sequence[Input], warn: Warn) -> Sequence[Input]:
    """The inputs as `target` finds them. What `source` may not read is left behind."""
    if source.machine is target.machine or not given:
        return given
    folder = target.home.inputs_folder(target.tree, target.session) / "given"
    await target.machine.work(launching.erase, [folder])
    fetched = source.home.inputs_folder(source.tree, target.session)
    if not source.placement:
        given, _ = await input_documents.download(source, fetched, given, warn)
    carried = []
    for number, each in enumerate(given):
        if path := _in_mounted_folder(source, target, each):
            carried.append(Input(str(path), each.name))
            continue
        path = folder / str(number) / Path(each.path).name
        try:
            await _copy(source, each, target, path, warn)
        except OSError as error:
            raise UsageError(f"The context {each.name} cannot be copied to the machine: {error}") from None
        carried.append(Input(str(path), each.name))
        if each.temporary:
            os.unlink(each.path)
    return carried


def _in_mounted_folder(source: Access, target: Access, given: Input) -> Path | None:
    """Where `target` finds a file that needs no copying."""
    if source.placement or not (target.placement and target.placement.is_mounted):
        return None
    path, origin = Path(given.path).resolve(), Path(target.placement.origin)
    return target.project / path.relative_to(origin) if path.is_relative_to(origin) else None


def note_input(home: Home, access: Access) -> None:
    """A manifest at home tells, without a round trip, that a session on another machine has input."""
    if access.placement:
        write_private(
            input_files.manifest_path(home.inputs_folder(access.tree, access.session)), b'{"paths": []}'
        )


async def skills(source: Access, target: Access, found: Sequence[SkillFile], warn: Warn) -> list[SkillFile]:
    """The skills as `target` finds them."""
    carried = []
    for skill in found:
        old, new = skill.path.parent, target.home.tree_folder(target.tree) / "skills" / skill.name
        is_folder = skill.path.name == "SKILL.md"
        given, place = (old, new) if is_folder else (skill.path, new / skill.path.name)
        try:
            await _copy(source, Input(str(given), skill.name), target, place, warn)
        except (OSError, UsageError) as error:
            warn(f"The skill {skill.name} was not copied to the machine: {error}")
        else:
            package = skill.package and new / skill.package.relative_to(old)
            carried.append(skill._replace(path=new / skill.path.name, package=package))
    return carried


async def _copy(source: Access, given: Input, target: Access, path: Path, warn: Warn) -> None:
    files = await source.machine.work(_readable, source, given, warn)
    await transfer.send(source.machine, files, target.machine, path, source.machine.value(_opener, source))


def _opener(access: Access) -> Callable[[str], BinaryIO]:
    return access.reader().open


def _readable(access: Access, given: Input, warn: Warn) -> list[transfer.File]:
    reader, files, left = access.reader(), [], []
    reader.require(given.path)
    for name, path in input_files.files_of([given]):
        try:
            with reader.open(path) as file:
                status = os.fstat(file.fileno())
        except (Denied, PermissionError):
            left.append(name)
            continue
        files.append(transfer.File(path, "" if path == given.path else name, status.st_size, status.st_mode))
        if len(files) > input_files.MAX_FILES:
            raise UsageError(
                f"{given.name} has over {input_files.MAX_FILES:,} files, which is too many to copy."
            )
    if not files:
        raise UsageError(f"{given.name} holds no file that can be read.")
    if left:
        warn(f"Left out of {given.name}, because it is hidden or unreadable: {listing(left, 4)}.")
    return files
