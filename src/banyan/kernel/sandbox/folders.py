"""Trying the sandbox in a project's folder.

Landlock ties a rule to an inode. Some shared file systems, such as Docker Desktop's mounts and WSL's Windows
drives, do not keep theirs. The rule is then accepted, and all access is refused.
"""

import asyncio
import json
import threading
from pathlib import Path

from banyan.kernel.grant import Grant, Layout
from banyan.kernel.sandbox.planning import make_plan
from banyan.kernel.sandbox.system import trial_failure

_sound_devices: set[int] = set()
_trying = threading.Lock()


async def failure_in(folder: Path) -> str | None:
    """Why a confined process cannot work there, if it cannot. A file system that passed is not tried again."""
    return None if folder.stat().st_dev in _sound_devices else await asyncio.to_thread(try_in, folder)


def try_in(folder: Path) -> str | None:
    device = folder.stat().st_dev
    with _trying:
        if device in _sound_devices:
            return None
        plan = make_plan(Layout(Grant(write=(folder,), hide=())), None, None)
        if not (failure := trial_failure(json.dumps({"folder": str(folder), "plan": plan}))):
            _sound_devices.add(device)
        return failure
