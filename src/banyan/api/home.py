"""What a front end does with the home itself, and not through the daemon."""

import os
import re
import shlex
import tempfile
from contextlib import closing, suppress

from banyan.core.display import harmless
from banyan.core.text import one_line
from banyan.daemon import launching
from banyan.store.home import KEYS_HOME_VARIABLE, private_folder
from banyan.store.home import Home as Home

# Advice names a command between backticks, or after a colon at the end of a line.
_ADVISED = re.compile(r"(?<=`)banyan [a-z][^`\n]*(?=`)|(?<=[: ] )banyan [a-z][^`\n]*$", re.M)
_TAKE_NO_HOME = ("help", "schema", "eval")


def pasteable(advice: str, home: Home) -> str:
    """`advice`, with each command in it aimed at `home`. Another shell may lack the variable that chose it."""

    def aimed(found: re.Match[str]) -> str:
        command = found[0]
        if command.split()[1] in _TAKE_NO_HOME or " --home " in command or home == Home.usual():
            return command
        return f"{command} --home {shlex.quote(str(home.path))}"

    return _ADVISED.sub(aimed, advice)


def sessions_starting(home: Home, typed: str) -> list[tuple[str, str]]:
    """The name or id, and the task, of the latest roots. It reads the store itself, so no daemon has to start."""
    import sqlite3

    query = """SELECT id, name, task FROM sessions WHERE parent IS NULL
        AND (instr(name, :typed) = 1 OR instr(id, :typed) = 1) ORDER BY updated_at DESC LIMIT 100"""
    rows = []
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{home.database.as_uri()}?mode=ro", uri=True, timeout=0.2)) as db,
    ):
        rows = db.execute(query, {"typed": typed}).fetchall()
    # An agent can choose its name, and bash puts a completion on the command line unquoted.
    words = (
        (name if name.startswith(typed) and re.fullmatch(r"\w[\w.-]*", name) else key, task)
        for key, name, task in rows
    )
    return [(word, one_line(harmless(task), 60)) for word, task in words if word.startswith(typed)]


def prepare_daemon() -> None:
    """For a command that will start a run. It leaves any error for that command to meet and explain."""
    with suppress(OSError, RuntimeError):
        launching.prepare(Home.locate())


def use_keys_of(home: Home) -> None:
    """From now on, this process and those that it starts use the keys stored there."""
    os.environ[KEYS_HOME_VARIABLE] = str(home.path)


def hidden_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder that no kernel can read."""
    return tempfile.TemporaryDirectory(dir=private_folder())
