"""Telling Prime Agent's files by their first bytes."""

import re
from pathlib import Path
from typing import Literal

from banyan.guest.text import SNIFF_BYTES, NotTextError, decode


def kind_of(path: Path) -> Literal["folder", "session", "harness"] | None:
    if path.is_dir():
        return "folder"
    if not path.is_file():  # Looking into a pipe would use it up.
        return None
    try:
        with path.open("rb") as file:
            head = decode(file.read(SNIFF_BYTES)).text.lstrip()
    except (OSError, NotTextError):
        return None
    if re.match(r'\{.*"type"\s*:\s*"session"', head):
        return "session"
    is_harness = path.name == "harness_state.json" or re.match(r'\{\s*"(schema|entries|refinements)"', head)
    return "harness" if is_harness else None
