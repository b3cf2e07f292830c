"""The files that the terminal interface keeps in the home, out of the agent's sight."""

import json
import os
import traceback
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from banyan.store.home import Home, private, write_private

_MOST_TYPED = 1000


def save_crash(home: Home, error: BaseException) -> Path:
    path = home.path / "terminal-crash.log"
    write_private(path, "".join(traceback.format_exception(error)).encode(errors="replace"))
    return path


class TypedMessages:
    """What was sent from any terminal, oldest first. It is a convenience, so a bad file is no error."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / "typed.jsonl"

    @cached_property
    def entries(self) -> list[str]:
        found = []
        with suppress(OSError):
            rows = self._path.read_bytes().splitlines()
            if len(rows) > 2 * _MOST_TYPED:
                write_private(self._path, b"\n".join(rows[-_MOST_TYPED:]) + b"\n")
            for row in rows[-_MOST_TYPED:]:
                with suppress(ValueError):
                    found.append(str(json.loads(row)))
        return found

    def add(self, text: str) -> None:
        if self.entries[-1:] != [text]:
            self.entries.append(text)
            with suppress(OSError), open(self._path, "a", encoding="utf-8", opener=private) as file:
                file.write(json.dumps(text) + os.linesep)
