"""Ordinary work, which must not notice the sandbox."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from banyan.kernel.grant import Grant
from banyan.kernel.sandbox import scratch
from banyan.kernel.sandbox.system import trial_command

pytestmark = pytest.mark.asyncio(loop_scope="module")

IDENTITY = "[user]\nname = Tester\nemail = tester@example.invalid\n[credential]\nhelper = store\n"


def tool(name):
    """The PATH that has this program."""
    if (path := shutil.which(name)) is None:
        pytest.skip(f"needs {name}")
    return f"{os.path.dirname(path)}{os.pathsep}{os.defpath}"


async def test_git_commits_in_a_repository_and_in_its_worktree(box, either_way):
    box.put("home/.gitconfig", IDENTITY)
    box.put("home/.git-credentials", "https://me:dummy-secret@example.invalid\n")
    await box.start(env={"PATH": tool("git")})
    await box.sh("git init -q; echo 1 > f; git add -A; git commit -qm first")
    worktree = box.scratch / "worktree"
    subprocess.run(["git", "worktree", "add", "-q", worktree], cwd=box.project, env=box.spec.env, check=True)
    await box.start(cwd=worktree, grant=Grant((worktree, box.project / ".git"), box.spec.grant.hide))
    assert await box.sh("git mv f g; git commit -qm second; git log --format=%s") == "second\nfirst"


async def test_pip_installs_and_pytest_runs(box):
    box.put(
        "home/.config/pip/pip.conf", "[global]\nno-index = yes\nproxy = http://me:dummy-secret@localhost\n"
    )
    box.put(
        "project/test_it.py",
        "import demo\ndef test_it(tmp_path):\n    (tmp_path / str(demo.value)).touch()\n",
    )
    packages = str(Path(pytest.__file__).parents[1])
    await box.start(env={"PYTHONPATH": packages, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    await box.ok(f"%pip install {box.build_wheel('demo')}")
    assert "1 passed" in await box.sh(f"{box.spec.overlay}/*/bin/python -m pytest -q")
    assert await box.sh("cat $PIP_CONFIG_FILE") == "[global]\nno-index = yes\nproxy = http://localhost"


async def test_npm_builds_with_the_users_settings_and_without_their_token(box):
    box.put("home/.npmrc", "init-license=Mine\n//example.invalid/:_authToken=dummy-secret\n")
    box.put("project/lib/package.json", '{"name": "lib", "version": "1.0.0"}')
    box.put("project/lib/index.js", "module.exports = 42")
    script = """node -p 'require(`lib`) + process.env.npm_config_init_license' > built""".replace("`", r"\"")
    box.put(
        "project/package.json",
        f'{{"scripts": {{"install": "{script}"}}, "dependencies": {{"lib": "./lib"}}}}',
    )
    await box.start(env={"PATH": tool("npm")}, memory_limit=1 << 30, process_limit=64)
    await box.sh("npm install --offline --no-audit --no-update-notifier")
    assert await box.sh("cat built $npm_config_userconfig") == "42Mine\ninit-license=Mine"
    assert await box.refused("open('../home/.npmrc')")


async def test_cargo_builds_with_the_users_settings(box):
    box.put("home/.cargo/config.toml", '[build]\njobs = 1\n[env]\nWORD = "configured"\n')
    box.put("home/.cargo/credentials.toml", '[registry]\ntoken = "dummy-secret"\n')
    box.put("project/Cargo.toml", '[package]\nname = "demo"\nversion = "0.1.0"\nedition = "2021"\n')
    box.put("project/src/main.rs", 'fn main() { println!(env!("WORD")); }')
    rustup = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    await box.start(env={"PATH": tool("cargo"), "RUSTUP_HOME": rustup})
    assert await box.sh("cargo run --offline -q") == "configured"


async def test_multiprocessing_works_with_a_long_temporary_folder(box, either_way, monkeypatch):
    monkeypatch.setattr(scratch, "_SHORT_ROOT", box.root)
    box.tmp = box.tmp / ("long" * 30)
    box.tmp.mkdir()
    await box.start()
    code = """
import multiprocessing
from multiprocessing import shared_memory
with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
    shared = manager.list(pool.map(abs, [-1, -2]))
    block = shared_memory.SharedMemory(create=True, size=8)
    block.unlink()
    print(list(shared))
"""
    assert await box.ok(code) == "[1, 2]"


@pytest.mark.parametrize("network", [True, False])
async def test_a_web_server_and_a_terminal_work(box, with_mounts, network):
    box.put("project/page", "hello")
    box.grant(network=network)
    await box.start()
    code = """
import http.client, http.server, os, threading
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.handle_request).start()
client = http.client.HTTPConnection('localhost', server.server_port)
client.request('GET', '/page')
print(client.getresponse().read(), os.isatty(os.openpty()[1]))
"""
    assert (await box.ok(code)).endswith("b'hello' True")


async def test_java_starts_under_a_memory_limit(box):
    await box.start(env={"PATH": tool("java")}, memory_limit=1 << 30, process_limit=4)
    assert "version" in await box.sh("java -Xms16m -Xmx16g -version")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
async def test_root_works_in_another_users_project(box, with_mounts):
    for path in (box.put("project/theirs", "1"), box.project):
        os.chown(path, 61234, 61234)
        path.chmod(0o700)
    await box.start()
    assert await box.sh("echo 2 >> theirs; chmod 600 theirs; cp -p theirs copy; cat copy") == "12"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
async def test_a_gpu_is_usable_and_other_devices_are_not(box, with_mounts):
    """In a private /dev, where the nodes are really /dev/zero."""
    host = f"""
import asyncio, os, pathlib
from banyan.kernel.grant import Grant
from banyan.kernel.jobs import start_job, wait_job
os.mkdir('/dev/dri')
os.mknod('/dev/null', 0o20666, os.makedev(1, 3))
for name in ('nvidia0', 'dri/renderD128', 'sda', 'mem'):
    os.mknod('/dev/' + name, 0o20666, os.makedev(1, 5))
os.mknod('{box.project}/node', 0o20666, os.makedev(1, 5))
grant = Grant(write=(pathlib.Path('{box.project}'),), hide=())
script = '''
exec 2> /dev/null
for path in /dev/nvidia0 /dev/dri/renderD128 /proc/self/comm; do (: <> $path) && echo $path; done
for path in /dev/sda /dev/mem {box.project}/node; do (: < $path) && echo $path; done
test -w /proc/sys/kernel/hostname && echo settings
'''
job = pathlib.Path('{box.scratch}/job')
asyncio.run(start_job(job, script, cwd=pathlib.Path('/'), env={{}}, grant=grant))
print(asyncio.run(wait_job(job)).output)
"""
    private = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs dev /dev && exec "$@"', "-"]
    done = subprocess.run([*private, sys.executable, "-c", host], capture_output=True, text=True)
    assert done.stdout.split() == ["/dev/nvidia0", "/dev/dri/renderD128", "/proc/self/comm"], done.stderr


async def test_a_trial_of_the_sandbox_ends_quietly_when_its_host_has_gone():
    unread, stdout = os.pipe()
    os.close(unread)
    ended = subprocess.run(trial_command("network"), input=b"", stdout=stdout, stderr=subprocess.PIPE)
    os.close(stdout)
    assert (ended.returncode, ended.stderr) == (0, b"")
