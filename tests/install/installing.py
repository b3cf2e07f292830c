"""Run by scripts/test-install. Its name keeps it out of the usual run, since it needs the package index."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.lab import roles
from support.model_server import cell, reply

pytestmark = pytest.mark.timeout(900)
CHECKOUT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def run(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it is now, with what is not committed yet, in a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    ).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, which is thereby tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, repository)
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def git_url(repository):
    return f"git+{repository.as_uri()}"


def test_the_wheel_has_every_file_of_the_package_and_nothing_else(wheel):
    source = CHECKOUT / "src"
    files = (path for path in (source / "banyan").rglob("*") if path.is_file())
    wanted = {
        str(path.relative_to(source))
        for path in files
        if not any(p.startswith((".", "__pycache__")) for p in path.relative_to(source).parts)
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_a_fresh_install_runs_the_main_job(source, request, cli, tmp_path):
    env = tmp_path / "env"
    run(UV, "venv", "--python", sys.executable, env, cwd=tmp_path)
    run(UV, "pip", "install", "--python", env, request.getfixturevalue(source), cwd=tmp_path)

    def banyan(*arguments):
        return run(env / "bin/banyan", *arguments, cwd=cli.project, env=cli.env)

    (cli.project / "numbers.txt").write_text("1\n2\n3\n")
    ask = "child = await rlm('child', context=sum(map(int, context.split())))\nawait submit(await child.result())"
    cli.server.script = roles(
        root=[cell(ask), reply("Submitted.")], child=[cell("await submit(context * 7)"), reply("Submitted.")]
    )
    assert banyan("run", "root", "--context", "numbers.txt") == "42\n"
    assert Path(cli.daemon.cmdline()[0]).is_relative_to(env)
    assert "Usage:" in banyan("--help")  # This imports every command.
    # Those that import their libraries late would not notice a missing dependency until they are used.
    run(env / "bin/python", "-c", "import banyan.acp.agent, banyan.models.hosted.client", cwd=tmp_path)
    banyan("shutdown")
