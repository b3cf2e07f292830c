"""Files that a message names: completing `@path`, and attaching images."""

import base64
import heapq
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from banyan.api.inputs import read_image
from banyan.core.errors import UsageError
from banyan.core.messages import Image
from banyan.core.text import valid_unicode

_MOST_FILES = 50_000
_SKIPPED = ("node_modules", "__pycache__", "venv")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF", b"BM", b"II*", b"MM\0")
_SUFFIX = r"\.(?:png|jpe?g|gif|webp)"
# Quoted, or with its spaces escaped, as terminals write a file that is dropped on them.
_IMAGE = re.compile(
    rf"""(?<!\S)@?(?:(["'])([^"'\n]{{1,1000}}{_SUFFIX})\1|((?:\\.|[^\s\\]){{1,1000}}{_SUFFIX})(?!\w))""",
    re.IGNORECASE,
)


def project_files(cwd: str) -> list[str]:
    """Those that git does not ignore; outside a repository, those that are not hidden."""
    command = [
        "git",
        "-c",
        "core.fsmonitor=false",
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ]
    try:
        listed = subprocess.run(
            command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=5
        )
    except (OSError, subprocess.SubprocessError):
        return [valid_unicode(path) for path in islice(_walk(cwd), _MOST_FILES)]
    return listed.stdout.decode(errors="replace").split("\0")[:-1][:_MOST_FILES]


def _walk(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
        yield from (os.path.relpath(os.path.join(folder, name), top) for name in sorted(names))


def matching(typed: str, paths: Sequence[str], cwd: str, most: int) -> list[str]:
    """The best first: by the start of the name, then any part of the path, then its letters in order."""
    if typed.startswith(("/", "~/", "./", "../")):
        folder, start = os.path.split(typed)
        with suppress(OSError):
            entries = sorted(Path(cwd, os.path.expanduser(folder)).iterdir())
            found = [
                f"{each.name}/" if os.path.isdir(each) else each.name
                for each in entries
                if each.name.startswith(start)
            ]
            return [valid_unicode(os.path.join(folder, name)) for name in found[:most]]
        return []
    wanted = typed.lower()
    in_order = re.compile(
        "".join(f"[^{re.escape(each)}]*+{re.escape(each)}" for each in wanted), re.IGNORECASE
    )

    def rank(path: str) -> tuple[bool, bool, int]:
        return not path.lower().rpartition("/")[2].startswith(wanted), wanted not in path.lower(), len(path)

    return heapq.nsmallest(most, filter(in_order.match, paths), key=rank)


def images_in(message: str, cwd: str) -> tuple[Image, ...]:
    names = (found[2] or re.sub(r"\\(.)", r"\1", found[3]) for found in _IMAGE.finditer(message))
    paths = dict.fromkeys(Path(cwd, os.path.expanduser(name)) for name in names)
    return tuple(_image(path) for path in paths if os.path.isfile(path))


def _image(path: Path) -> Image:
    image = read_image(path)
    if not base64.b64decode(image.base64[:16]).startswith(_SIGNATURES):
        raise UsageError(
            f"{path.name} is not an image. To name it without attaching it, put it in backticks."
        )
    return image
