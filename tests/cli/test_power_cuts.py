"""The project and the home are on a real ext4 disk, which loses all that has not been written to it yet."""

import os
import subprocess

import pytest

from support.folders import write
from support.lab import roles, wait_until
from support.model_server import cell, reply


class Disk:
    def __init__(self, cli):
        self._cli, self.folder = cli, cli.root / "disk"
        self.folder.mkdir()

    def _sh(self, command):
        return subprocess.run(command, shell=True, cwd=self._cli.root, capture_output=True)

    def mount_new(self):
        command = "truncate -s 64M image && mkfs.ext4 -q image && mount -o loop image disk"
        return not self._sh(command).returncode

    def sync(self):
        self._sh("sync --file-system disk").check_returncode()

    def cut_power(self):
        self._cli("shutdown")
        # Any program's sync commits all names, but no contents.
        with open(self.folder / "other", "w") as file:
            os.fsync(file.fileno())
        wait_until(lambda: not self._sh("cp image cut && cmp image cut").returncode)  # A copy of one moment.
        self._sh("umount --lazy disk && mv cut image && mount -o loop image disk").check_returncode()

    def unmount(self):
        self._cli("shutdown", "--force")
        self._sh("umount --lazy disk").check_returncode()


@pytest.fixture
def disk(cli):
    if not (disk := Disk(cli)).mount_new():
        pytest.skip("needs the right to mount a disk image")
    cli.home, cli.project = disk.folder / "home", disk.folder / "project"
    cli.env["BANYAN_HOME"] = str(cli.home)
    write(cli.project, {"edited": "mine", "deleted": "mine too"})
    disk.sync()
    work = "import os\nopen('edited', 'w').write('the agent'); os.remove('deleted')"
    cli.server.script = roles(root=[cell(work), reply("done")])
    yield disk
    disk.unmount()


def files(cli):
    return {each.name: each.read_text() for each in cli.project.iterdir()}


def test_an_undo_and_what_it_overwrote_outlast_a_power_cut(cli, disk):
    cli("run", "root", "--name", "job")
    disk.sync()
    write(cli.project, {"edited": "edited since"})
    cli("undo", "job", "--force")
    disk.cut_power()
    assert files(cli) == {"edited": "mine", "deleted": "mine too"}
    cli("undo", "job", "--redo")
    assert files(cli) == {"edited": "edited since"}


def test_a_power_cut_in_a_projects_first_moments_loses_no_saved_copy_key_or_pip(cli, disk):
    cli("login", "server", input=b"a-key-for-the-test-server")
    cli("run", "root", "--name", "job")
    disk.cut_power()
    assert ["server", "stored"] in [line.split() for line in cli("login")[0].splitlines()]
    assert "-mine\n" in cli("diff", "job")[0]
    cli("undo", "job")
    assert files(cli) == {"edited": "mine", "deleted": "mine too"}
    cli.server.script = [cell("!pip --version"), reply("done")]
    cli("run", "another")
    assert "(python 3." in cli.server.requests[-1].last


def test_a_power_cut_in_a_long_job_leaves_all_its_changes_on_record(cli, disk):
    cli.server.script = lambda seen: reply("ok") if seen.step % 2 else cell("open('edited', 'a').write('+')")
    cli("run", "root", "--name", "job")
    disk.sync()
    cli("run", "again", "--session", "job")
    disk.cut_power()
    cli("run", "again", "--session", "job")
    assert [each["path"] for each in cli.json("diff", "job")] == ["edited"]
    cli("undo", "job", "--all", "--force")
    assert files(cli) == {"edited": "mine", "deleted": "mine too"}
