"""Each kind of trouble gets a message with its cause, and the command in that message works as printed."""

import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from banyan.core import commands
from banyan.core.errors import BanyanError
from banyan.core.settings import Settings
from banyan.daemon import client, ending
from banyan.daemon.client import Daemon
from banyan.kernel.grant import Grant, Layout
from banyan.kernel.sandbox import folders, support
from banyan.runtime.setup import confinement
from banyan.store import salvage
from banyan.store.home import Home
from support.lab import Latch, is_gone, roles, wait_until
from support.model_server import cell, reply


def paste(cli, said, start, *, cwd=None, code=0):
    """Run the last command in `said` that starts so, in a shell that does not know the home."""
    command = re.findall(rf"banyan {start}[^`\n]*", said)[-1]
    env = {name: value for name, value in cli.env.items() if name != "BANYAN_HOME"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(
        command,
        shell=True,
        cwd=cwd or cli.root,
        env=env,
        input="",
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.returncode == code, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout + done.stderr


def echo(seen):
    return reply(seen.last)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(client, "_TICK_S", 0.02)


async def test_a_suspended_daemon_is_reported_and_a_shutdown_keeps_its_work(cli, impatient):
    latch = Latch()
    session = cli.detach(roles(root=[cell("x = 42"), latch.holding(reply("never"))]))
    wait_until(latch.reached.is_set)
    daemon, frozen, told = Daemon(Home(cli.home)), cli.daemon, []
    frozen.suspend()
    try:
        for command in (commands.List(), commands.Wait(session)):
            with pytest.raises(BanyanError, match=rf"pid {frozen.pid}.*does not answer.*banyan shutdown"):
                await daemon.execute(command, object, told.append)
        assert len(told) == 1  # The waiter was warned before it gave up.
    finally:
        await daemon.shut_down()
    cli.server.script = roles(root=[None, cell("submit(x)"), reply("ok")])
    assert cli("wait", session)[0] == "42\n"


async def test_a_daemon_that_is_only_silent_is_waited_for(cli, monkeypatch):
    latch, probes, probe = Latch(), [], Daemon._probe

    async def counted(daemon):
        await probe(daemon)
        probes.append(None)
        if len(probes) == 3:
            latch.open()

    monkeypatch.setattr(client, "_TICK_S", 0.05)
    monkeypatch.setattr(Daemon, "_probe", counted)
    session = cli.detach(roles(root=latch.holding(reply("late"))))
    assert (await Daemon(Home(cli.home)).execute(commands.Wait(session), dict, print))["answer"] == "late"


async def test_a_stuck_loop_is_killed_and_its_watchers_start_no_other(cli, impatient, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import signal\n"
        "def spin(*_):\n"
        "    open(__file__ + '.stuck', 'w').close()\n"
        "    while True: signal.pause()\n"
        "signal.signal(signal.SIGUSR1, spin)\n"
    )
    monkeypatch.setattr(ending, "_GRACE_S", 0.2)
    cli("list", env={"PYTHONPATH": str(tmp_path)})
    stuck, told = cli.daemon, []
    stuck.send_signal(signal.SIGUSR1)
    wait_until((tmp_path / "sitecustomize.py.stuck").exists)
    await Daemon(Home(cli.home)).shut_down(notify=told.append)
    assert "was killed" in told[0] and not (cli.home / "daemon.json").exists()
    wait_until(lambda: is_gone(stuck.pid))


async def test_a_pid_that_is_no_daemon_is_never_signalled(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        (tmp_path / "daemon.json").write_text(f'{{"socket": "", "token": "", "pid": {other.pid}}}')
        with pytest.raises(BanyanError, match="not a daemon"):
            await ending.end(Home(tmp_path), at_once=True)
    assert other.returncode == 0


def spoil(cli, text):
    """Zero the page of the store that holds this text."""
    store = cli.home / "banyan.db"
    data = store.read_bytes()
    page = data.index(text) // 4096 * 4096
    store.write_bytes(data[:page] + bytes(4096) + data[page + 4096 :])


@pytest.mark.parametrize("was_running", [False, True])
def test_a_damaged_session_fails_with_the_cause_and_goes_on_after_a_repair(cli, was_running):
    latch = Latch()
    steps = [cell(f"print('needle{step} ' * 300)") for step in range(12)]
    cli.server.script = roles(sound=[cell("submit('z' * 3_000_000)"), reply("fine")])
    cli("run", "sound", "--name", "sound")
    cli("lessons", "add", "kept", "A fact.")
    cli.detach(roles(root=[*steps, latch.holding(reply("done"))]), "--name", "hurt")
    wait_until(latch.reached.is_set)
    if not was_running:
        latch.open()
        cli("wait", "hurt")
    cli("shutdown")
    spoil(cli, b"needle6 needle6")
    cli.server.script = lambda seen: reply("again")

    said = cli(*(["wait", "hurt"] if was_running else ["run", "go", "--session", "hurt"]), code=1)[1]
    assert "is damaged" in said
    assert "running" not in cli("list")[0]
    assert cli("run", "another")[0] == "again\n"

    report = paste(cli, said, "doctor")
    assert "Sessions saved whole: 2." in report and list(cli.home.glob("damaged-*.db"))
    assert len(cli("wait", "sound")[0]) == 3_000_001
    assert "again" in paste(cli, report, "run")
    assert "needle1 " in cli.server.requests[-1].text and "needle11 " not in cli.server.requests[-1].text
    assert cli.json("search", "needle11") and "kept" in cli("lessons", "list")[0]
    assert "is sound" in cli("doctor", "--repair")[0]


class Store:
    """A sound store, to be damaged again and again."""

    def __init__(self, cli):
        cli.server.script = roles(root=[cell("await rlm('kid')"), reply("done")], kid=reply("x" * 9000))
        cli("run", "root")
        cli("shutdown")
        self._home = Home(cli.root / "copy")
        self.data, self._events = (cli.home / "banyan.db").read_bytes(), self._events_in(Home(cli.home))

    def _events_in(self, home):
        with closing(sqlite3.connect(home.database)) as db:
            return db.execute("SELECT body FROM events").fetchall()

    def repaired_without(self, *offsets):
        """Whether all events were saved, and the report."""
        shutil.rmtree(self._home.path, ignore_errors=True)
        self._home.create()
        data = bytearray(self.data)
        for offset in offsets:
            data[offset : offset + 4096] = bytes(4096)
        self._home.database.write_bytes(data)
        report = " ".join(salvage.repair(self._home))
        assert "is sound" in salvage.repair(self._home)[0]
        return self._events_in(self._home) == self._events, report


def test_no_single_bad_page_defeats_a_repair(cli):
    store = Store(cli)
    for page in range(0, len(store.data), 4096):
        is_whole, report = store.repaired_without(page)
        assert is_whole != ("lost" in report), (page, report)
        assert is_whole or store.data[page] not in b"S\x05", "A page that holds no row must lose no event."


def test_a_repair_keeps_an_imported_tree(cli):
    cli.server.script = roles(root=[cell("await rlm('kid')"), reply("done")], kid=reply("a kid's answer"))
    cli("run", "root", "--name", "job")
    cli("export", "job", "--format", "jsonl", "--output", "tree.jsonl")
    cli("import", "tree.jsonl")
    before = [cli.json(command, "job-2") for command in ("log", "usage")]
    cli("shutdown")
    spoil(cli, b"SQLite format")
    assert "Sessions saved whole: 4." in cli("doctor", "--repair")[0]
    assert [cli.json(command, "job-2") for command in ("log", "usage")] == before


def test_a_store_whose_start_was_overwritten_keeps_its_sessions(cli):
    store = Store(cli)
    for size in (3, 4, 8, 32):
        is_whole, report = store.repaired_without(*range(0, size * 4096, 4096))
        assert is_whole and "Sessions saved whole: 2." in report
        assert ("more may be lost" in report) == (size > 4)
        assert ("lessons cannot be read" in report) == (size == 32)
    rows = store.data.rindex(b'settled{"type"') // 4096 * 4096
    is_whole, report = store.repaired_without(0, 4096, 8192, rows)
    assert not is_whole and "lost" in report


@contextmanager
def small_disk(cli):
    disk = cli.root / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    cli.home = disk / "home"
    cli.env["BANYAN_HOME"] = str(cli.home)
    try:
        yield lambda: subprocess.run(f"cat /dev/zero >> {disk}/fill", shell=True, capture_output=True)
    finally:
        cli("shutdown", "--force")
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_with_no_daemon_room_can_be_made_on_a_full_disk_and_the_work_goes_on(cli):
    latch = Latch()
    with small_disk(cli) as fill:
        cli.server.script = roles(big=[cell("import os; x = os.urandom(8_000_000)"), reply("ok")])
        cli("run", "big", "--name", "big")
        session = cli.detach(roles(root=latch.holding(reply("never"))))
        wait_until(latch.reached.is_set)
        cli("shutdown")
        fill()
        cli.server.script = roles(root=reply("went on"))
        wait_until(lambda: "is full" in (cli.json("show", session)["reason"] or ""))
        cli("prune", "--yes", "--older-than", "0s")
        assert cli("wait", session)[0] == "went on\n"


def test_a_renamed_project_takes_along_all_that_its_session_had(cli):
    project = cli.project
    (project / "notes").mkdir()
    for name, text in {
        "notes/a": "alpha",
        "notes/b": "beta",
        "check.sh": "true",
        "t.py": "def two():\n    'Two.'\n    return 2",
    }.items():
        (project / name).write_text(text)
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first"
    subprocess.run(git, shell=True, cwd=project, check=True)
    cli("lessons", "add", "kept", "A fact.")
    start = "x = 41; kids = [await rlm('kid', name='near'), await rlm('kid', name='far', worktree=True)]"
    cli.server.script = roles(root=[cell(start), reply("ok")], kid=reply("ok"))
    flags = ["--context", "notes", "--tools", "t.py", "--protect", project / "check.sh"]
    cli(
        "run",
        "root",
        "--name",
        "s",
        "--gate",
        f'sh {project}/check.sh && sh "{project}/check.sh"',
        "--gate-attempts",
        1,
        *flags,
    )
    moved = project.rename(cli.root / "new name")
    cli.project = moved

    said = cli("run", "go", "--session", "s", code=2)[1]
    assert f"{project} is gone" in said
    paste(cli, said, "run", cwd=moved)

    code = "import os; open('made', 'w').close(); print(os.getcwd(), x + 1, context['a'], await two())"
    cli.server.script = lambda seen: cell(code) if "look" in seen.last else echo(seen)
    assert f"{moved} 42 alpha 2" in cli("run", "look", "-c")[0]
    code = "print(await bash('git status --short --branch; pwd'))"
    assert str(moved) in cli("run", "look", "--session", "near")[0]
    assert "## banyan/" in cli("run", "look", "--session", "far")[0]
    assert "kept" in cli("lessons", "list")[0]
    assert cli.json("show", cli("fork", "s")[0].strip())["cwd"] == str(moved)


def test_only_a_fork_leaves_a_folder_that_still_exists(cli):
    cli.server.script = lambda seen: (
        cell("import os; print(os.getcwd())") if seen.last.endswith("look") else echo(seen)
    )
    cli("run", "root", "--name", "s")
    (clone := cli.root / "clone").mkdir()
    out, said = cli("run", "look", "--session", "s", "--cwd", clone)
    assert out == f"{cli.project}\n" and "use --fork" in said
    assert cli("run", "look", "--fork", "s", "--cwd", clone)[0] == f"{clone}\n"


@pytest.mark.parametrize(
    ("folder", "sandbox"), [("project", "workspace"), ("home-scratch", "workspace"), ("home-scratch", "off")]
)
def test_a_live_kernel_keeps_its_variables_when_a_folder_is_replaced(cli, folder, sandbox):
    cli.server.script = roles(
        root=[
            cell("x = 41"),
            reply("ok"),
            cell("x += 1; open('out', 'w').close()"),
            reply("ok"),
            cell("print(x)"),
            echo,
        ]
    )
    cli("run", "root", "--name", "s", "--sandbox", sandbox)
    wait_until(lambda: list(cli.root.glob("home-scratch/**/*.keep")))
    shutil.rmtree(cli.root / folder)
    cli.project.mkdir(exist_ok=True)
    assert "removed or replaced" in cli("run", "go", "--session", "s")[1]
    assert (cli.project / "out").exists()
    cli("shutdown")
    assert cli("run", "go", "--session", "s")[0] == "42\n"


def test_the_user_hears_of_variables_that_went_with_the_scratch_folder(cli):
    cli.server.script = roles(root=[cell("x = 41"), reply("ok")])
    cli("run", "root", "--name", "s")
    cli("shutdown")
    shutil.rmtree(cli.root / "home-scratch")
    assert "saved variables are gone" in cli("run", "go", "--session", "s")[1]


def test_a_tools_file_that_is_gone_can_be_replaced(cli):
    (cli.project / "a.py").write_text("def two():\n    'Two.'\n    return 2")
    cli.server.script = lambda seen: reply("ok")
    cli("run", "root", "--name", "s", "--tools", "a.py")
    (cli.project / "a.py").rename(cli.project / "b.py")
    assert "name another with --tools" in cli("run", "go", "--session", "s", code=2)[1]
    cli("run", "go", "--session", "s", "--tools", "b.py")


@pytest.mark.parametrize(
    "limit",
    [
        ("--max-steps", 1),
        ("--max-tokens", 100),
        ("--max-cost", 0.0001, "--price", "3,15"),
        ("--max-time", "1s"),
    ],
)
def test_the_command_after_a_limit_raises_it(cli, limit):
    latch = Latch()
    last = latch.holding(reply("finished")) if "--max-time" in limit else reply("finished")
    cli.server.script = roles(root=[cell("1"), last])
    said = cli("run", "root", *limit, code=3)[1]
    latch.open()
    assert "finished" in paste(cli, said, "run")


def test_the_command_after_a_request_approves_it(cli):
    (cli.root / "tools.py").write_text(
        "import banyan\n@banyan.tool(approval=True)\ndef deploy():\n    return 'deployed'"
    )
    cli.server.script = roles(root=[cell("submit(await deploy())"), reply("ok")])
    said = cli("run", "root", "--name", "s", "--tools", cli.root / "tools.py", code=5)[1]
    paste(cli, said.partition("Go on with")[2], "approve")
    assert cli("wait", "s")[0] == "deployed\n"


@pytest.mark.skipif(not support().files, reason="needs a sandbox")
async def test_a_folder_in_which_the_sandbox_fails_is_refused_with_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_sound_devices", set())
    with monkeypatch.context() as faulty:  # As on a file system where the folder's rule has no effect.
        faulty.setattr(folders, "Layout", lambda grant: Layout(Grant(write=(), hide=())))
        with pytest.raises(BanyanError, match=r"does not work in .*--sandbox off"):
            await confinement.try_folder(Settings(), tmp_path)
        await confinement.try_folder(Settings(sandbox="off"), tmp_path)
    await confinement.try_folder(Settings(), tmp_path)
    assert not list(tmp_path.iterdir())
