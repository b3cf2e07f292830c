"""The host's side: what it concludes from a grant, and how it treats folders that a kernel can write."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import banyan
from banyan.core.errors import KernelError
from banyan.kernel import snapshots
from banyan.kernel.grant import Grant, Layout, secret_stores
from banyan.kernel.sandbox import scratch_environment, seatbelt, support

USER = 61234


def test_the_most_specific_entry_wins(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    grant = Grant(
        write=(a, a / "tie", b / "out"),
        hide=(a / "hidden", a / "tie", b, b / "in"),
        read=(b / "in", a / "fixed"),
    )
    expected = {"a/new": "rw", "a/hidden/f": "", "a/hidden2": "rw", "a/tie/f": "rw", "a/fixed": "r"}
    expected |= {"b/f": "", "b/out/f": "rw", "b/in/f": "r", "c": "r", "a/../b/f": ""}
    for name, access in expected.items():
        assert "r" * grant.can_read(tmp_path / name) + "w" * grant.can_write(tmp_path / name) == access, name


def test_links_are_resolved_and_the_hosts_own_files_are_refused(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    links = {"secret": "../hidden", "out": "..", "loop": "loop", "env": "/proc/self/environ"}
    for name, target in links.items():
        (project / name).symlink_to(target)
    grant = Grant(write=(project,), hide=(tmp_path / "hidden",))
    assert grant.can_read(project / "out/file") and not grant.can_write(project / "out/file")
    assert grant.can_write(project / "out/project/file") and grant.can_read("/proc/cpuinfo")
    for path in ("secret/f", "secret/../hidden", "loop", "env", "a\0b", "/proc/1/environ", "/dev/sda"):
        assert not grant.can_read(project / path), path
    for path in ("/dev/stdin", "/dev/fd/1", f"/proc/self/root{project}", "/proc/thread-self/mem"):
        assert not grant.can_read(path), path


def test_an_entry_behind_a_link_that_a_kernel_could_make_only_narrows(tmp_path):
    project, scratch = tmp_path / "project", tmp_path / "scratch"
    for folder in (project, scratch / "worktrees"):
        folder.mkdir(parents=True)
    (scratch / "worktrees/child").symlink_to(tmp_path)
    (project / "config").symlink_to("real")
    grant = Grant(
        write=(project, scratch / "worktrees/child"),
        hide=(scratch,),
        read=(scratch / "worktrees", project / "config"),
    )
    assert not grant.can_write(tmp_path / "file") and not grant.can_write(project / "real/file")
    assert grant.can_write(project / "file")


def test_secret_stores_follow_the_clients_variables():
    env = {
        "HOME": "/h",
        "XDG_CONFIG_HOME": "/c",
        "KUBECONFIG": "/k1:/k2",
        "NETRC": os.devnull,
        "HF_HOME": "x",
    }
    stores = set(map(str, secret_stores(env)))
    assert {"/h/.ssh", "/h/.config/gh", "/c/gh", "/k1", "/k2", "/h/.cargo/credentials.toml"} <= stores
    assert all(path.startswith(("/h/", "/c/", "/k")) for path in stores)


def test_the_seatbelt_profile_escapes_paths_and_puts_specific_rules_last(tmp_path):
    project = tmp_path / 'a") (allow default) \\'
    lines = seatbelt.profile(Layout(Grant((project,), (project / "hidden",))), network=False).splitlines()
    mine = [line for line in lines if str(tmp_path) in line]
    assert all('a\\") (allow default) \\\\' in line for line in mine)
    assert (
        mine[0].startswith("(allow file-read")
        and mine[2].startswith("(deny file-read")
        and "hidden" in mine[2]
    )
    assert "(deny network-outbound (remote ip))" in lines


def test_links_in_the_cache_are_not_followed(tmp_path):
    home, cache, outside = tmp_path / "home", tmp_path / "cache", tmp_path / "outside"
    for folder in (home / ".cargo", cache, outside):
        folder.mkdir(parents=True)
    (home / ".npmrc").write_text("fund=false\n")
    (home / ".cargo/config.toml").touch()
    (cache / "npmrc").symlink_to(outside / "file")
    (cache / "cargo").symlink_to(outside)
    added = scratch_environment({"HOME": str(home), "NPM_CONFIG_CACHE": "/x"}, tmp=Path("/t"), cache=cache)
    assert not list(outside.iterdir()) and Path(added["npm_config_userconfig"]).read_text() == "fund=false\n"
    assert added["NPM_CONFIG_CACHE"] == str(cache / "npm") and added["TMPDIR"] == "/t"


@pytest.mark.parametrize("name", ["snapshots", "snapshots/blobs"])
def test_links_in_a_sessions_folder_are_not_followed(tmp_path, name):
    folder, outside, digest = tmp_path / "session", tmp_path / "outside", "0" * 64
    path = snapshots.next_path(folder)
    fields = {"cell": 1, "names": [], "skipped": {}, "during": None, "size_bytes": 0, "blobs": [digest]}
    path.write_text(json.dumps(fields))
    for blob in (digest, "unused"):
        (path.parent / "blobs" / blob).touch()
    snapshot = snapshots.read_snapshot(path)
    (folder / name).rename(outside)
    (folder / name).symlink_to(outside)
    before = sorted(outside.rglob("*"))
    for action in (snapshots.prune, snapshots.next_path):
        with pytest.raises(OSError):
            action(folder)
    with pytest.raises(KernelError):
        snapshots.copy_snapshot(snapshot, tmp_path / "fork")
    assert sorted(outside.rglob("*")) == before


@pytest.mark.skipif(os.geteuid() != 0 or not support().files, reason="needs root and a sandbox")
def test_the_same_holds_for_an_ordinary_user():
    """The other files' tests, run again with no privileges."""
    paths = os.pathsep.join(str(Path(module.__file__).parents[1]) for module in (banyan, pytest))
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, USER, USER)
        env = {"PATH": os.defpath, "HOME": home, "PYTHONPATH": paths}
        user = {"user": USER, "group": USER, "extra_groups": [], "cwd": home, "env": env}
        system = shutil.which("python{}.{}".format(*sys.version_info), path=os.defpath)
        for python in filter(None, [sys.executable, system]):
            probe = ["sh", "-c", '"$0" -c "import banyan, pytest" && test -r "$1"', python, __file__]
            if subprocess.run(probe, capture_output=True, **user).returncode == 0:
                break
        else:
            pytest.skip("an ordinary user cannot run this checkout")
        files = [Path(__file__).with_name(f"test_sandbox_{name}.py") for name in ("guards", "work", "limits")]
        options = [
            "-q",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            f"--basetemp={home}/tmp",
            "-k",
            "not (without_mounts or java or npm or shared_memory)",
        ]
        done = subprocess.run(
            [python, "-m", "pytest", *options, *files], capture_output=True, text=True, **user
        )
    assert done.returncode == 0, done.stdout + done.stderr
