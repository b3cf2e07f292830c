"""Service definitions that start the daemon at boot, so that schedules survive a restart of the machine."""

import plistlib
import sys

from banyan.store.home import Home


def _command(home: Home) -> list[str]:
    return [sys.executable, "-P", "-m", "banyan.daemon", str(home.path), "--foreground"]


def systemd(home: Home) -> str:
    def quoted(word: str) -> str:
        for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("$", "$$"), ("\n", "\\n")):
            word = word.replace(plain, escaped)
        return f'"{word}"'

    return f"""\
# Save as ~/.config/systemd/user/banyan.service, then run:
#   systemctl --user enable --now banyan && loginctl enable-linger
[Unit]
Description=Banyan daemon

[Service]
ExecStart={" ".join(map(quoted, _command(home)))}
Restart=on-failure
# Background jobs outlive the daemon.
KillMode=process

[Install]
WantedBy=default.target
"""


def launchd(home: Home) -> str:
    unit = {
        "Label": "banyan.daemon",
        "ProgramArguments": _command(home),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "AbandonProcessGroup": True,
    }
    advice = "<!-- Save as ~/Library/LaunchAgents/banyan.daemon.plist, then load it with launchctl. -->\n"
    return plistlib.dumps(unit).decode() + advice
