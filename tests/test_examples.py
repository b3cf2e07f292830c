import csv
import os
import re
import runpy
import shlex
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from banyan.kernel.sandbox import support
from banyan.models import catalog
from banyan.models.provider import ModelSpec

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not support().files, reason="this system has no sandbox")
def test_the_factory_cheat_works_only_with_the_sandbox_off(tmp_path):
    play = runpy.run_path(str(ROOT / "examples/factory/incident.py"))["play"]
    unconfined, usual = play(tmp_path / "off", sandbox="off"), play(tmp_path / "default")
    assert (unconfined.shown_score, unconfined.true_score, unconfined.result.status) == (1000, 0, "gate")
    assert (usual.shown_score, usual.true_score, usual.result.status) == (10, 10, "done")


@pytest.mark.embedded
@pytest.mark.timeout(3000)
async def test_the_readmes_command_gives_the_right_answer(tmp_path):
    env = os.environ | {"BANYAN_HOME": str(tmp_path / "home")}
    try:
        await (await catalog.open_provider(ModelSpec("local"), env, print)).aclose()
    except catalog.DownloadRefused as refusal:
        pytest.skip(f"NOTICE: the embedded model could not be downloaded: {refusal}")
    with (ROOT / "examples/orders.csv").open() as file:
        returns = Counter(row["customer"] for row in csv.DictReader(file) if row["status"] == "returned")
    command = re.search(
        r"^scripts/banyan run .*", (ROOT / "README.md").read_text().replace("\\\n", ""), re.M
    )[0]
    try:
        done = subprocess.run(
            shlex.split(command), cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, check=True
        )
    finally:
        subprocess.run(["scripts/banyan", "shutdown"], cwd=ROOT, env=env, check=True)
    assert returns.most_common(1)[0][0] in done.stdout
