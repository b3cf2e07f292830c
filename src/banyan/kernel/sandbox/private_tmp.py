"""The host's side of a private /tmp: a scratch folder that takes the real one's place.

The real /tmp is mounted elsewhere, as the *view*, with the access that the grant gives it. The private one has a
link into the view for each entry, so the user's files keep their names. Only what the run works in is mounted
in the private one itself, because Landlock's rule for a folder also holds for all that is mounted below it.
"""

import asyncio
import heapq
import os
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from banyan.core.files import FILE_TICK_NS
from banyan.guest.confine.plan import HIDE, READ, TMP, Plan, Tmp, access_at, parent, within
from banyan.kernel.files import Folder
from banyan.kernel.grant import Layout

_VIEWS = ("/mnt", "/media", "/srv", "/opt", "/var/opt")  # Standard folders that are often empty.
_MOST_LINKED = 1000  # The newest. The others are still in the view.
_refreshed: deque[str | None] = deque(maxlen=100)


def tmp_of(layout: Layout) -> Tmp | None:
    """None if the grant has no private /tmp, or opens or hides the real one as a whole."""

    def is_plain(path: str) -> bool:
        return layout.route(path)[-1:] == [path] and layout.access(path) == READ

    if (wanted := layout.grant.tmp) is None or not is_plain(TMP):
        return None
    view = next((each for each in _VIEWS if _is_empty(each) and is_plain(each)), None)
    route = layout.route(wanted.folder)
    if view is None or not route or access_at(layout.zones, route[-1]) == HIDE:
        return None
    ends = {each[-1] for path in wanted.kept if (each := layout.route(path))}
    names = {end.split("/")[2] for end in ends if within(parent(end), TMP)}
    kept = sorted(name for name in names if os.path.isdir(f"{TMP}/{name}"))
    return Tmp(folder=route[-1], view=view, kept=kept)


async def refresh(plan: Plan) -> None:
    """Make the mount points and bring the links up to date. A kernel's own files stay."""
    if not ((walls := plan["linux"]) and (tmp := walls["tmp"])):
        return
    if (stamp := _stamp(tmp)) is None or stamp not in _refreshed:
        await asyncio.to_thread(_refresh, tmp)
        _refreshed.append(stamp)


def _stamp(tmp: Tmp) -> str | None:
    """It differs once either folder has changed. None if a further change might leave their times as they are."""
    with suppress(OSError):
        times = os.stat(TMP).st_ctime_ns, os.stat(tmp["folder"]).st_ctime_ns
        if max(times) < time.time_ns() - FILE_TICK_NS:
            return f"{tmp} {times}"
    return None


def host_path(tmp: Tmp, path: str) -> str:
    """Where the host finds what a process with this private /tmp calls `path`."""
    if within(path, tmp["view"]):
        return TMP + path.removeprefix(tmp["view"])
    if not path.startswith(f"{TMP}/") or (name := path.split("/")[2]) in tmp["kept"]:
        return path
    # The host finds nothing in the view, so for the host a link into it leads nowhere.
    is_private = os.path.exists(f"{tmp['folder']}/{name}") or not os.path.lexists(f"{TMP}/{name}")
    return tmp["folder"] + path.removeprefix(TMP) if is_private else path


def is_unlinked(tmp: Tmp, path: str) -> bool:
    """Whether `path` is in an entry of the real /tmp that the private one does not show."""
    if not path.startswith(f"{TMP}/"):
        return False
    name = path.split("/")[2]
    return os.path.exists(f"{TMP}/{name}") and not os.path.lexists(f"{tmp['folder']}/{name}")


def _is_empty(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError:
        return False


def _refresh(tmp: Tmp) -> None:
    with suppress(OSError), Folder(Path(tmp["folder"])) as private:
        for name in tmp["kept"]:
            private.remove(name)
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=private.fd)
        real, present = _newest(os.stat(TMP).st_ctime_ns), set(private.names())
        for name in real - present:
            with suppress(FileExistsError):
                os.symlink(f"{tmp['view']}/{name}", name, dir_fd=private.fd)
        for name in present - real:
            with suppress(OSError):
                is_ours = os.readlink(name, dir_fd=private.fd) == f"{tmp['view']}/{name}"
                if is_ours and not os.path.lexists(f"{TMP}/{name}"):
                    private.remove(name)


@lru_cache(maxsize=1)
def _newest(changed_ns: int) -> set[str]:
    """Programs keep their own state under names with a dot, such as .X11-unix, and must be able to write it."""
    found = []
    with os.scandir(TMP) as entries:
        for entry in entries:
            with suppress(OSError):
                if not entry.name.startswith(".") and (entry.is_dir() or entry.is_file()):
                    leads_to_tmpdir = entry.name.startswith("banyan-")
                    found.append((leads_to_tmpdir, entry.stat().st_mtime_ns, entry.name))
    return {name for *_, name in heapq.nlargest(_MOST_LINKED, found)}
