"""The real command, in a real terminal."""

import base64
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from support.lab import Latch, Terminal, blocks_until, roles, wait_until
from support.model_server import cell, reply

BANYAN = f"{shlex.quote(sys.executable)} -P -m banyan"


class Tmux:
    def __init__(self, cli):
        self._cli = cli
        self._command = ["tmux", "-u", "-f", "/dev/null", "-S", "../tmux"]
        self("new-session", "-d", "-x", "80", "-y", "24", "sh")

    def __call__(self, *arguments):
        options = {"cwd": self._cli.project, "env": self._cli.env, "text": True, "check": True}
        return subprocess.run([*self._command, *arguments], capture_output=True, **options).stdout

    @contextmanager
    def window(self):
        """The terminal that tmux itself draws on."""
        ours, theirs = pty.openpty()
        env, streams = self._cli.env | {"TERM": "xterm-256color"}, dict.fromkeys(("stdin", "stdout"), theirs)
        client = subprocess.Popen([*self._command, "attach"], cwd=self._cli.project, env=env, **streams)
        try:
            yield Terminal(ours)
        finally:
            client.kill()
            client.wait()
            os.close(ours)
            os.close(theirs)

    def enter(self, text):
        self("send-keys", "-l", f"{text}\r")

    def sees(self, text):
        return wait_until(lambda: text in (screen := self("capture-pane", "-p", "-J", "-S", "-")) and screen)

    @property
    def modes(self):
        return self("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}").split()

    @property
    def interface(self):
        [process] = psutil.Process(int(self("display", "-p", "#{pane_pid}"))).children()
        return process

    def assert_restored(self, mark):
        wait_until(lambda: not psutil.Process(int(self("display", "-p", "#{pane_pid}"))).children())
        assert self.modes == ["0", "0", "1"]
        self.enter(f"stty -a | grep -q ' icanon' && echo {mark}-$((6*7))")
        self.sees(f"{mark}-42")


@pytest.fixture
def tmux(cli):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    tmux = Tmux(cli)
    yield tmux
    tmux("kill-server")


def test_detaching_attaching_and_being_killed_leave_the_work_and_the_terminal_whole(cli, tmux, busy_cell):
    tall = "\n\n".join(f"Paragraph {number}." for number in range(60))
    cli.server.script = [cell(f"{busy_cell}\nawait bash({blocks_until('end')!r})"), reply(tall)]
    earlier = "\n".join(map(str, range(1000, 1041)))
    tmux.enter("seq 1000 1040")
    tmux.sees(earlier)  # Or the echo of what is typed next may land among its lines.
    tmux.enter(f"NO_COLOR=1 EDITOR='echo from the editor >' {BANYAN} --name job")
    tmux("send-keys", "-l", "typed ahead")
    tmux.sees("> typed ahead")
    tmux("send-keys", "C-g")
    tmux.sees("> from the editor")
    tmux.enter("")
    tmux.sees("│ at work")
    (cli.project / "go").touch()
    assert "[3" not in tmux("capture-pane", "-p", "-e").replace("[39m", "")
    tmux("send-keys", "C-d")
    tmux.sees("job goes on working")
    tmux.assert_restored("detached")

    tmux.enter(f"{BANYAN} attach job")
    tmux.sees("esc interrupt")
    tmux.interface.kill()
    tmux.sees("Killed")
    tmux("pipe-pane", f"cat > {shlex.quote(str(cli.root / 'written'))}")
    tmux("send-keys", "-l", f"{BANYAN} attach job; echo left-$((6*7))\n")
    written = cli.root / "written"
    wait_until(lambda: written.exists() and b"interrupt" in written.read_bytes())
    wait_until(lambda: b"from the editor" in written.read_bytes())
    painted = len(written.read_bytes())
    frames = wait_until(lambda: (later := written.read_bytes()[painted:]).count(b"Running") > 8 and later)
    assert b"from the editor" not in b"".join(frames.split(b"Running")[-4:])  # Only what moves is repainted.
    (cli.project / "end").touch()
    tmux.sees("Paragraph 59.")
    tmux.interface.send_signal(signal.SIGTERM)
    assert earlier in tmux.sees("left-42")
    tmux.assert_restored("killed")
    assert b"\x1b[2J" not in written.read_bytes() and b"\x1b[3J" not in written.read_bytes()


def test_a_stop_just_before_leaving_is_carried_out_and_the_farewell_knows(cli, tmux):
    session = cli.detach(Latch().holding(reply("never")))
    tmux.enter(f"{BANYAN} attach {session}")
    tmux.sees("esc interrupt")
    tmux("send-keys", "-l", "/stop\r\x04")
    assert "goes on working" not in tmux.sees("Come back")
    assert [each["status"] for each in cli.events(session, "settled")] == ["interrupted"]


def test_ctrl_c_gives_up_an_editor_and_keeps_the_interface(cli, tmux):
    (cli.project / "waits.py").write_text("import time\nprint('close the tab', flush=True)\ntime.sleep(600)")
    tmux.enter(f"EDITOR={shlex.quote(f'exec {shlex.quote(sys.executable)} waits.py')} {BANYAN}")
    tmux.sees("scripted ·")  # Its daemon is up, and so is shut down afterwards.
    tmux("send-keys", "-l", "draft\x07")
    tmux.sees("close the tab")
    tmux("send-keys", "C-c")
    tmux.sees("> draft")
    tmux("send-keys", "-l", " goes on")
    assert "unchanged" not in tmux.sees("> draft goes on")


def test_all_that_is_typed_or_pasted_arrives_whole_and_no_paste_is_run(cli, tmux):
    cli.server.script = lambda seen: reply(f"Reply {seen.step}.")
    tmux.enter(BANYAN)
    tmux.sees("scripted ·")
    typed = "👩\u200d💻 می\u200cخواهم\u3000e\u0301\xa0\U0001fae9"
    word = "今日は良い天気ですね"
    lines = "!touch ran\n\tindented \x1b[31mred\n/quit\x0c\u2028\n" + "and more\n" * 900 + "end"
    for step, (sent, whole) in enumerate(
        [
            (
                f"{typed}\x1b[0;;{':'.join(str(ord(each)) for each in word)}u".encode() + b"\xff.",
                f"{typed}{word}�.",
            ),
            (lines.replace("\n", "\r").encode(), f" {lines}"),
            (f"\x1b[200~{lines}\x1b[201~".encode(), f" {lines}"),
            (b"!touch ran\r", " !touch ran"),
            (b"\x1b[200~/quit\x1b[201~", " /quit"),
        ]
    ):
        (cli.root / "sent").write_bytes(sent)
        tmux("load-buffer", str(cli.root / "sent"), ";", "paste-buffer", "-r")
        tmux.sees(["�.", "[Paste 1", "[Paste 2", "A paste is a message", "A paste is a message"][step])
        tmux.enter("")
        tmux.sees(f"Reply {step}.")
        assert cli.server.requests[-1].last.endswith(whole.strip())
    assert len(cli.server.requests) == 5 and not (cli.project / "ran").exists()


def test_a_shell_command_gets_the_terminal_for_its_editor(cli, tmux):
    (cli.project / "ed.sh").write_text('echo "the message?"; read line </dev/tty; echo "$line" > "$1"')
    tmux.enter(
        "git init -q; git config user.name A; git config user.email a@b; git config core.editor 'sh ed.sh'"
    )
    tmux.enter(f"unset GIT_EDITOR; {BANYAN}")
    tmux.sees("scripted ·")
    tmux("send-keys", "-l", "!git commit --allow-empty")
    tmux.sees("> !git commit --allow-empty")
    tmux.enter("")
    tmux.sees("the message?")
    tmux.enter("Said in the editor")
    tmux.sees("] Said in the editor")


def test_a_notice_and_a_copy_reach_the_terminal_through_tmux(cli, tmux):
    for option in ("set-clipboard", "focus-events", "allow-passthrough"):
        tmux("set", "-gq", option, "on")
    latch = Latch()
    cli.server.script = roles(root=[cell("6 * 7", text="Café ouvert."), latch.holding(reply("Café ouvert."))])
    with tmux.window() as window:
        tmux.enter(f"{BANYAN} root --name job")
        window.expect(b"interrupt")
        tmux.sees("✓ 6 * 7")
        window.type(b"\x1b[O")  # The window loses the focus, and then something is dropped on it.
        window.type(b"\x1b[200~dropped\x1b[201~")
        tmux.sees("> dropped")
        latch.open()
        window.expect(b"\x1b]9;Banyan: job: done, unchecked\a")
        window.type(b"\x03/copy\r")
        window.expect(b";" + base64.b64encode("Café ouvert.".encode()) + b"\a")
    assert b"\x1b]52;" in window.screen


def test_a_crash_restores_the_terminal_and_shows_no_stack_trace(cli, tmux):
    (cli.project / "faulty.py").write_text(
        "from banyan.cli.main import main\nfrom banyan.tui.chat import Chat\nChat.notice_roster = None\nmain()"
    )
    tmux.enter(f"{shlex.quote(sys.executable)} faulty.py")
    assert "Traceback" not in tmux.sees("The interface failed")
    tmux.assert_restored("crashed")
    assert "TypeError" in (cli.home / "terminal-crash.log").read_text()


def test_without_a_terminal_nothing_becomes_a_paid_prompt(cli):
    assert "banyan run" in cli("Fix the build", code=2)[1]
    assert "needs a terminal" in cli("attach", "job", code=2)[1]
    assert not cli.home.exists() and not cli.server.requests
    cli.server.script = [reply("All well.")]
    cli("run", "root", "--name", "job")
    assert [row.split()[1] for row in cli("agents")[0].splitlines()] == ["name", "job"]


def test_the_first_screen_needs_nothing_heavy():
    code = "import sys, banyan.cli.interactive, banyan.tui.terminal; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {
        "banyan.runtime",
        "banyan.models",
        "banyan.tui.slash",
        "sqlite3",
        "markdown_it",
        "pygments.lexers",
    }
    assert heavy.isdisjoint(loaded.split())
