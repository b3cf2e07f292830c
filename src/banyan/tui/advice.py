"""The daemon's advice names commands of the command line. Here a slash command often does the same."""

import re

from banyan.api.home import Home, pasteable

_SLASH_COMMANDS = {
    r"banyan (diff|merge|pick|report|stop) SESSION\b": r"/\1",
    r"banyan run --session SESSION$": "/continue",
    r"banyan lessons list\b(?! -)": "/lessons",
    r"banyan login(?: chatgpt| server)?(?=`|$)": "/login",
    r"banyan models\b": "/model",
    r"banyan list(?=` shows)": "/resume",
}


def for_terminal(advice: str, session: str | None, home: Home) -> str:
    """`session` is the one in view. Any other command is left for a shell, aimed at `home`."""
    for command, slash in _SLASH_COMMANDS.items():
        if session or "SESSION" not in command:
            advice = re.sub(command.replace("SESSION", re.escape(session or "")), slash, advice, flags=re.M)
    return pasteable(advice, home)
