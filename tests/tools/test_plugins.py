import json
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from support.lab import roles, wait_until
from support.model_server import cell, reply

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
BAD = """
import threading

def stuck(tree, event, env):
    threading.Event().wait()

async def vandal(tree, event, env):
    getattr(event, "arguments", {}).clear()
    raise SystemExit("no more")
"""
BAD_ENTRIES = """
[banyan.hooks]
stuck = bad:stuck
vandal = bad:vandal
absent = nowhere:hook
[banyan.providers]
parrot = bad:stuck
[banyan.tools]
absent = nowhere:tool
bash = bad:stuck
"""


@pytest.fixture
def site(cli):
    """A folder with the example built and installed in it, on the path of the command line and its daemon."""
    site = cli.root / "site"
    install = ["pip", "install", "--quiet", "--offline", "--no-cache", "--no-deps", "--target", site, EXAMPLE]
    subprocess.run([uv.find_uv_bin(), *install, "--python", sys.executable], check=True)
    cli.env |= {"PYTHONPATH": str(site), "ENDINGS_FILE": str(cli.root / "endings")}
    return site


def test_the_example_works_beside_plug_ins_that_do_not(cli, site):
    (site / "bad.py").write_text(BAD)
    (site / "worse-1.dist-info").mkdir()
    (site / "worse-1.dist-info" / "entry_points.txt").write_text(BAD_ENTRIES)

    cli.server.script = roles(root=[cell("print(await anagrams('Forest'))"), reply("done")])
    _, warned = cli("run", "root", "--name", "first")
    assert cli.events("first", "cell_ended")[0]["output"].strip() == "['forest', 'foster', 'softer']"
    assert "await anagrams(letters: str)" in cli.server.requests[0].messages[0].text
    assert "plug-in absent are left out" in warned and "'bash' is taken" in warned
    cli("run", "root", "--name", "bare", "--bare", "--model", "scripted", "--base-url", cli.server.url)
    assert "NameError" in cli.events("bare", "cell_ended")[0]["output"]

    assert cli("run", "say hello", "--model", "parrot:grey", env={"BANYAN_BASE_URL": ""})[0] == "hello\n"
    endings = cli.root / "endings"
    wait_until(lambda: endings.exists() and endings.read_text().count("\n") == 3)
    assert [json.loads(line)["answer"] for line in endings.read_text().splitlines()] == [
        "done",
        "done",
        "hello",
    ]
    log = (cli.home / "daemon.log").read_text()
    assert "The hook absent is left out" in log and log.count("The hook vandal failed") == 3
    assert "The plug-in bad:stuck is left out" in log


def test_the_examples_benchmark_is_run(cli, site):
    cli.server.script = lambda seen: reply("Banyan.")
    _, progress = cli(
        "eval", "run", "anagrams", "--limit", 2, "--model", "scripted", "--base-url", cli.server.url
    )
    assert "0: scored 1" in progress and "1: scored 0" in progress
